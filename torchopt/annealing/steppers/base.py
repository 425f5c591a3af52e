"""A stepper advances chains by the steps and temperatures of a `Plan`."""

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
    is_ending: bool = False  # whether the cooling is so near its end that constraints come first

    @classmethod
    def at(cls, temperature: float, steps: int, round_steps: int | None = None) -> "Plan":
        """Plan a launch with all chains at one temperature, by default in one round."""
        round_steps = max(min(steps, round_steps or steps), 1)
        shape = max(-(-steps // round_steps), 1), 1
        temperatures = torch.full(shape, temperature, dtype=torch.float64, device=CPU)
        return cls(steps, round_steps, temperatures)

    def betas(self, device: torch.device) -> Tensor:
        """Return 1 / temperature, kept finite lest a move that changes nothing give NaN."""
        return self.temperatures.reciprocal().clamp_(max=1e300).to(device).contiguous()


class Stepper(Resumable, ABC):
    """Advances chains. How rounds are grouped into launches must not change the outcome.

    Attributes:
        name: The engine that it belongs to, "fused" or "tensor".
        model: The problem as it is laid out for this stepper.
        device: Where the chains are.
        longest_round: The most steps between changes of temperature and updates of the best.
        adapting: Whether proposals may learn. Exact moves are exact only when they may not.
        counts_uphill: Whether `advance` adds to `population.uphill`. Without that, the search must
            have a recipe for its temperatures, which is then not checked.
    """

    name: ClassVar[str]
    model: Model
    device: torch.device
    longest_round: int
    adapting: bool = False
    counts_uphill: bool = False

    @abstractmethod
    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        """Make the steps numbered from `step`, in place, and return each chain's accepted count.

        Each round ends as `population.keep_best` would.
        """

    @property
    def workers(self) -> int:
        """The number of chains that the device advances at once."""
        return worker_count(self.device)

    def bytes_per_chain(self, state: Tensor) -> int:
        """Return the bytes that one chain needs, with its best state and its decoded solution."""
        return 3 * state.nbytes + 24 * state.numel() + 64

    def cautious_steps(self, chains: int) -> int:
        """Return the steps for a first launch, which must be short without having been timed."""
        return 1

    def details(self, ranks: Ranks) -> dict[str, Any]:
        """Return figures for `Result.details`."""
        return {}
