"""`TSP`: the cities, the exact length of a tour, and the models that anneal it."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.api import anneal
from torchopt.annealing.problem import Problem
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.fused.stepper import fused_search
from torchopt.annealing.steppers.tensor import tensor_search
from torchopt.annealing.strategies.restarts import FEWEST
from torchopt.formats.cities import read_cities
from torchopt.problems.tsp import checks, regions
from torchopt.problems.tsp.eax.crossover import EdgeAssembly
from torchopt.problems.tsp.geometry.layout import Layout
from torchopt.problems.tsp.instance import Instance
from torchopt.problems.tsp.model import TourModel
from torchopt.problems.tsp.moves.reversal import ReversalModel
from torchopt.problems.tsp.moves.tensor import tensor_model
from torchopt.runtime.errors import InputError, choose, whole_number
from torchopt.runtime.files import FilePath
from torchopt.runtime.labels import as_orderings
from torchopt.runtime.seeds import resolve_seed


class TSP(Instance, Problem):
    """The travelling-salesman problem: find the shortest tour or path through some cities.

    A solution is a tensor of the cities' positions in the input, in the order visited. Wherever
    you give a city, a tensor holds positions, and anything else is the city's name. A whole number
    is taken for a position only if no name is a whole number.

    Args:
        cities: The same as `points`, unless it looks like a matrix of distances.
        points: `n x d` coordinates, as an array, a tensor or a DataFrame. A DataFrame's index names
            the cities, and its columns `x` and `y`, or latitude and longitude, are picked out.
        distances: An `n x n` matrix instead of points, symmetric or not. Its diagonal is ignored.
            An entry that is `inf`, masked, or not stored in a sparse matrix is a missing road.
        metric: How points are measured: "euclidean" (the default, not rounded), "manhattan",
            "chebyshev", "haversine" (latitude and longitude in degrees, to kilometres on a radius
            of 6,371.0088), or a type from TSPLIB or Concorde: "euc_2d", "euc_3d", "ceil_2d",
            "man_2d", "man_3d", "max_2d", "max_3d", "att", "geo", "geom" or "exact_2d".
        closed: Whether the tour returns to its first city.
        start: The first city.
        end: The last city of an open path.
        fixed_edges: Pairs of cities that must be adjacent. With asymmetric distances, the tour
            goes from the first of a pair to the second.
        names: A name for each city, for `result.labelled` and plots.
        moves: "neighbours" for 2-opt and Or-opt moves between near cities, or "reversal" for the
            textbook's reversal between two uniform positions.
        name: A title for the instance.

    Attributes:
        size: The number of cities, at most 2,000,000.
        names: Their names, or None.
        points: Their coordinates, or None.
        distances: The matrix, or None.

    Example:
        >>> corners = to.TSP([[0, 0], [3, 4], [3, 0], [0, 4]], names=list("abcd"), start="a")
        >>> result = to.anneal(corners)
        >>> result.labelled, result.value
        (['a', 'c', 'b', 'd'], 14.0)
        >>> corners.evaluate(["a", "b", "c", "d"])
        18.0
    """

    def __init__(
        self,
        cities: Any = None,
        /,
        *,
        points: Any = None,
        distances: Any = None,
        metric: str | None = None,
        closed: bool = True,
        start: Any = None,
        end: Any = None,
        fixed_edges: Any = None,
        names: Sequence[Any] | None = None,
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
        """Read a problem from a TSPLIB file, or from a table of points or of distances.

        Args:
            path: The file. Text may be gzipped.
            metric: A metric to use instead of the file's.
            columns: A table's coordinates, by name or by number from 1.
            encoding: The text's encoding, if it is not UTF-8.
            **options: Other arguments of `TSP`, such as `closed` and `start`.

        Returns:
            The problem.
        """
        file = read_cities(path, columns, encoding)
        parts = "name", "names", "points", "distances"
        found: dict[str, Any] = {part: getattr(file, part) for part in parts}
        found["metric"] = metric or file.metric
        if file.fixed_edges is not None:
            found["fixed_edges"] = torch.from_numpy(file.fixed_edges)
        try:
            problem = cls(**found | options)
        except InputError as error:
            raise InputError(str(error), path) from None
        problem.display = problem.display if file.display is None else file.display
        problem.columns = file.columns
        return problem

    @classmethod
    def random(cls, size: int, seed: int | None = None, **options: Any) -> TSP:
        """Make a problem of cities drawn uniformly from the unit square.

        Args:
            size: The number of cities.
            seed: Chooses the cities. By default they differ each time.
            **options: Other arguments of `TSP`.

        Returns:
            The problem.
        """
        size = checks.check_size(whole_number("the number of cities", size, 1))
        points = np.random.default_rng(resolve_seed(seed)).random((size, 2))
        options.setdefault("name", f"{size:,} random cities")
        return cls(points=points, **options)

    def evaluate(self, solution: Any) -> float:
        """Measure one tour exactly.

        Args:
            solution: The cities in order, by name or as a tensor of positions.

        Returns:
            Its length: an int if the distances are integers, and `inf` if it uses a missing road.
        """
        legs = self.legs(self.one_solution(solution)).tolist()
        return sum(map(int, legs)) if self.is_integer else math.fsum(legs)

    def as_solutions(self, given: Any) -> Tensor:
        tours = as_orderings(given, self.names, self.size, "city")
        if self.closed and self.start is not None:
            shifts = (tours == self.start).int().argmax(1, keepdim=True)
            tours = tours.gather(1, (torch.arange(self.size, device="cpu") + shifts) % self.size)
        if (broken := self.absent_edges(tours).any(0)).any():
            a, b = self.required_edges[int(broken.int().argmax())]
            first, second = (checks.city_name(city, self.names) for city in (a, b))
            ends = f"start at {second}" if a == self.size else f"end at {first}"
            lack = ends if self.size in (a, b) else f"join {first} and {second}"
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
        """The instance in the form that the kernels search."""
        return Layout(copy.copy(self))  # a cycle of references would hold on to the memory

    def search(self, request: Request) -> Search:
        layout, device = self.layout, request.device
        if request.engine == "tensor":
            return tensor_search(tensor_model(layout, device, request.exact), request)
        if request.exact or self._reversals:
            return fused_search(ReversalModel(layout, device, request.exact), request)
        is_only_annealed = request.strategy == "independent" or (
            request.strategy is None and (request.chains or FEWEST) < FEWEST
        )
        if is_only_annealed and regions.suits_regions(layout.nodes, request):
            stepper = regions.RegionStepper(regions.DescendedTourModel(layout, device))
            return fused_search(stepper.model, request, stepper=stepper)
        model = TourModel(layout, device)
        crossover = EdgeAssembly(model, request, _shortest_tours)
        return fused_search(model, request, crossover=crossover, strategy="recombination")

    def sweep_steps(self) -> int:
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
        return self.one_solution(torch.from_numpy(along.argsort(kind="stable")))  # all on a line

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


def _shortest_tours(arguments: dict[str, Any], **options: Any) -> Tensor:
    """Solve the smaller problem `TSP(**arguments)`, and return each chain's best tour."""
    return anneal(TSP(**arguments), device="cpu", progress=False, **options).solutions
