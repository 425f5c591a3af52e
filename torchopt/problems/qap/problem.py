"""`QAP` holds the flows and the distances, and gives the exact cost of an assignment."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchopt.annealing.problem import Problem
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.fused.stepper import fused_search
from torchopt.annealing.steppers.tensor.model import TensorModel
from torchopt.annealing.steppers.tensor.stepper import tensor_search
from torchopt.formats.qaplib import read_qaplib
from torchopt.problems.proposals import Swap
from torchopt.problems.qap.model import SwapModel, batched_cost, random_assignments
from torchopt.problems.sums import exact_sum
from torchopt.runtime.arrays import (
    Labels,
    aligned,
    as_numbers,
    as_square,
    refuse_entries,
)
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath
from torchopt.runtime.labels import as_orderings

MOST_FACILITIES = 4096
MOST_LISTED = 9
TERM_SECONDS = 1.2e-8  # to add one term to an exact cost


class QAP(Problem):
    """Put facility i at location p[i], to minimise Σ flows[i, j] distances[p[i], p[j]].

    Args:
        flows: An `n x n` array, tensor, DataFrame or sparse matrix of the flows between facilities.
            It may be asymmetric, and have a diagonal. For spare locations, add rows of zeros.
        distances: The distances between the n locations, in any of the same forms.
        name: What to call the problem in summaries and plots.

    Attributes:
        size: The number of facilities.
        facilities: The labels of `flows`, if it was a DataFrame.
        locations: The labels of `distances`, if it was a DataFrame.

    Example:
        >>> flows = [[0, 9, 1], [4, 0, 0], [0, 6, 0]]
        >>> distances = [[0, 1, 5], [1, 0, 2], [5, 2, 0]]
        >>> result = to.anneal(to.QAP(flows, distances))
        >>> result.value, result.solution.tolist()
        (30, [0, 1, 2])
    """

    quantity = "cost"

    def __init__(self, flows: Any, distances: Any, *, name: str = "") -> None:
        self.flows, self.facilities = _square("flows", flows)
        self.distances, self.locations = _square("distances", distances)
        self.size, self.name = len(self.flows), name
        self.evaluation_seconds = TERM_SECONDS * self.size**2
        if len(self.distances) != self.size:
            raise InputError(
                f"flows has {self.size:,} facilities, but distances has {len(self.distances):,} "
                "locations; for spare locations, add facilities with no flows"
            )
        self._largest_term = math.prod(
            max(float(matrix.max()), -float(matrix.min())) for matrix in self.contents()
        )
        if self._largest_term * self.size**2 > 1e300:
            raise InputError("flows and distances are too large: a cost could pass 1e300")

    @classmethod
    def read(cls, path: FilePath) -> QAP:
        """Read a QAPLIB instance.

        Args:
            path: The file, which holds the size, the flows and the distances.

        Returns:
            The problem, named after the file.
        """
        file = read_qaplib(path)
        return cls(file.flows, file.distances, name=file.name)

    def evaluate(self, solution: Any) -> float:
        """Compute the exact cost of an assignment.

        Args:
            solution: Each facility's location, as a sequence, a dict or a Series. Locations that
                have labels are given by label, except in a tensor, which always holds positions.

        Returns:
            The cost, which is an `int` if both matrices hold whole numbers.
        """
        places = self.one_solution(solution).numpy()
        distances = self.distances[places][:, places]
        if self.flows.dtype == distances.dtype == np.int64 and self._largest_term > 2**62:
            distances = distances.astype(object)
        return exact_sum([self.flows * distances])

    def as_solutions(self, given: Any) -> Tensor:
        if isinstance(given, list | tuple) and given and isinstance(given[0], Mapping):
            return torch.cat([self.as_solutions(one) for one in given])
        given = aligned("a solution", given, self.facilities, getattr(given, "ndim", 1) - 1)
        if isinstance(given, Mapping):
            given = [given.get(facility) for facility in self.facilities or range(self.size)]
        elif hasattr(given, "keys"):  # pandas holds labels, as a dict does
            given = given.to_numpy().tolist()
        return as_orderings(given, self.locations, self.size, "location")

    def labelled(self, solution: Tensor) -> Any:
        """Return each facility's location: a dict if the matrices have labels, or else a list.

        Args:
            solution: A tensor of positions, such as a result's `solution`.
        """
        places = [self.locations[k] if self.locations else k for k in solution.tolist()]
        if not (self.facilities or self.locations):
            return places
        return dict(zip(self.facilities or range(self.size), places, strict=True))

    def contents(self) -> tuple[Any, ...]:
        return self.flows, self.distances

    def search(self, request: Request) -> Search:
        device = request.device
        if request.engine != "tensor":
            swaps = SwapModel(self.flows, self.distances, device, request.exact)
            return fused_search(swaps, request)
        cost = batched_cost(self.flows, self.distances, device)
        starts = partial(random_assignments, size=self.size)
        swap = Swap().batched([self.size], device)
        model = TensorModel(cost, swap, starts, device=device, sweep=self.size**2)
        return tensor_search(model, request)

    def sweep_steps(self) -> int:
        return self.size**2 // 2

    def obvious_optimum(self) -> Tensor | None:
        return min(self.all_solutions(), key=self.evaluate) if self.size <= 3 else None

    def all_solutions(self) -> Tensor:
        if self.size > MOST_LISTED:
            raise InputError(f"{self.size:,} facilities have too many assignments to list")
        return torch.from_numpy(np.array(list(permutations(range(self.size))), np.int64))

    def log_solution_count(self) -> float:
        return math.lgamma(self.size + 1)

    def __repr__(self) -> str:
        return f"<QAP {self.name!r}: {self.size:,} facilities>"


def _square(name: str, given: Any) -> tuple[NDArray[Any], Labels]:
    given = given if hasattr(given, "shape") else as_numbers(name, given)
    shape = list(given.shape)
    if len(shape) != 2 or shape[0] != shape[1] or not 0 < shape[0] <= MOST_FACILITIES:
        raise InputError(
            f"{name} must be a square matrix of 1 to {MOST_FACILITIES:,} rows; "
            f"this has the shape {shape}"
        )
    matrix, labels = as_square(name, given)
    refuse_entries(name, matrix, ~np.isfinite(matrix), "a finite number")
    return matrix, labels
