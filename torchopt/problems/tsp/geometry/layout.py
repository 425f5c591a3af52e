"""Recast any instance as a closed, symmetric tour of *nodes*, which is what kernels search.

- Cities become *stops*, numbered so that near ones are near in memory. Crowds of cities at one
  point become one stop, or they would fill each other's candidate lists.
- An open path gains one more stop, a *dummy*, at no distance from any other. Fixed ends are
  edges to it that every tour must use.
- If distances are asymmetric, stop s becomes an arrival 2s and a departure 2s + 1, on a fixed edge,
  and only departures join arrivals (Jonker and Volgenant, 1983). Otherwise a stop is a node.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchopt.kernels.jobs import map_tensors
from torchopt.kernels.launch import launch
from torchopt.problems.tsp.geometry.distances import (
    Constrained,
    EdgeEnds,
    Matrix,
    Plane,
    distances_between,
    fixed_neighbours,
    matrix_of,
    measure,
    narrowed,
)
from torchopt.problems.tsp.geometry.kdtree import build_tree, near_points
from torchopt.problems.tsp.geometry.neighbours import (
    CANDIDATES,
    Lists,
    TourGraph,
    merge_lists,
    near_in_matrix,
)
from torchopt.problems.tsp.instance import Instance

CROWD = 4  # so many cities at one point would crowd out each other's candidates
MOST_TABULATED = 1500  # nodes; a look-up then beats anything but the plane's formula


class Layout:
    """Holds an instance as a tour of nodes. It is built once for a problem, on the CPU.

    Attributes:
        distances: The lengths of edges between nodes.
        nearest: `[nodes, k]`, each node's nearest in order, or -1.
        candidates: `[nodes, CANDIDATES]`, by rising `lengths`.
        fixed: `[nodes, 2]`, the other ends of its fixed edges, or -1.
    """

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.closed, self.start, self.end = instance.closed, instance.start, instance.end
        self.doubled = not instance.symmetric
        self.missing_length = instance.missing_length
        if instance.distances is None:
            self.stop_of, distances, lists = _lay_out_points(instance)
        else:
            distances = self.city_distances()
            self.stop_of = torch.arange(instance.size, device="cpu")
            lists = _lists(distances, self.doubled)
        fixed_legs = instance.between(*torch.from_numpy(instance.fixed_edges).T)
        self.fixed_length = float(fixed_legs.double().clamp(max=self.missing_length).sum())
        self.stops = int(self.stop_of.max()) + 1
        self.nodes = (self.stops + (not self.closed)) << self.doubled
        self.dtype = torch.int16 if self.nodes < 2**15 else torch.int32
        self.fixed = self._fixed(instance)
        self.distances = self._simplest(distances)

        self.nearest = self._node_lists([nearest for nearest, _ in lists])
        # Any stop may be an end of a path, unless both are given.
        dummy = self.stops if not self.closed and None in (self.start, self.end) else -1
        dummies = np.full((self.stops, 1), dummy, np.int32)
        candidates = self._node_lists([merge_lists(dummies, far, near) for near, far in lists])
        self.lengths, order = self.measure(self.distances, candidates).sort(dim=1, stable=True)
        self.candidates = candidates.gather(1, order)

    def city_distances(self, exact: bool = False) -> Any:
        """Return the distances between cities, in the user's numbering."""
        data = self.instance.data.double()
        if self.instance.geometry is not None:
            return distances_between(data, self.instance.geometry)
        is_unchanged = exact or self.missing_length == np.inf
        return matrix_of(data if is_unchanged else data.clamp(max=self.missing_length))

    def graph(self, device: torch.device) -> TourGraph:
        """Return the distances and candidates as kernels on `device` take them."""
        # The CPU is no faster in float32: the lattice's formula takes it a fifth longer.
        narrow = self.narrow_distances() if device.type == "cuda" else None
        lengths = (self.lengths.float() if narrow else self.lengths).flatten()
        graph = TourGraph(narrow or self.distances, self.candidates.flatten(), lengths, self.nodes)
        return map_tensors(lambda tensor: tensor.to(device), graph)

    def narrow_distances(self) -> Any | None:
        """Return the distances in float32 if that is exact, tabulating them if need be."""
        narrow = narrowed(self.distances)
        if narrow is None and self.instance.is_integer:
            return narrowed(self._tabulated(self.distances))
        return narrow

    def measure(self, distances: Any, ends: Tensor) -> Tensor:
        """Return the lengths of the edges from each node to its row of `ends`."""
        lengths = torch.empty(self.nodes, ends.shape[1], dtype=torch.float64, device="cpu")
        launch(measure, EdgeEnds(distances, ends), lengths)
        return lengths

    def to_nodes(self, solutions: Tensor) -> Tensor:
        """Convert orders of cities to tours of nodes."""
        tours = self.stop_of.to(solutions.device)[solutions]
        if self.stops < len(self.stop_of):
            places = torch.arange(tours.shape[1], device=tours.device).expand_as(tours)
            firsts = tours.new_empty(len(tours), self.stops)
            tours = firsts.scatter_reduce(1, tours, places, "amin", include_self=False).argsort(1)
        if not self.closed:
            tours = torch.nn.functional.pad(tours, (0, 1), value=self.stops)
        return torch.stack([2 * tours, 2 * tours + 1], 2).flatten(1) if self.doubled else tours

    def to_cities(self, positions: Tensor) -> Tensor:
        """Convert the nodes' positions to orders of cities. Equal tours give equal orders."""
        positions, stop_of = positions.long(), self.stop_of.to(positions.device)
        node_of = stop_of << int(self.doubled)
        origin = int(node_of[self.start or 0]) if self.closed else self.stops << self.doubled
        ahead = (positions - positions[:, origin, None]) % self.nodes
        forward, backward = (
            self._in_order(places[:, node_of] >> int(self.doubled), stop_of)
            for places in (ahead, -ahead % self.nodes)
        )
        if self.doubled:
            right_way = ahead[:, origin + 1] == 1
        elif not self.closed and self.start is not None:
            right_way = forward[:, 0] == self.start
        elif not self.closed and self.end is not None:
            right_way = forward[:, -1] == self.end
        else:
            second = min(int(self.closed), len(stop_of) - 1)
            right_way = forward[:, second] <= backward[:, second]
        return torch.where(right_way[:, None], forward, backward)

    def _in_order(self, places: Tensor, stop_of: Tensor) -> Tensor:
        if self.stops < len(stop_of):
            return places.argsort(dim=1, stable=True)
        cities = torch.arange(len(stop_of), device=places.device).expand_as(places)
        return torch.empty_like(places).scatter_(1, places - int(not self.closed), cities)

    def _fixed(self, instance: Instance) -> Tensor:
        stop_of = np.append(self.stop_of.numpy(), self.stops)  # city n is the dummy
        edges = stop_of[instance.required_edges]
        if self.doubled:
            edges = np.vstack([np.arange(self.nodes).reshape(-1, 2), 2 * edges + [1, 0]])
        return fixed_neighbours(edges, self.nodes)

    def _simplest(self, distances: Any) -> Any:
        if self.nodes > self.stops or (self.fixed >= 0).any():
            distances = Constrained(distances, self.fixed, self.stops, int(self.doubled))
        return distances if isinstance(distances, Plane) else self._tabulated(distances)

    def _tabulated(self, distances: Any) -> Any:
        if isinstance(distances, Matrix) or self.nodes > MOST_TABULATED:
            return distances
        everywhere = torch.arange(self.nodes, dtype=self.dtype, device="cpu")[None]
        return matrix_of(self.measure(distances, everywhere))

    def _node_lists(self, lists: list[Lists]) -> Tensor:
        """Convert the stops' lists of neighbours to the nodes' lists."""
        if not self.closed:
            spaced = np.arange(CANDIDATES) * self.stops // CANDIDATES
            lists = [np.vstack([rows, spaced]) for rows in lists]
        if self.doubled:
            lists = [np.maximum(2 * lists[0] + 1, -1), np.maximum(2 * lists[1], -1)]
        return torch.from_numpy(np.stack(lists, axis=1).reshape(self.nodes, -1)).to(self.dtype)


