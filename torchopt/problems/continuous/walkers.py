"""Moves from a chain's own point, whose shapes and sizes come from the population.

A difference between two chains has the population's covariance, at the cost of two look-ups
(ter Braak and Vrugt, 2008). Each chain draws a *recipe*: a kind of move at one scale. Recipes that
are accepted sometimes, but not always, are drawn most, so the mix of scales follows the cooling.
"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory, Trial
from torchopt.problems.continuous.box import Box
from torchopt.problems.continuous.team import Team

SLOTS = 1024  # in the table from which recipes are drawn
MOST_COUNTED = 4096  # chains; a GPU adds to the same few counters one at a time
SCALES = [4.0**-power for power in range(10)]


class Recipe(NamedTuple):
    """The multiples of each of these that a move adds to a point."""

    difference: float = 0.0  # of two chains
    axis_difference: float = 0.0  # that difference, along one random axis
    jump: float = 0.0  # a uniform share, in ±1, of the box's width along that axis
    copy: float = 0.0  # the way to a good chain along that axis; not symmetric
    least: float = 0.01  # its weight if it is never accepted; rare long moves are worth the most


SYMMETRIC = [
    Recipe(difference=1.0, least=0.1),  # carries a chain from one mode to another
    Recipe(axis_difference=1.0, least=0.3),
    Recipe(jump=0.5, least=0.3),
    *(Recipe(difference=0.5 * scale) for scale in SCALES),
    *(Recipe(jump=0.125 * scale) for scale in SCALES),
]
CROSSOVER = Recipe(copy=1.0, least=0.5)


class Walkers(Team):
    """With `exact`, every move is symmetric for as long as the memory stays as it is."""

    def __init__(self, box: Box, first: int, rows: int, exact: bool) -> None:
        super().__init__(box, first, rows)
        self.exact = exact
        recipes = SYMMETRIC if exact else [*SYMMETRIC, CROSSOVER]
        table = torch.tensor(recipes, dtype=torch.float64, device=box.low.device)
        self.recipes, self.least = table[:, :-1].to(box.low.dtype), table[:, -1]

    def new_memory(self, points: Tensor) -> Memory:
        counts = torch.zeros(2 * len(self.recipes), dtype=torch.int64, device=points.device)
        return {
            "archive": points[self.chains].clone(),
            "counts": counts,
            "slots": self._slots(counts),
        }

    def draw(self, generator: Generator) -> Tensor:
        return self.least.new_empty(5, self.rows).uniform_(generator=generator)

    def move(self, points: Tensor, noise: Tensor, memory: Memory, out: Tensor) -> None:
        points, archive, dimensions = points[self.chains], memory["archive"], self.dimensions
        recipes = self.recipes.index_select(0, self._choices(noise, memory))
        difference, axis_difference, jump, copy = recipes.split(1, dim=1)
        first, second = (noise[1:3] * len(archive)).long()
        way = torch.index_select(archive, 0, first, out=out).sub_(archive.index_select(0, second))
        axis, share = (noise[3, :, None] * dimensions).long(), noise[4, :, None]
        along = (way.gather(1, axis) * axis_difference).addcmul_(jump, self.box.jumps(axis, share))
        if not self.exact:
            good = (share.square() * len(archive)).long()  # the archive is sorted
            entries = archive[good, axis]
            along.addcmul_(entries - points.gather(1, axis), copy)
        torch.addcmul(points, way, difference, out=out).scatter_add_(1, axis, along)

    def learn(self, memory: Memory, noise: Tensor, trial: Trial) -> None:
        """Count refusals and acceptances, in integers, whose sums a GPU cannot reorder."""
        choices = self._choices(noise[:, :MOST_COUNTED], memory)
        outcomes = 2 * choices + trial.accepted[self.chains][:MOST_COUNTED]
        memory["counts"].scatter_add_(0, outcomes, torch.ones_like(outcomes))

    def review(self, memory: Memory, points: Tensor, energies: Tensor, source: Generator) -> None:
        order = energies[self.chains].argsort(stable=True)
        memory["archive"].copy_(points[self.chains].index_select(0, order))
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
