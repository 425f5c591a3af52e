"""The annealing loop sends a problem a `Request`, and the problem answers with a `Search`."""

from dataclasses import dataclass, field

import torch

from torchopt.annealing.budget import Budget
from torchopt.annealing.crossover import Crossover
from torchopt.annealing.schedules import Geometric, Schedule
from torchopt.annealing.steppers.base import Stepper


@dataclass(frozen=True)
class Request:
    """The kind of run that a problem is asked to describe a search for.

    Attributes:
        device: Where the chains must be.
        budget: The run's limits.
        chains: Their number over all ranks, if the user gave it.
        engine: "fused" for compiled kernels, "tensor" for plain PyTorch, or "auto" for either.
        exact: Whether the moves must keep the Gibbs measure.
        strategy: The name of the strategy, if the user or a checkpoint chose it.
        one_temperature: Whether all chains will always be at the same temperature.
        compile: Whether the tensor engine should use `torch.compile`.
    """

    device: torch.device
    budget: Budget
    chains: int | None = None
    engine: str = "auto"
    exact: bool = False
    strategy: str | None = None
    one_temperature: bool = True
    compile: bool = False


@dataclass(frozen=True)
class Search:
    """All that the loop needs to know to anneal one problem on one device.

    Attributes:
        stepper: Advances the chains. Its `model` gives their starts and energies.
        chains: How many chains this rank runs by default.
        moves: About how many different moves a state has.
        ample_steps: The length past which more chains are worth more than longer ones.
        temperatures: Hot and cold by the problem's own recipe, or None to have them measured.
        schedule: The default shape of the cooling.
        crossover: How two states recombine, if they can.
        strategy: The name of the default strategy.
    """

    stepper: Stepper
    chains: int
    moves: float
    ample_steps: float
    temperatures: tuple[float, float] | None = None
    schedule: Schedule = field(default_factory=Geometric)
    crossover: Crossover | None = None
    strategy: str = "resampling"
