"""Moves from a chain's own point, whose shapes and sizes come from the population.

A difference between two chains has the population's covariance, at the cost of two look-ups
(ter Braak and Vrugt, 2008). Each chain draws a *recipe*: a kind of move at one scale. Recipes that
are accepted sometimes, but not always, are drawn most, so the mix of scales follows the cooling.
"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory
from torchopt.problems.continuous.box import Box

SLOTS = 1024  # in the table from which recipes are drawn
SCALES = [4.0**-power for power in range(10)]


class Recipe(NamedTuple):
    difference: float = 0.0  # times the difference of two chains
    pull: float = 0.0  # times the way to a good chain; not symmetric
    jump: float = 0.0  # times a uniform share, in ±1, of the box's width along one axis
    all_axes: float = 0.0  # whether the first two apply along all axes, or along that one
    least: float = 0.01  # its weight if it is never accepted; rare long moves are worth the most


SYMMETRIC = [
    Recipe(difference=1.0, all_axes=1.0, least=0.1),  # carries a chain from one mode to another
    Recipe(difference=1.0, least=0.3),
    Recipe(jump=0.5, least=0.3),
    *(Recipe(difference=0.5 * scale, all_axes=1.0) for scale in SCALES),
    *(Recipe(jump=0.125 * scale) for scale in SCALES),
]
GREEDY = [
    Recipe(pull=1.0, least=0.3),
    Recipe(difference=0.5, pull=0.5, all_axes=1.0, least=0.1),
]


class Walkers:
    """With `exact`, every move is symmetric for as long as the memory stays as it is."""

    def __init__(self, box: Box, exact: bool) -> None:
        self.box, self.exact = box, exact
        recipes = SYMMETRIC if exact else SYMMETRIC + GREEDY
        table = torch.tensor(recipes, dtype=torch.float64, device=box.low.device)
        self.recipes, self.least = table[:, :-1].to(box.low.dtype), table[:, -1]

    def new_memory(self, points: Tensor) -> Memory:
        counts = torch.zeros(2 * len(self.recipes), dtype=torch.int64, device=points.device)
        return {"archive": points.clone(), "counts": counts, "slots": self._slots(counts)}

    def draw(self, count: int, generator: Generator) -> Tensor:
        return self.least.new_empty(6, count).uniform_(generator=generator)

    def move(self, points: Tensor, noise: Tensor, memory: Memory) -> Tensor:
        """New points, which may be out of the box."""
        archive = memory["archive"]
        recipes = self.recipes.index_select(0, self._choices(noise, memory))
        difference, pull, jump, all_axes = recipes.split(1, dim=1)
        first, second = (noise[1:3] * len(archive)).long()
        way = (archive.index_select(0, first) - archive.index_select(0, second)) * difference
        if not self.exact:
            good = (noise[3].square() * len(archive)).long()  # the archive is sorted
            way.addcmul_(archive.index_select(0, good) - points, pull)
        axis = (noise[4, :, None] * points.shape[1]).long()
        reach = (2 * noise[5, :, None] - 1).to(points.dtype) * self.box.width.take(axis)
        along = (way.gather(1, axis) * (1 - all_axes)).addcmul_(jump, reach)
        return points.addcmul(way, all_axes).scatter_add_(1, axis, along)

    def learn(self, memory: Memory, noise: Tensor, accepted: Tensor) -> None:
        """Count refusals and acceptances, in integers, whose sums a GPU cannot reorder."""
        outcomes = 2 * self._choices(noise, memory) + accepted
        memory["counts"].scatter_add_(0, outcomes, torch.ones_like(outcomes))

    def review(self, memory: Memory, points: Tensor, energies: Tensor) -> None:
        memory["archive"].copy_(points.index_select(0, energies.argsort(stable=True)))
        memory["slots"].copy_(self._slots(memory["counts"]))
        memory["counts"].sub_(memory["counts"] // 4)

    def _choices(self, noise: Tensor, memory: Memory) -> Tensor:
        return memory["slots"].take((noise[0] * SLOTS).long())

    def _slots(self, counts: Tensor) -> Tensor:
        refused, accepted = counts.view(-1, 2).double().T + 0.5
        rate = accepted / (refused + accepted)
        weights = self.least + 4 * rate * (1 - rate) ** 2
        edges = (weights / weights.sum() * SLOTS).cumsum(0)[:-1]
        return torch.searchsorted(edges, torch.arange(SLOTS, device=counts.device) + 0.5)
