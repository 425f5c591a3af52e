"""An instance holds the data of a tour problem, and measures tours `[..., n]` of its cities."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.problems.tsp import checks
from torchopt.problems.tsp.geometry.metrics import METRICS, Metric
from torchopt.runtime.arrays import Labels
from torchopt.runtime.errors import InputError, choose
from torchopt.runtime.labels import position


class Instance:
    """Holds the cities, and any fixed ends and edges of the tour. `TSP` documents the arguments."""

    no_finite_value = "no finite tour was found: every tour tried uses a missing road"

    def __init__(
        self,
        points: Any,
        distances: Any,
        metric: str | None,
        closed: bool,
        start: Any,
        end: Any,
        fixed_edges: Any,
        names: Sequence[Any] | None,
    ) -> None:
        self.points: Any = None
        self.distances: Any = None
        self.metric: str | None = None
        self.geometry: Metric | None = None
        self.columns: list[str] | None = None
        if names is not None:  # NumPy's and PyTorch's numbers become Python's
            names = names.tolist() if hasattr(names, "tolist") else list(names)
        if distances is None:
            labels = self._take_points(checks.named_rows(points, names), metric)
        elif metric is None:
            labels = self._take_distances(checks.named_rows(distances, names))
        else:
            raise InputError(f"the metric {metric!r} applies to points, not to distances")
        self.size = size = len(self.data)
        self.names: list[Any] | None = labels if names is None else names
        if self.names is not None and len(self.names) != size:
            raise InputError(f"there are {len(self.names)} names for {size} cities")
        self.closed = closed
        self._take_ends_and_edges(start, end, fixed_edges)

    def _take_points(self, given: Any, metric: str | None) -> Labels:
        points, metric, self.columns = checks.coordinates(given, metric)
        self.metric = str(metric).lower()
        self.geometry = choose("metric", self.metric, METRICS)
        self.points = checks.checked_points(points, self.geometry, self.metric)
        self.data = self.geometry.prepare(torch.from_numpy(self.points))
        self.symmetric, self.is_integer = True, bool(self.geometry.rounding)
        return checks.row_labels(given)

    def _take_distances(self, given: Any) -> Labels:
        self.distances, labels = checks.checked_distances(given)
        self.data = torch.from_numpy(self.distances)
        self.symmetric = np.array_equal(self.distances, self.distances.T)
        self.is_integer = not self.data.is_floating_point()
        return labels

    def _take_ends_and_edges(self, start: Any, end: Any, fixed_edges: Any) -> None:
        size, closed = self.size, self.closed
        self.start = None if start is None else position("start", start, self.names, size)
        self.end = None if end is None else position("end", end, self.names, size)
        if closed and end is not None:
            raise InputError("a closed tour ends where it starts; with end=, pass closed=False")
        if self.start is not None and self.start == self.end:
            if size > 1:
                raise InputError("start and end are the same city; that is a closed tour")
            self.end = None
        self.fixed_edges = checks.checked_edges(fixed_edges, self.names, size, self.symmetric)
        # An open path is a closed tour through a city number `size`, joined to its fixed ends.
        ends = [pair for pair in [(size, self.start), (self.end, size)] if None not in pair]
        required = [*self.fixed_edges, *([] if closed else ends)]
        self.required_edges = np.array(required, np.int64).reshape(-1, 2)
        checks.refuse_impossible_edges(
            self.required_edges, size + (not closed), self.symmetric, self.names
        )

    def between(self, a: Tensor, b: Tensor, data: Tensor | None = None) -> Tensor:
        """Return the distances from cities `a` to `b`. Pass `data` if a GPU has a copy."""
        data = self.data.to(a.device) if data is None else data
        return data[a, b] if self.geometry is None else self.geometry.between(data[a], data[b])

    def legs(self, tours: Tensor, data: Tensor | None = None) -> Tensor:
        """Return the length of each leg of the tours, in the order travelled."""
        if self.closed and self.size > 1:
            return self.between(tours, tours.roll(-1, -1), data)
        return self.between(tours[..., :-1], tours[..., 1:], data)

    @cached_property
    def missing_length(self) -> float:
        """A length that outweighs any tour on real roads, or inf if none is missing."""
        if self.distances is None or (real := np.isfinite(self.distances)).all():
            return math.inf
        return 4.0 * self.size * float(np.abs(self.distances).max(initial=0, where=real) or 1)

    def search_legs(self, tours: Tensor, data: Tensor | None = None, exact: bool = False) -> Tensor:
        """Return the legs in float64. Unless `exact`, a missing road is merely very long."""
        return self.legs(tours, data).double().clamp(max=math.inf if exact else self.missing_length)

    def absent_edges(self, tours: Tensor, edges: Tensor | None = None) -> Tensor:
        """Return which fixed edges and ends each tour fails to keep, as `[tours, edges]`."""
        edges = torch.from_numpy(self.required_edges).to(tours.device) if edges is None else edges
        if not len(edges):
            return tours.new_zeros(len(tours), 0, dtype=torch.bool)
        places = torch.nn.functional.pad(tours.argsort(1), (0, 1), value=self.size)
        loop = self.size + (not self.closed)
        ahead = (places[:, edges[:, 1]] - places[:, edges[:, 0]]) % loop
        either_way = (edges < self.size).all(1) & self.symmetric
        return (ahead != 1) & ~(either_way & (ahead == loop - 1))

    @property
    def free_positions(self) -> range:
        """The positions in a tour that a fixed start or end does not take."""
        return range(self.start is not None, self.size - (self.end is not None))

    def with_ends(self, orders: Tensor) -> Tensor:
        """Turn orders of the cities that are not fixed ends into whole tours."""
        first, last = ([] if city is None else [city] for city in (self.start, self.end))
        cities = np.concatenate([first, np.setdiff1d(np.arange(self.size), first + last), last])
        tours = torch.from_numpy(cities.astype(np.int64)).repeat(len(orders), 1)
        free = slice(self.free_positions.start, self.free_positions.stop)
        tours[:, free] = tours[:, free].gather(1, orders)
        return tours
