"""Moves that keep the count of each value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory, Move
from torchopt.problems.energy.proposals.base import ReadyMade, flat, integers, state_size
from torchopt.runtime.arrays import as_permutations
from torchopt.runtime.errors import InputError


@dataclass(frozen=True)
class Rearrangement(ReadyMade):
    """Moves entries among themselves, so that each value keeps its count.

    Args:
        positions: The range of flat positions that may move; by default, all.
        dim: Or else move entries only along this dimension of a state: with `dim=0`, each column
            of a matrix keeps its values.
    """

    positions: range | None = None
    dim: int | None = None

    def lines(self, shape: Sequence[int]) -> tuple[int, int, int, int]:
        """The first entry that may move and how many may, then a line's length and stride."""
        size = math.prod(shape)
        if self.dim is not None:
            return 0, size, shape[self.dim], math.prod(shape[self.dim :]) // shape[self.dim]
        free = range(size) if self.positions is None else self.positions or range(1)
        return free.start, len(free), len(free), 1

    def count(self, states: Tensor) -> float:
        return math.prod(self.lines(states.shape[1:])[1:3]) / 2

    def draw(self, states: Tensor, generator: Generator) -> Tensor:
        """Two independent uniform positions on one line, `[2, chains, 1]`."""
        first, count, length, stride = self.lines(states.shape[1:])
        pair = integers(0, count, (2, len(states), 1), generator)
        if count > length:
            pair[1] = pair[0] + (pair[1] % length - pair[0] // stride % length) * stride
        return first + pair

    def check(self, states: Tensor, examples: Tensor) -> None:
        size, free, dims = state_size(states), self.positions, states.ndim - 1
        if self.dim is not None and (free is not None or not -dims <= self.dim < dims):
            raise InputError(
                f"dim must be one of a state's {dims}, without positions, not {self.dim}"
            )
        if free and (free.step != 1 or free.start < 0 or free.stop > size):
            raise InputError(f"positions must be consecutive and within range({size}), not {free}")
        if (flat(examples).sort().values == torch.arange(size, device=examples.device)).all():
            as_permutations(flat(states), size, "item")

    def _between(self, states: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """All positions, and which of them lie on the line from one of the pair to the other."""
        first, last = noise.aminmax(dim=0)
        places = torch.arange(state_size(states), device=states.device)
        stride = self.lines(states.shape[1:])[3]
        inside = (places >= first) & (places <= last)
        return places, inside if stride == 1 else inside & ((places - first) % stride == 0)


class Reversal(Rearrangement):
    """Reverse the part between two uniform positions."""

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        places, inside = self._between(states, noise)
        sources = torch.where(inside, noise.sum(0) - places, places)
        return Move(flat(states).gather(1, sources).view_as(states))


class Insert(Rearrangement):
    """Move the entry at one uniform position to another; those between close up."""

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        (origin, goal), (places, inside) = noise, self._between(states, noise)
        towards = (goal - origin).sign() * self.lines(states.shape[1:])[3]
        sources = (places + inside * towards).scatter(1, goal, origin)
        return Move(flat(states).gather(1, sources).view_as(states))


class Swap(Rearrangement):
    """Exchange the entries at two uniform positions."""

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        entries, pair = flat(states), noise[..., 0].T
        return Move(entries.scatter(1, pair, entries.gather(1, pair.flip(1))).view_as(states))


class Shuffle(Rearrangement):
    """Propose a uniformly random order, whatever the state: a baseline, and a poor search."""

    def draw(self, states: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """The positions of one line, and the same in a random order."""
        first, count, length, stride = self.lines(states.shape[1:])
        entry = integers(0, count, (len(states), 1), generator)
        start = first + entry - entry // stride % length * stride
        order = integers(0, 2**62, (len(states), length), generator).argsort(1)
        return start + stride * torch.arange(length, device=states.device), start + stride * order

    def move(self, states: Tensor, noise: tuple[Tensor, Tensor], memory: Memory) -> Move:
        entries = flat(states)
        return Move(entries.scatter(1, noise[0], entries.gather(1, noise[1])).view_as(states))
