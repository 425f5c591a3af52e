"""What a problem gives the tensor engine: a batched energy, a proposal and starts.

Nothing that a step calls should wait for the device, or make a tensor on another one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchopt.annealing.model import Model

Memory = dict[str, Tensor]
Starts = Callable[[range, int], Tensor]


class Move(NamedTuple):
    """Proposed states, and what else the proposal knows about them.

    Attributes:
        states: The proposed states, with the shape and dtype of the present ones.
        log_ratio: Hastings' correction, log q(old | new) − log q(new | old), as `[chains]`.
        delta: The new value less the old, as `[chains]`. The energy is then not called.
    """

    states: Tensor
    log_ratio: Tensor | None = None
    delta: Tensor | None = None


class Attempt(NamedTuple):
    """One step, as a proposal that adapts sees it."""

    noise: Any
    states: Tensor  # those proposed
    energies: Tensor  # theirs
    accepted: Tensor
    before: Tensor  # the energies before the step


class Proposal(ABC):
    """Proposes moves. Drawing is a separate step, since `torch.compile` takes no generator."""

    @abstractmethod
    def draw(self, states: Tensor, generator: torch.Generator) -> Any:
        """Draw all the random numbers of one step."""

    @abstractmethod
    def move(self, states: Tensor, noise: Any, memory: Memory) -> Move:
        """Return the states that `noise` proposes, as a new tensor."""

    def count(self, states: Tensor) -> float:
        """Return about how many different moves a state has."""
        return states[0].numel()

    def new_memory(self, states: Tensor) -> Memory:
        """Return the tensors in which an adaptive proposal keeps what it learns."""
        return {}

    def learn(self, memory: Memory, attempt: Attempt) -> Tensor | None:
        """Update `memory` after a step. It may return a mask of the moves to count as uphill."""
        return None

    def review(  # noqa: B027
        self, memory: Memory, states: Tensor, energies: Tensor, source: torch.Generator
    ) -> None:
        """Update `memory`, in place, every few steps. This is neither compiled nor captured."""

    def __call__(self, states: Tensor, generator: torch.Generator) -> Tensor:
        return self.move(states, self.draw(states, generator), self.new_memory(states)).states


class TensorModel(Model):
    """A problem for the tensor engine. Override `encode` and `decode` if states are not solutions.

    Args:
        energy: From states to `[chains]`, in any dtype. NaN and +inf forbid a state.
        proposal: Draws the moves.
        starts: From the chains' numbers and a seed to their states, on any device.
        device: Where the chains are.
        sweep: The proposals that try each part of a state about once.
        uniform_starts: Likewise, from the law at infinite temperature; by default, `starts`.
        temperatures: Hot and cold. By default they are measured.
        foreign: The users' functions that a step calls. If they change data, no graph is used.
    """

    def __init__(
        self,
        energy: Callable[[Tensor], Tensor],
        proposal: Proposal,
        starts: Starts,
        *,
        device: torch.device,
        sweep: int,
        uniform_starts: Starts | None = None,
        temperatures: tuple[float, float] | None = None,
        foreign: tuple[Any, ...] = (),
    ) -> None:
        self.energy, self.proposal, self.device, self.sweep = energy, proposal, device, sweep
        self.temperatures, self.foreign = temperatures, foreign
        self.ample_steps = 1000 * sweep  # with time for more than these, a run takes more chains
        self._starts, self._uniform_starts = starts, uniform_starts or starts

    def starts(self, chains: range, seed: int) -> Tensor:
        return self._placed(self._starts(chains, seed))

    def uniform_starts(self, chains: range, seed: int) -> Tensor:
        return self._placed(self._uniform_starts(chains, seed))

    def energies(self, states: Tensor) -> Tensor:
        with working_on(self.device):
            return as_energies(self.energy(states))

    def _placed(self, states: Tensor) -> Tensor:
        return states.detach().to(self.device, copy=True, memory_format=torch.contiguous_format)


def as_energies(values: Tensor) -> Tensor:
    """Convert to float64, with +inf for every value that is not finite, which forbids a state."""
    return values.double().nan_to_num(math.inf, math.inf, math.inf)


@contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """In this thread, record no gradients and make new tensors on `device`.

    So a user's `torch.rand(n, generator=generator)` runs anywhere. The device's context slows
    every operation, so it is entered only when it changes something.
    """
    with (
        torch.no_grad(),
        nullcontext() if torch.get_default_device() == device else device,
        torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
    ):
        yield
