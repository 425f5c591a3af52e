"""`QAP`: the flows, the distances and the exact cost of an assignment."""

from __future__ import annotations

import math
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from torchopt.annealing.engines.fused.model import FusedModel
from torchopt.annealing.problem import Problem
from torchopt.formats.qaplib import read_qaplib
from torchopt.problems.qap.model import SwapModel
from torchopt.problems.qap.tables import swap_tables
from torchopt.problems.sums import exact_sum
from torchopt.runtime.arrays import as_numbers, as_permutations, refuse_entries
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath

if TYPE_CHECKING:
    from torchopt.annealing.engines.tensor import TensorModel

MOST_FACILITIES = 4096
MOST_LISTED = 9


class QAP(Problem):
    """Put facility i at location p[i], to minimise Σ flows[i, j] distances[p[i], p[j]].

    Both matrices are `n x n`. Either may be asymmetric, and have a diagonal.
    """

    quantity = "cost"

    def __init__(self, flows: Any, distances: Any, *, name: str = "") -> None:
        self.flows, self.distances = _square("flows", flows), _square("distances", distances)
        self.size, self.name = len(self.flows), name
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
        """From a QAPLIB file."""
        file = read_qaplib(path)
        return cls(file.flows, file.distances, name=file.name)

    def evaluate(self, solution: Any) -> float:
        """An int where both matrices hold integers."""
        solutions = self.as_solutions(solution).numpy()
        if len(solutions) > 1:
            raise InputError(f"evaluate takes one solution, not {len(solutions)}")
        distances = self.distances[solutions[0]][:, solutions[0]]
        if self.flows.dtype == distances.dtype == np.int64 and self._largest_term > 2**62:
            distances = distances.astype(object)
        return exact_sum(self.flows * distances)

    def as_solutions(self, given: Any) -> Tensor:
        return as_permutations(given, self.size, "location")

    def contents(self) -> tuple[Any, ...]:
        return self.flows, self.distances

    def fused_model(self, device: torch.device, exact: bool) -> FusedModel:
        return SwapModel(swap_tables(self.flows, self.distances, exact), device, exact)

    def tensor_model(self, device: torch.device, exact: bool) -> TensorModel:
        from torchopt.problems.qap.tensor import tensor_model

        return tensor_model(self.flows, self.distances, device)

    def fused_sweep(self) -> int:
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


def _square(name: str, given: Any) -> NDArray[Any]:
    given = given if hasattr(given, "shape") else as_numbers(name, given)
    shape = list(given.shape)
    if len(shape) != 2 or shape[0] != shape[1] or not 0 < shape[0] <= MOST_FACILITIES:
        raise InputError(
            f"{name} must be a square matrix of 1 to {MOST_FACILITIES:,} rows; "
            f"this has the shape {shape}"
        )
    matrix = as_numbers(name, given.toarray() if sparse.issparse(given) else given)
    refuse_entries(name, matrix, ~np.isfinite(matrix), "a finite number")
    return matrix
