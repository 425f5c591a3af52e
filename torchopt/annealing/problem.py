"""What the loop asks of a problem.

A *solution* is in the user's terms, and has a *value*. A *state* is one chain's working form of
it, and has an *energy*: the value, or its negative when maximising. Temperatures share its unit.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchopt.runtime.errors import InputError

if TYPE_CHECKING:
    from torchopt.annealing.crossover import Crossover
    from torchopt.annealing.engines.base import Engine
    from torchopt.annealing.engines.fused.model import FusedModel
    from torchopt.annealing.engines.tensor import TensorModel
    from torchopt.annealing.schedules import Schedule
    from torchopt.annealing.strategies import Strategy


class Problem(ABC):
    name: str = ""
    quantity: str = "energy"
    maximize: bool = False
    no_finite_value: str = "no state with a finite energy was found"
    evaluation_seconds: float = 0.0  # of `evaluate`, where it reads far more than the solution

    @abstractmethod
    def evaluate(self, solution: Any) -> float:
        """The exact value of one solution."""

    @abstractmethod
    def as_solutions(self, given: Any) -> Tensor:
        """One solution or several, checked, as `[count, ...]`."""

    def one_solution(self, given: Any) -> Tensor:
        if len(solutions := self.as_solutions(given)) > 1:
            raise InputError(f"evaluate takes one solution, not {len(solutions)}")
        return solutions[0]

    def tensor_model(self, device: torch.device, exact: bool) -> TensorModel:
        """The problem for the tensor engine. `exact` asks for moves that keep the Gibbs measure."""
        raise InputError(f"{type(self).__name__} does not run on the tensor engine")

    def fused_model(self, device: torch.device, exact: bool) -> FusedModel:
        """The problem for the fused engine, if it has move rules."""
        raise NotImplementedError

    def own_engine(self, engine: str, device: torch.device, **options: Any) -> Engine | None:
        """An engine of the problem's own making, given the arguments of `open_engine`."""
        return None

    def tempering_engine(self, device: torch.device, **options: Any) -> Engine | None:
        """A faster engine for exact tempering, which does not need its moves to be reversible."""
        return None

    @property
    def has_rules(self) -> bool:
        return type(self).fused_model is not Problem.fused_model

    def fused_sweep(self) -> int:
        """About how many proposals try each part of a state once. It spaces a sample's draws."""
        return 1

    def default_schedule(self) -> Schedule | None:
        """A better schedule than the geometric one, on the fused engine."""
        return None

    def default_strategy(self, model: Model, chains: int | None) -> Strategy | None:
        """A better strategy than recombination where there is a crossover, or else independent."""
        return None

    def obvious_optimum(self) -> Tensor | None:
        """An optimal solution, where there is nothing to search for."""
        return None

    def all_solutions(self) -> Tensor:
        """Every state of the exact moves, as solutions `[count, ...]`, for a small problem."""
        raise NotImplementedError

    def log_solution_count(self) -> float | None:
        """The log of their number, or of their volume. It anchors estimates of log Z."""
        return None

    def canonical(self, solution: Tensor) -> Tensor:
        """One tensor for all the ways of writing the same solution."""
        return solution

    def facts(self) -> dict[str, str]:
        """How the input was understood, for a command's summary."""
        return {}

    def labelled(self, solution: Tensor) -> Any:
        """`solution` under the user's own names."""
        return solution.tolist()

    def contents(self) -> tuple[Any, ...]:
        """The arrays and plain values that define the instance.

        Stored checkpoints hold their checksum, so what they are for a given input must not change.
        """
        return ()

    def code(self) -> dict[str, Any]:
        """The user's functions and their arguments, by name. A checkpoint refuses any edit."""
        return {}

    def violations(self, solutions: Tensor) -> dict[str, Tensor]:
        """By how much each of the solutions breaks each constraint, as float64 `[count]`."""
        return {}

    @property
    def sign(self) -> float:
        """Multiplies a value into an energy, and back."""
        return -1.0 if self.maximize else 1.0


def require_problem(given: Any) -> None:
    if not isinstance(given, Problem):
        kind = type(given).__name__
        raise InputError(f"expected a problem such as TSP, QUBO or Energy, not a {kind}")


class Model(ABC):
    """A problem laid out for one engine on one device. All tensors are batched over chains."""

    sweep: int  # proposals that try each part of a state about once
    crossover: Crossover | None = None  # with one, recombination is the default strategy
    drifts: bool = True  # whether the engine's energies may differ from those computed afresh

    @abstractmethod
    def starts(self, chains: range, seed: int) -> Tensor:
        """Starting states for the chains with these numbers."""

    def uniform_starts(self, chains: range, seed: int) -> Tensor:
        """States drawn from the law at infinite temperature."""
        return self.starts(chains, seed)

    @abstractmethod
    def energies(self, states: Tensor) -> Tensor:
        """Float64 energies, computed afresh."""

    def encode(self, solutions: Tensor) -> Tensor:
        """Solutions, already on the device, to states."""
        return solutions

    def decode(self, states: Tensor) -> Tensor:
        """States to solutions, on any device."""
        return states