def _lay_out_points(instance: Instance) -> tuple[Tensor, Any, list[tuple[Lists, Lists]]]:
    metric, points = instance.geometry, instance.data
    assert metric is not None
    if points.shape[1] == 1:
        points = torch.nn.functional.pad(points, (0, 1))
    special = np.append(instance.required_edges, instance.start or 0)
    firsts, stop_of = _merge_crowds(points.numpy(), special[special < len(points)])
    tree = build_tree(metric.embed(points[firsts]).numpy())
    distances = distances_between(points[firsts[tree.order]], metric)
    places = torch.from_numpy(tree.order.argsort()[stop_of])
    return places, distances, [near_points(tree, CANDIDATES)]


def _merge_crowds(points: NDArray[Any], apart: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Merge cities at the same point into one stop, apart from those listed in `apart`.

    Return one city of each stop, and the stop of each city.
    """
    alone = np.full(len(points), -1)
    alone[apart] = apart
    keyed = np.column_stack([points + 0.0, alone])  # adding 0 makes -0.0 the same bytes as 0.0
    rows = keyed.view(f"V{keyed[0].nbytes}").ravel()
    _, firsts, stop_of, sizes = np.unique(rows, True, True, True)
    # A few repeats stay apart: with rounded distances, a second visit can shorten a tour.
    crowded = sizes.max() >= CROWD or len(firsts) < 0.9 * len(points)
    return (firsts, stop_of) if crowded else (np.arange(len(points)),) * 2


def _lists(distances: Matrix, doubled: bool) -> list[tuple[Lists, Lists]]:
    lengths = distances.lengths.view(distances.size, -1).numpy()
    sides = [np.ascontiguousarray(lengths.T), lengths] if doubled else [lengths]
    return [near_in_matrix(side, CANDIDATES) for side in sides]
