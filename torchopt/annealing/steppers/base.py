"""What the loop asks of an engine."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from torchopt.annealing.model import Model
from torchopt.annealing.population import Population
from torchopt.annealing.resumable import Resumable
from torchopt.kernels.launch import worker_count
from torchopt.runtime.devices import CPU
from torchopt.runtime.ranks import Ranks

# A rise below both of these is a tie but for rounding, and does not count as uphill.
TIE_TO_TEMPERATURE, TIE_TO_ENERGY = 1e-3, 1e-6


class Plan(NamedTuple):
    """One launch: `steps` proposals a chain, in rounds of `round_steps`; the last may be short."""

    steps: int
    round_steps: int
    temperatures: Tensor  # float64, from 0 to inf, on any device: [rounds, 1] or [rounds, chains]

    @classmethod
    def at(cls, temperature: float, steps: int, round_steps: int | None = None) -> "Plan":
        """All chains at one temperature; by default, in one round."""
        round_steps = max(min(steps, round_steps or steps), 1)
        shape = max(-(-steps // round_steps), 1), 1
        temperatures = torch.full(shape, temperature, dtype=torch.float64, device=CPU)
        return cls(steps, round_steps, temperatures)

    def betas(self, device: torch.device) -> Tensor:
        """1 / temperature. It stays finite, or a move that changes nothing would give NaN."""
        return self.temperatures.reciprocal().clamp_(max=1e300).to(device).contiguous()


class Stepper(Resumable, ABC):
    """Advances a population. How rounds are grouped into launches must not change the outcome."""

    name: ClassVar[str]
    model: Model
    device: torch.device
    longest_round: int  # steps; the best is kept, and the temperature changes, between rounds
    adapting: bool = False  # whether proposals may learn; exact moves are exact only when not
    counts_uphill: bool = False  # whether `advance` adds to `population.uphill`

    @abstractmethod
    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        """Make the steps numbered from `step`, in place, and return each chain's accepted count.

        Each round ends as `population.keep_best` would.
        """

    def temperatures(self, population: Population, seed: int) -> tuple[float, float]:
        """Temporary: measure the range worth cooling over, hot and then cold."""
        raise NotImplementedError

    @property
    def workers(self) -> int:
        """How many chains the device advances at once."""
        return worker_count(self.device)

    def bytes_per_chain(self, state: Tensor) -> int:
        """The current and best states, a copy for exchanges, and the decoded solution."""
        return 3 * state.nbytes + 24 * state.numel() + 64

    def cautious_steps(self, chains: int) -> int:
        """So few steps that a launch is surely short, before any has been timed."""
        return 1

    def details(self, ranks: Ranks) -> dict[str, Any]:
        """Figures for `Result.details`."""
        return {}
