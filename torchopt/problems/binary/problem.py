"""The base class of QUBO, Ising and max-cut checks solutions and describes the search."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchopt.annealing.problem import Problem
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.tensor.stepper import tensor_search
from torchopt.problems.binary.form import QuadraticForm
from torchopt.problems.binary.penalties.groups import penalised_groups
from torchopt.problems.binary.prepared import PreparedForm
from torchopt.problems.binary.presolve import presolve
from torchopt.problems.binary.search import describe_search
from torchopt.problems.binary.tensor import tensor_model
from torchopt.problems.binary.terms import Matrix, entries_of, row_blocks
from torchopt.runtime.arrays import Labels, aligned, as_numbers, refuse_entries
from torchopt.runtime.errors import InputError

TERM_SECONDS = 3e-9  # to add one term to an exact value
MOST_LISTED = 20  # variables


class BinaryProblem(Problem):
    """Checks the solutions of a QUBO, Ising or max-cut problem. Their entries are `low` or 1."""

    low = 0
    keeps_gibbs_measure = False  # whether every run must make single flips of all the variables

    def __init__(self, matrix: Matrix, labels: Labels, name: str) -> None:
        self.matrix, self.labels, self.name = matrix, labels, name
        self.size: int = matrix.shape[0]
        self.evaluation_seconds = TERM_SECONDS * matrix.size

    @abstractmethod
    def form(self) -> QuadraticForm:
        """Return the energy as a function of bits, where a set bit is a 1 in the solution."""

    @abstractmethod
    def _value(self, bits: NDArray[np.bool_]) -> float: ...

    def _terms(self, values: NDArray[Any]) -> Iterator[tuple[Any, Any, NDArray[Any]]]:
        """Yield the matrix in blocks: the values of each entry's two variables, and its weight."""
        rows, columns, weights = entries_of(self.matrix)
        if weights.ndim == 1:
            return iter([(values[rows], values[columns], weights)])
        return ((values[some, None], values, weights[some]) for some in row_blocks(weights))

    def evaluate(self, solution: Any) -> float:
        """Compute the exact value of a solution.

        Args:
            solution: A value for each variable in the order of `labels`, or a dict or a Series by
                label.

        Returns:
            The value, which is an `int` if the weights are whole numbers.
        """
        return self._value(self.one_solution(solution).numpy() > 0)

    def as_solutions(self, given: Any) -> Tensor:
        if isinstance(given, Mapping):
            given = self._in_order(given)
        elif isinstance(given, list | tuple) and given and isinstance(given[0], Mapping):
            given = [self._in_order(one) for one in given]
        given = aligned("a solution", given, self.labels, getattr(given, "ndim", 1) - 1)
        rows = as_numbers("a solution", given)
        if rows.ndim not in (1, 2) or rows.shape[-1] != self.size or not rows.size:
            raise InputError(
                f"a solution must hold {self.size:,} values; this has the shape {list(rows.shape)}"
            )
        refuse_entries("solution", rows, (rows != self.low) & (rows != 1), f"{self.low} or 1")
        return torch.from_numpy(np.atleast_2d(rows).astype(np.int64))

    def _in_order(self, solution: Mapping[Any, Any]) -> list[Any]:
        try:
            return [solution[label] for label in self.labels or range(self.size)]
        except KeyError as error:
            raise InputError(f"a solution has no value for the variable {error}") from None

    def labelled(self, solution: Tensor) -> dict[Any, int]:
        return dict(zip(self.labels or range(self.size), solution.tolist(), strict=True))

    def contents(self) -> tuple[Any, ...]:
        return *entries_of(self.matrix), self.size, self.maximize

    def search(self, request: Request) -> Search:
        if request.engine == "tensor":
            return tensor_search(tensor_model(self.form(), self.low, request.device), request)
        if request.exact or self.keeps_gibbs_measure:
            return describe_search(self._whole, None, request)
        return describe_search(self._presolved, self._groups, request)

    @cached_property
    def _presolved(self) -> PreparedForm:
        form, substitution = presolve(self.form())
        return PreparedForm(form, self.low, substitution)

    @cached_property
    def _whole(self) -> PreparedForm:
        return PreparedForm(self.form(), self.low)

    @cached_property
    def _groups(self) -> NDArray[np.int32] | None:
        return penalised_groups(self._presolved.tables)

    def sweep_steps(self) -> int:
        return self.size

    def all_solutions(self) -> Tensor:
        if self.size > MOST_LISTED:
            raise InputError(f"{self.size:,} variables have too many states to list")
        bits = np.arange(2**self.size)[:, None] >> np.arange(self.size)[::-1] & 1
        return torch.from_numpy(np.where(bits, 1, self.low))

    def log_solution_count(self) -> float:
        return self.size * math.log(2)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}: {self.size:,} variables>"
