"""The annealed chains' moves, whose shapes and sizes come from the population.

A difference between two chains has the population's covariance, at the cost of two look-ups
(ter Braak and Vrugt, 2008). Each chain draws a kind of move at one scale. Kinds that are accepted
sometimes, but not always, are drawn most, so the mix of scales follows the cooling.
"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from torchopt.annealing.steppers.tensor import Attempt, Memory, Move, Proposal
from torchopt.problems.continuous.box import Box

SLOTS = 1024  # in the table from which kinds are drawn
MOST_COUNTED = 4096  # chains; a GPU adds to the same few counters one at a time
SCALES = [4.0**-power for power in range(10)]


class Kind(NamedTuple):
    """Describes a kind of move by the multiple of each basic step that it adds to a point."""

    difference: float = 0.0  # of two chains
    axis_difference: float = 0.0  # that difference, along one random axis
    jump: float = 0.0  # a uniform share, in ±1, of the box's width along that axis
    copy: float = 0.0  # the way to a good chain along that axis; not symmetric
    least: float = 0.01  # its weight if it is never accepted; rare long moves are worth the most


SYMMETRIC = [
    Kind(difference=1.0, least=0.1),  # carries a chain from one mode to another
    Kind(axis_difference=1.0, least=0.3),
    Kind(jump=0.5, least=0.3),
    *(Kind(difference=0.5 * scale) for scale in SCALES),
    *(Kind(jump=0.125 * scale) for scale in SCALES),
]
CROSSOVER = Kind(copy=1.0, least=0.5)


class DifferentialMoves(Proposal):
    """Moves a point by the difference of two chains, or along one axis.

    With `exact`, a move out of the box is refused rather than cut short. Every move is then
    symmetric, for as long as the memory stays as it is.
    """

    def __init__(self, box: Box, exact: bool) -> None:
        self.box, self.exact = box, exact
        kinds = SYMMETRIC if exact else [*SYMMETRIC, CROSSOVER]
        table = torch.tensor(kinds, dtype=torch.float64, device=box.low.device)
        self.kinds, self.least = table[:, :-1].to(box.low.dtype), table[:, -1]
        # The longest jumps must reach the next integer, even in a box of width 1.
        self.reach = box.width if box.integers is None else box.width + 2 * box.integers

    def new_memory(self, states: Tensor) -> Memory:
        counts = torch.zeros(2 * len(self.kinds), dtype=torch.int64, device=states.device)
        return {"archive": states.clone(), "counts": counts, "slots": self._slots(counts)}

    def draw(self, states: Tensor, generator: Generator) -> Tensor:
        return self.least.new_empty(5, len(states)).uniform_(generator=generator)

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        archive = memory["archive"]
        kinds = self.kinds.index_select(0, self._choices(noise, memory))
        difference, axis_difference, jump, copy = kinds.split(1, dim=1)
        first, second = (noise[1:3] * len(archive)).long()
        way = archive.index_select(0, first).sub_(archive.index_select(0, second))
        axis, share = (noise[3, :, None] * states.shape[1]).long(), noise[4, :, None]
        jumps = (2 * share - 1).to(way.dtype) * self.reach.take(axis)
        along = (way.gather(1, axis) * axis_difference).addcmul_(jump, jumps)
        if not self.exact:
            good = (share.square() * len(archive)).long()  # the archive is sorted
            along.addcmul_(archive[good, axis] - states.gather(1, axis), copy)
        points = self.box.rounded(way.mul_(difference).scatter_add_(1, axis, along)).add_(states)
        inside = self.box.clamp(points)
        return Move(inside, (inside == points).all(1).double().log() if self.exact else None)

    def learn(self, memory: Memory, attempt: Attempt) -> None:
        """Count how often each kind of move is accepted and refused."""
        choices = self._choices(attempt.noise[:, :MOST_COUNTED], memory)
        outcomes = 2 * choices + attempt.accepted[:MOST_COUNTED]
        memory["counts"].scatter_add_(0, outcomes, torch.ones_like(outcomes))

    def review(self, memory: Memory, states: Tensor, energies: Tensor, source: Generator) -> None:
        memory["archive"].copy_(states.index_select(0, energies.argsort(stable=True)))
        memory["slots"].copy_(self._slots(memory["counts"]))
        memory["counts"].sub_(memory["counts"] // 4)

    def _choices(self, noise: Tensor, memory: Memory) -> Tensor:
        return memory["slots"].index_select(0, (noise[0] * SLOTS).long())

    def _slots(self, counts: Tensor) -> Tensor:
        refused, accepted = counts.view(-1, 2).double().T + 0.5
        rate = accepted / (refused + accepted)
        weights = self.least + 4 * rate * (1 - rate) ** 2
        edges = (weights / weights.sum() * SLOTS).cumsum(0)[:-1]
        return torch.searchsorted(edges, torch.arange(SLOTS, device=counts.device) + 0.5)
