"""Ready-made proposals and uniform starts for `Energy`.

Each proposal is symmetric and has a null move, so it samples exactly. An instance is also a plain
`propose(states, generator)`. States may have any shape: their entries are taken in flat order.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory, Move, Proposal, Trial
from torchopt.runtime.arrays import as_numbers, as_permutations, refuse_entries
from torchopt.runtime.errors import InputError, whole_number

__all__ = [
    "Flip",
    "Insert",
    "Mix",
    "Move",
    "Relabel",
    "Reversal",
    "Shuffle",
    "Swap",
    "random_arrangements",
    "random_bits",
    "random_categories",
    "random_permutations",
    "random_spins",
]

Initial = Callable[[int, Generator], Tensor]
LEAST_SHARE = 0.25  # of its first share, which a move in a `Mix` keeps however it fares
FADING = 0.99  # of what it has achieved, at each review


class ReadyMade(Proposal):
    def check(self, states: Tensor, examples: Tensor) -> None:
        """Refuse `states` that these moves cannot work on. `examples` are random starts."""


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
        pair = _integers(0, count, (2, len(states), 1), generator)
        if count > length:
            pair[1] = pair[0] + (pair[1] % length - pair[0] // stride % length) * stride
        return first + pair

    def check(self, states: Tensor, examples: Tensor) -> None:
        size, free, dims = _size(states), self.positions, states.ndim - 1
        if self.dim is not None and (free is not None or not -dims <= self.dim < dims):
            raise InputError(
                f"dim must be one of a state's {dims}, without positions, not {self.dim}"
            )
        if free and (free.step != 1 or free.start < 0 or free.stop > size):
            raise InputError(f"positions must be consecutive and within range({size}), not {free}")
        if (_flat(examples).sort().values == torch.arange(size, device=examples.device)).all():
            as_permutations(_flat(states), size, "item")

    def _between(self, states: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """All positions, and which of them lie on the line from one of the pair to the other."""
        first, last = noise.aminmax(dim=0)
        places, stride = (
            torch.arange(_size(states), device=states.device),
            self.lines(states.shape[1:])[3],
        )
        inside = (places >= first) & (places <= last)
        return places, inside if stride == 1 else inside & ((places - first) % stride == 0)


class Reversal(Rearrangement):
    """Reverse the part between two uniform positions."""

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        places, inside = self._between(states, noise)
        sources = torch.where(inside, noise.sum(0) - places, places)
        return Move(_flat(states).gather(1, sources).view_as(states))


class Insert(Rearrangement):
    """Move the entry at one uniform position to another; those between close up."""

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        (origin, goal), (places, inside) = noise, self._between(states, noise)
        towards = (goal - origin).sign() * self.lines(states.shape[1:])[3]
        sources = (places + inside * towards).scatter(1, goal, origin)
        return Move(_flat(states).gather(1, sources).view_as(states))


class Swap(Rearrangement):
    """Exchange the entries at two uniform positions."""

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        flat, pair = _flat(states), noise[..., 0].T
        return Move(flat.scatter(1, pair, flat.gather(1, pair.flip(1))).view_as(states))


class Shuffle(Rearrangement):
    """Propose a uniformly random order, whatever the state: a baseline, and a poor search."""

    def draw(self, states: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """The positions of one line, and the same in a random order."""
        first, count, length, stride = self.lines(states.shape[1:])
        entry = _integers(0, count, (len(states), 1), generator)
        start = first + entry - entry // stride % length * stride
        order = random_permutations(length)(len(states), generator)
        return start + stride * torch.arange(length, device=states.device), start + stride * order

    def move(self, states: Tensor, noise: tuple[Tensor, Tensor], memory: Memory) -> Move:
        flat = _flat(states)
        return Move(flat.scatter(1, noise[0], flat.gather(1, noise[1])).view_as(states))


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
    """Give one entry a uniform label from `range(categories)`, which may be the one it has.

    `categories` is one number, or one for each entry.
    """

    categories: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "categories", _label_counts(self.categories))

    def count(self, states: Tensor) -> float:
        return _size(states) * max(float(np.mean(self.categories)) - 1, 1)

    def new_memory(self, states: Tensor) -> Memory:
        is_one = isinstance(self.categories, int)
        return {} if is_one else {"labels": torch.tensor(self.categories, device=states.device)}

    def draw(self, states: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        shape, high = (
            (len(states), 1),
            self.categories if isinstance(self.categories, int) else 2**62,
        )
        return _integers(0, _size(states), shape, generator), _integers(0, high, shape, generator)

    def move(self, states: Tensor, noise: tuple[Tensor, Tensor], memory: Memory) -> Move:
        site, label = noise
        label = label % memory["labels"][site] if "labels" in memory else label
        return Move(_flat(states).scatter(1, site, label.to(states.dtype)).view_as(states))

    def check(self, states: Tensor, examples: Tensor) -> None:
        counts, values = torch.tensor(self.categories, device=states.device), _flat(states).double()
        if counts.ndim and len(counts) != _size(states):
            raise InputError(f"{len(counts)} numbers of labels, but {_size(states)} entries")
        most = int(counts.max())
        wrong = (values != values.round()) | (values < 0) | (values >= counts)
        last = "one less than the entry's number of labels" if counts.ndim else most - 1
        _refuse(_flat(states), wrong, f"labels must be whole numbers from 0 to {last}")
        if int(torch.tensor(most - 1, device="cpu").to(states.dtype)) != most - 1:
            raise InputError(f"{states.dtype} cannot hold {most} labels")


class Mix(ReadyMade):
    """Each step takes one of several proposals, more often those whose moves are being accepted.

    `weights` give their first shares, which are otherwise equal. Exact sampling keeps to those.
    """

    def __init__(self, *proposals: Any, weights: Sequence[float] | None = None) -> None:
        is_listed = len(proposals) == 1 and isinstance(proposals[0], list | tuple)
        self.proposals = tuple(proposals[0] if is_listed else proposals)
        if not self.proposals or not all(
            isinstance(part, ReadyMade) and not isinstance(part, Mix) for part in self.proposals
        ):
            raise InputError("Mix takes ready-made proposals, as in Mix(Swap(), Insert())")
        shares = as_numbers("weights", [1] * len(self.proposals) if weights is None else weights)
        if shares.shape != (len(self.proposals),):
            raise InputError(
                f"Mix needs one weight for each of its {len(self.proposals)} proposals"
            )
        refuse_entries("weights", shares, ~(np.isfinite(shares) & (shares > 0)), "more than 0")
        self.shares = tuple((shares / shares.sum()).tolist())

    def count(self, states: Tensor) -> float:
        return max(part.count(states) for part in self.proposals)

    def new_memory(self, states: Tensor) -> Memory:
        memory = {
            f"{number} {name}": value
            for number, part in enumerate(self.proposals)
            for name, value in part.new_memory(states).items()
        }
        first = torch.tensor(self.shares, dtype=torch.float64, device=states.device)
        tallies = {name: torch.ones_like(first) for name in ("gains", "tries")}
        energies = first.new_zeros(len(states))
        return memory | tallies | {"first": first, "shares": first.clone(), "energies": energies}

    def draw(self, states: Tensor, generator: Generator) -> tuple[Tensor, list[Any]]:
        uniform = torch.rand(len(states), generator=generator, device=generator.device)
        return uniform, [part.draw(states, generator) for part in self.proposals]

    def move(self, states: Tensor, noise: tuple[Tensor, list[Any]], memory: Memory) -> Move:
        chosen, moved = self._chosen(noise, memory).view(-1, *[1] * (states.ndim - 1)), states
        for number, (part, drawn) in enumerate(zip(self.proposals, noise[1], strict=True)):
            own = {"labels": memory[key]} if (key := f"{number} labels") in memory else {}
            moved = part.move(states, drawn, own).states.where(chosen == number, moved)
        return Move(moved)

    def learn(self, memory: Memory, trial: Trial) -> None:
        chosen, earlier = self._chosen(trial.noise, memory), memory["energies"]
        gains = (trial.accepted & (trial.energies != earlier)).double()
        memory["gains"].index_add_(0, chosen, gains)
        memory["tries"].index_add_(0, chosen, torch.ones_like(gains))
        earlier.copy_(trial.energies.where(trial.accepted, earlier))

    def review(self, memory: Memory, states: Tensor, energies: Tensor, source: Generator) -> None:
        earned = (
            memory["first"]
            * (memory["gains"].mul_(FADING) + 1)
            / (memory["tries"].mul_(FADING) + 1)
        )
        memory["shares"].copy_((earned / earned.sum()).lerp(memory["first"], LEAST_SHARE))

    def check(self, states: Tensor, examples: Tensor) -> None:
        relabels = [part for part in self.proposals if not isinstance(part, Rearrangement)]
        for part in self.proposals:
            # Beside a relabelling, states that start as permutations do not stay so.
            part.check(states, examples * 0 - 1 if relabels else examples)
        if len(relabels) < len(self.proposals) and any(
            len(set(np.ravel(getattr(part, "categories", 2)))) > 1 for part in relabels
        ):
            raise InputError("entries with different numbers of labels cannot change places")

    def _chosen(self, noise: Any, memory: Memory) -> Tensor:
        return (noise[0][:, None] >= memory["shares"].cumsum(0)[:-1]).sum(1)

    def __repr__(self) -> str:
        return f"Mix({', '.join(map(repr, self.proposals))})"


def random_permutations(size: int) -> Initial:
    """An `initial` that draws orders of `range(size)`."""
    size = whole_number("size", size, 1)
    return lambda chains, generator: _integers(0, 2**62, (chains, size), generator).argsort(1)


def random_arrangements(state: Any, dim: int | None = None) -> Initial:
    """An `initial` that shuffles the entries of `state`, or those of each line along `dim`."""
    entries = (
        state.detach().cpu()
        if isinstance(state, Tensor)
        else torch.from_numpy(as_numbers("state", state))
    )
    lines = entries.flatten() if dim is None else entries
    along = 1 + (dim or 0) % lines.ndim

    def initial(chains: int, generator: Generator) -> Tensor:
        order = _integers(0, 2**62, (chains, *lines.shape), generator).argsort(along)
        return lines.to(order.device).expand_as(order).gather(along, order).view(-1, *entries.shape)

    return initial


def random_categories(size: Any, categories: Any) -> Initial:
    """An `initial` that draws `size` labels from `range(categories)`. `size` may be a shape.

    `categories` is one number, or one for each entry.
    """
    shape = tuple(whole_number("size", length, 1) for length in np.atleast_1d(size).tolist())
    counts = _label_counts(categories)
    if isinstance(counts, int):
        return lambda chains, generator: _integers(0, counts, (chains, *shape), generator)
    if len(counts) != math.prod(shape):
        raise InputError(f"{len(counts)} numbers of labels, but {math.prod(shape)} entries")

    def initial(chains: int, generator: Generator) -> Tensor:
        high = torch.tensor(counts, device=generator.device).view(shape)
        return _integers(0, 2**62, (chains, *shape), generator) % high

    return initial


def random_bits(size: Any, dtype: torch.dtype = torch.int64) -> Initial:
    """An `initial` that draws 0 or 1."""
    labels = random_categories(size, 2)
    return lambda chains, generator: labels(chains, generator).to(dtype)


def random_spins(size: Any, dtype: torch.dtype = torch.int64) -> Initial:
    """An `initial` that draws -1 or 1."""
    bits = random_bits(size, dtype)
    return lambda chains, generator: 2 * bits(chains, generator) - 1


def _label_counts(categories: Any) -> int | tuple[int, ...]:
    if not np.ndim(categories):
        return whole_number("categories", categories, 1)
    counts = as_numbers("categories", categories).ravel().tolist()
    return tuple(whole_number("categories", count, 1) for count in counts)


def _integers(low: int, high: int, shape: tuple[int, ...], generator: Generator) -> Tensor:
    return torch.randint(low, high, shape, generator=generator, device=generator.device)


def _flat(states: Tensor) -> Tensor:
    return states.reshape(len(states), -1)


def _size(states: Tensor) -> int:
    return states.shape[1:].numel()


def _refuse(states: Tensor, wrong: Tensor, expected: str) -> None:
    if wrong.any():
        raise InputError(f"{expected}, but a state holds {states[wrong][0].item()}")
