"""What QUBO, Ising and max-cut share."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchopt.annealing import costs
from torchopt.annealing.engines.base import Engine
from torchopt.annealing.engines.fused.model import FusedModel
from torchopt.annealing.problem import Model, Problem
from torchopt.annealing.schedules import Linear, Schedule
from torchopt.annealing.strategies import Independent, Recombination, Strategy
from torchopt.problems.binary.base import BinaryModel
from torchopt.problems.binary.form import QuadraticForm
from torchopt.problems.binary.model import FlipModel
from torchopt.problems.binary.penalties.groups import penalised_groups
from torchopt.problems.binary.penalties.model import ExchangeModel
from torchopt.problems.binary.replicas.engine import replica_engine
from torchopt.problems.binary.spins import SpinGraph, spin_graph
from torchopt.problems.binary.tables import FlipTables
from torchopt.problems.binary.temperatures import TemperatureRange, measure_temperatures
from torchopt.problems.binary.terms import Matrix, entries_of, row_blocks
from torchopt.runtime.arrays import Labels, aligned, as_numbers, refuse_entries
from torchopt.runtime.errors import InputError

if TYPE_CHECKING:
    from torchopt.annealing.engines.tensor import TensorModel

MOST_LISTED = 20  # variables


class BinaryProblem(Problem):
    """A solution holds `low` or 1 for each variable, in the order of `labels` if there are any."""

    low = 0

    def __init__(self, matrix: Matrix, labels: Labels, name: str) -> None:
        self.matrix, self.labels, self.name = matrix, labels, name
        self.size: int = matrix.shape[0]
        self.evaluation_seconds = costs.EXACT_TERM * matrix.size

    @abstractmethod
    def form(self) -> QuadraticForm:
        """The energy as a function of bits, where a set bit is a 1 in the solution."""

    @abstractmethod
    def _value(self, bits: NDArray[np.bool_]) -> float: ...

    def _terms(self, values: NDArray[Any]) -> Iterator[tuple[Any, Any, NDArray[Any]]]:
        """In blocks: the values at both ends of each entry, and its weight."""
        rows, columns, weights = entries_of(self.matrix)
        if weights.ndim == 1:
            return iter([(values[rows], values[columns], weights)])
        return ((values[some, None], values, weights[some]) for some in row_blocks(weights))

    def evaluate(self, solution: Any) -> float:
        """An int where the weights are. `solution` may be a dict or a Series by label."""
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

    @cached_property
    def tables(self) -> FlipTables:
        return FlipTables(self.form())

    @cached_property
    def temperatures(self) -> TemperatureRange:
        return measure_temperatures(self.tables)

    @cached_property
    def spins(self) -> SpinGraph:
        return spin_graph(self.tables)

    @cached_property
    def groups(self) -> NDArray[np.int32] | None:
        # Triangles are common in lattices, and a one-hot penalty on three bits gives them biases.
        return penalised_groups(self.tables, 4 if self.temperatures.is_glass else 3)

    def fused_model(self, device: torch.device, exact: bool) -> FusedModel:
        if exact or self.groups is None:
            return FlipModel(self, device, exact)
        return ExchangeModel(self, device, self.groups)

    def tempering_engine(self, device: torch.device, **options: Any) -> Engine | None:
        return replica_engine(self, device, **options)

    def tensor_model(self, device: torch.device, exact: bool) -> TensorModel:
        from torchopt.problems.binary.tensor import tensor_model

        return tensor_model(self.form(), self.low, device)

    def default_schedule(self) -> Schedule | None:
        return Linear() if self.temperatures.is_glass and self.groups is None else None

    def default_strategy(self, model: Model, chains: int | None) -> Strategy:
        recombines = isinstance(model, BinaryModel) and model.should_recombine
        return Recombination() if recombines else Independent()

    def fused_sweep(self) -> int:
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
