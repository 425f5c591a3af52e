"""Ready-made proposals and uniform starts for `Energy`.

Each proposal is symmetric and has a null move, so it samples exactly. An instance is also a plain
`propose(states, generator)`. States may have any shape: their entries are taken in flat order.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory, Move, Proposal
from torchopt.runtime.arrays import as_permutations
from torchopt.runtime.errors import InputError, whole_number

__all__ = [
    "Flip",
    "Move",
    "Relabel",
    "Reversal",
    "Shuffle",
    "Swap",
    "random_bits",
    "random_categories",
    "random_permutations",
    "random_spins",
]

Initial = Callable[[int, Generator], Tensor]


class ReadyMade(Proposal):
    def check(self, states: Tensor, examples: Tensor) -> None:
        """Refuse `states` that these moves cannot work on. `examples` are random starts."""


@dataclass(frozen=True)
class _Rearrangement(ReadyMade):
    """Moves the entries at `positions`, by default all, among themselves."""

    positions: range | None = None

    def draw(self, states: Tensor, generator: Generator) -> Tensor:
        """Two independent uniform positions, `[2, chains, 1]`."""
        free = self._free(states)
        return _integers(free.start, free.stop, (2, len(states), 1), generator)

    def check(self, states: Tensor, examples: Tensor) -> None:
        size, free = _size(states), self._free(states)
        if free.step != 1 or free.start < 0 or free.stop > size:
            raise InputError(f"positions must be consecutive and within range({size}), not {free}")
        if (_flat(examples).sort().values == torch.arange(size, device=examples.device)).all():
            as_permutations(_flat(states), size, "item")

    def _free(self, states: Tensor) -> range:
        everywhere = range(_size(states))
        return everywhere if self.positions is None else self.positions or range(1)


class Reversal(_Rearrangement):
    """Reverse the part between two uniform positions."""

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        first, last = noise.aminmax(dim=0)
        places = torch.arange(_size(states), device=states.device)
        inside = (places >= first) & (places <= last)
        sources = torch.where(inside, first + last - places, places)
        return Move(_flat(states).gather(1, sources).view_as(states))


class Swap(_Rearrangement):
    """Exchange the entries at two uniform positions."""

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        flat, pair = _flat(states), noise[..., 0].T
        return Move(flat.scatter(1, pair, flat.gather(1, pair.flip(1))).view_as(states))


class Shuffle(_Rearrangement):
    """Propose a uniformly random order, whatever the state: a baseline, and a poor search."""

    def draw(self, states: Tensor, generator: Generator) -> Tensor:
        free = self._free(states)
        return free.start + random_permutations(len(free))(len(states), generator)

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        flat, free = _flat(states), self._free(states)
        parts = flat[:, : free.start], flat.gather(1, noise), flat[:, free.stop :]
        return Move(torch.cat(parts, 1).view_as(states))


@dataclass(frozen=True)
class Flip(ReadyMade):
    """Flip one of the n bits, or none: n + 1 equally likely moves. With `spins`, they are ±1."""

    spins: bool = False

    def draw(self, states: Tensor, generator: Generator) -> Tensor:
        return _integers(0, _size(states) + 1, (len(states), 1), generator)

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        flat, site = _flat(states), noise.clamp(max=_size(states) - 1)
        old = flat.gather(1, site)
        new = -old if self.spins else (old == 0).to(old.dtype)
        return Move(flat.scatter(1, site, new.where(site == noise, old)).view_as(states))

    def check(self, states: Tensor, examples: Tensor) -> None:
        values = states.double()
        if self.spins:
            _refuse(states, values.abs() != 1, "spins must be -1 or 1")
        else:
            _refuse(states, values != values.bool(), "bits must be 0 or 1 (or pass spins=True)")


@dataclass(frozen=True)
class Relabel(ReadyMade):
    """Give one entry a uniform label from `range(categories)`, which may be the one it has."""

    categories: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "categories", whole_number("categories", self.categories, 1))

    def draw(self, states: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        shape = len(states), 1
        site = _integers(0, _size(states), shape, generator)
        return site, _integers(0, self.categories, shape, generator)

    def move(self, states: Tensor, noise: tuple[Tensor, Tensor], memory: Memory) -> Move:
        site, label = noise
        return Move(_flat(states).scatter(1, site, label.to(states.dtype)).view_as(states))

    def check(self, states: Tensor, examples: Tensor) -> None:
        values, last = states.double(), self.categories - 1
        wrong = values != values.round().clamp(0, last)
        _refuse(states, wrong, f"labels must be whole numbers from 0 to {last}")
        if int(torch.tensor(last, device="cpu").to(states.dtype)) != last:
            raise InputError(f"{states.dtype} cannot hold {self.categories} labels")


def random_permutations(size: int) -> Initial:
    """An `initial` that draws orders of `range(size)`."""
    size = whole_number("size", size, 1)
    return lambda chains, generator: _integers(0, 2**62, (chains, size), generator).argsort(1)


def random_categories(size: int, categories: int) -> Initial:
    """An `initial` that draws `size` labels from `range(categories)`."""
    size, categories = whole_number("size", size, 1), whole_number("categories", categories, 1)
    return lambda chains, generator: _integers(0, categories, (chains, size), generator)


def random_bits(size: int, dtype: torch.dtype = torch.int64) -> Initial:
    """An `initial` that draws 0 or 1."""
    labels = random_categories(size, 2)
    return lambda chains, generator: labels(chains, generator).to(dtype)


def random_spins(size: int, dtype: torch.dtype = torch.int64) -> Initial:
    """An `initial` that draws -1 or 1."""
    bits = random_bits(size, dtype)
    return lambda chains, generator: 2 * bits(chains, generator) - 1


def _integers(low: int, high: int, shape: tuple[int, ...], generator: Generator) -> Tensor:
    return torch.randint(low, high, shape, generator=generator, device=generator.device)


def _flat(states: Tensor) -> Tensor:
    return states.reshape(len(states), -1)


def _size(states: Tensor) -> int:
    return states.shape[1:].numel()


def _refuse(states: Tensor, wrong: Tensor, expected: str) -> None:
    if wrong.any():
        raise InputError(f"{expected}, but a state holds {states[wrong][0].item()}")
