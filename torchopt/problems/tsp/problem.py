"""`TSP`: the cities, the exact length of a tour, and the models that anneal it."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.engines.fused.model import FusedModel
from torchopt.annealing.problem import Problem
from torchopt.formats.cities import read_cities
from torchopt.problems.tsp import checks
from torchopt.problems.tsp.geometry.layout import Layout
from torchopt.problems.tsp.instance import Instance
from torchopt.problems.tsp.model import TourModel
from torchopt.problems.tsp.moves.reversal import ReversalModel
from torchopt.runtime.arrays import as_permutations
from torchopt.runtime.errors import InputError, choose, whole_number
from torchopt.runtime.files import FilePath
from torchopt.runtime.seeds import resolve_seed

if TYPE_CHECKING:
    from torchopt.annealing.engines.tensor import TensorModel


class TSP(Instance, Problem):
    """The shortest tour of some cities. A solution lists their indices in the order visited.

    Args:
        points: `n x d` coordinates. They may also be the first argument.
        distances: An `n x n` matrix instead, symmetric or not. `inf` is a missing road,
            as is an entry that is masked or that a sparse matrix does not store.
        metric: For points: "euclidean" (the default), "manhattan", "chebyshev", "haversine"
            (latitude and longitude in degrees, to kilometres), or a TSPLIB type such as "euc_2d".
        closed: Whether the tour returns to its first city.
        start: The first city, by index or name.
        end: The last city of an open path.
        fixed_edges: Pairs of cities that must be adjacent; in that order, if asymmetric.
        moves: "neighbours" for 2-opt and Or-opt, or the textbook's uniform "reversal".
    """

    no_finite_value = "no finite tour was found: every tour tried uses a missing road"

    def __init__(
        self,
        cities: Any = None,
        /,
        *,
        points: Any = None,
        distances: Any = None,
        metric: str | None = None,
        closed: bool = True,
        start: int | str | None = None,
        end: int | str | None = None,
        fixed_edges: Any = None,
        names: Sequence[str] | None = None,
        moves: str = "neighbours",
        name: str = "",
    ) -> None:
        if sum(given is not None for given in (cities, points, distances)) != 1:
            raise InputError("TSP takes either points or distances")
        if cities is not None:
            checks.refuse_ambiguous(points := cities)
        super().__init__(points, distances, metric, closed, start, end, fixed_edges, names)
        self.name, self.moves = name, moves
        self.quantity = "tour length" if closed else "path length"
        self._reversals = choose("moves", moves, {"neighbours": False, "reversal": True})
        self.display = self.points

    @classmethod
    def read(
        cls,
        path: FilePath,
        *,
        metric: str | None = None,
        columns: Sequence[str | int] | None = None,
        encoding: str | None = None,
        **options: Any,
    ) -> TSP:
        """From TSPLIB, or a table of points or distances. `options` are those of `TSP`.

        `columns` are a table's coordinates, by name or by number from 1.
        """
        file = read_cities(path, columns, encoding)
        parts = "name", "names", "points", "distances", "fixed_edges"
        found: dict[str, Any] = {part: getattr(file, part) for part in parts}
        found["metric"] = metric or file.metric
        try:
            problem = cls(**found | options)
        except InputError as error:
            raise InputError(str(error), path) from None
        problem.display = problem.display if file.display is None else file.display
        problem.columns = file.columns
        return problem

    @classmethod
    def random(cls, size: int, seed: int | None = None, **options: Any) -> TSP:
        """Cities drawn uniformly from the unit square."""
        size = checks.check_size(whole_number("the number of cities", size, 1))
        points = np.random.default_rng(resolve_seed(seed)).random((size, 2))
        options.setdefault("name", f"{size:,} random cities")
        return cls(points=points, **options)

    def evaluate(self, solution: Any) -> float:
        """An int where the distances are; `inf` if the tour uses a missing road."""
        legs = self.legs(self.one_solution(solution)).tolist()
        return sum(map(int, legs)) if self.is_integer else math.fsum(legs)

    def as_solutions(self, given: Any) -> Tensor:
        tours = as_permutations(given, self.size, "city")
        if self.closed and self.start is not None:
            shifts = (tours == self.start).int().argmax(1, keepdim=True)
            tours = tours.gather(1, (torch.arange(self.size, device="cpu") + shifts) % self.size)
        if (broken := self.absent_edges(tours).any(0)).any():
            a, b = self.required_edges[int(broken.int().argmax())]
            ends = f"start at city {b}" if a == self.size else f"end at city {a}"
            lack = ends if self.size in (a, b) else f"join cities {a} and {b}"
            raise InputError(f"a solution must {lack}")
        return tours

    def canonical(self, solution: Tensor) -> Tensor:
        return self.layout.to_cities(self.layout.to_nodes(solution[None]).argsort(1))[0]

    def labelled(self, solution: Tensor) -> list[Any]:
        return [self.names[city] if self.names else city for city in solution.tolist()]

    def facts(self) -> dict[str, str]:
        source = f", from the columns {', '.join(self.columns)}" if self.columns else ""
        matrix = f"{'a symmetric' if self.symmetric else 'an asymmetric'} matrix"
        return {"distances": f"{self.metric}{source}" if self.metric else matrix}

    def contents(self) -> tuple[Any, ...]:
        shape = self.closed, self.start, self.required_edges
        return self.data.numpy(), self.metric, *shape, self.moves

    @cached_property
    def layout(self) -> Layout:
        return Layout(copy.copy(self))  # a cycle of references would hold on to the memory

    def fused_model(self, device: torch.device, exact: bool) -> FusedModel:
        if exact or self._reversals:
            return ReversalModel(self.layout, device, exact)
        return TourModel(self.layout, device)

    def tensor_model(self, device: torch.device, exact: bool) -> TensorModel:
        from torchopt.problems.tsp.moves.tensor import tensor_model

        return tensor_model(self.layout, device, exact)

    def fused_sweep(self) -> int:
        return 4 * self.size

    def obvious_optimum(self) -> Tensor | None:
        if self.size <= 4:
            return min(self.all_solutions(), key=self.evaluate)
        if self.points is None or len(self.required_edges) or self.metric != "euclidean":
            return None
        offsets = self.points - self.points[0]
        farthest = offsets[np.abs(offsets).sum(axis=1).argmax()]
        along = offsets @ farthest / (farthest @ farthest or 1.0)
        if np.abs(offsets - along[:, None] * farthest).max() > 1e-15 * np.abs(farthest).max():
            return None
        return self.as_solutions(along.argsort(kind="stable"))[0]  # all on a line

    def all_solutions(self) -> Tensor:
        free = len(self.free_positions)
        if free > 9:
            raise InputError(f"{self.size} cities have too many orders to list")
        orders = np.array(list(permutations(range(free))), np.int64)
        tours = self.with_ends(torch.from_numpy(orders))
        possible = ~self.absent_edges(tours).any(1) & self.legs(tours).isfinite().all(1)
        if not possible.any():
            raise InputError(self.no_finite_value)
        return tours[possible]

    def log_solution_count(self) -> float:
        return math.lgamma(len(self.free_positions) + 1)

    def __repr__(self) -> str:
        shape = "closed" if self.closed else "open"
        return f"<TSP {self.name!r}: {self.size:,} cities, {self.metric or 'matrix'}, {shape}>"
