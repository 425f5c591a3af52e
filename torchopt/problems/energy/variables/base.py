"""What every kind of variable has: a shape, bounds, fixed entries, a start and moves."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.kernels.lanes import Array
from torchopt.problems.energy.moves.options import Option, lines_along, within_lines
from torchopt.runtime.arrays import as_numbers, refuse_entries
from torchopt.runtime.errors import InputError, whole_number

MOST_ENTRIES = 2**27  # the tables of moves count their rows in 32 bits
MOST_WHOLE = 2**53  # moves carry values as float64
CLOSE_COUNTS = 8, 64  # of the values that a short and a longer move can reach

Fixed = Mapping[Any, Any] | None


class Variable(ABC):
    """An array of unknowns of one kind.

    Attributes:
        shape: The shape of one value of the variable.
        dtype: The type of the tensors that a function receives for it.
        low: The least value of each entry, as an array of that shape.
        high: The greatest value of each entry. It equals `low` where the entry is fixed.
    """

    dtype = torch.int64

    def __init__(self, shape: tuple[int, ...], low: Any, high: Any, fixed: Fixed) -> None:
        self.shape = shape
        self.low, self.high = (np.array(np.broadcast_to(end, shape), float) for end in (low, high))
        given = _fixed_values(fixed, shape)
        is_fixed = ~np.isnan(given)
        self._check_entries("fixed", np.where(is_fixed, given, self.low)[None])
        self.low[is_fixed] = self.high[is_fixed] = given[is_fixed]

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether the entries are whole numbers."""
        return not self.dtype.is_floating_point

    @property
    def is_free(self) -> Array:
        """Which entries can change."""
        return np.asarray(self.low < self.high)

    @abstractmethod
    def random(self, chains: int, generator: Generator) -> Tensor:
        """Draw uniform values `[chains, *shape]` on the generator's device."""

    def start(self, chains: int, generator: Generator) -> Tensor:
        """Draw the values from which a search starts. They are uniform by default."""
        return self.random(chains, generator)

    @abstractmethod
    def options(self, sites: Array, exact: bool) -> Iterator[Option]:
        """Yield the types of move, given each entry's site. `exact` asks for symmetric ones."""

    @abstractmethod
    def log_count(self) -> float:
        """Return the log of the number of values, or of their volume."""

    def extremes(self) -> Array:
        """Return two values that are far from random, as `[2, *shape]`."""
        return np.stack([self.low, self.high])

    def check(self, name: str, values: Array) -> None:
        """Refuse values `[count, *shape]` that the variable cannot hold."""
        self._check_entries(name, values)

    def contents(self) -> tuple[Any, ...]:
        """Return the arrays and plain values that say which values the variable can hold."""
        return type(self).__name__, self.shape, self.low.ravel(), self.high.ravel()

    def _check_entries(self, name: str, values: Array) -> None:
        for row, *index in np.argwhere(self._is_wrong(values))[:1].tolist():
            low, high, value = self.low[*index], self.high[*index], values[row, *index]
            expected = f"its fixed value {low:.15g}" if low == high else self._expected(low, high)
            raise InputError(f"{name}{index or ''} is {value:.15g}; expected {expected}")

    def _is_wrong(self, value: Array) -> Array:
        is_inside = (self.low <= value) & (value <= self.high)
        return ~is_inside | (self.is_whole & (value != value.round()))

    def _expected(self, low: float, high: float) -> str:
        return f"a {'whole ' * self.is_whole}number from {low:.15g} to {high:.15g}"

    def _pair_options(self, name: str, action: int, sites: Array, share: float) -> Iterator[Option]:
        """Yield moves of two entries. In an array, they lie on one line along some dimension.

        Sums over rows and columns are what arrays are usually constrained by, and such a move can
        keep them.
        """
        long_dims = [dim for dim, length in enumerate(self.shape) if length > 1]
        dims: list[int | None] = [*long_dims] if len(long_dims) > 1 else [None]
        for dim in dims:
            pairs = within_lines(lines_along(sites, dim), lines_along(self.is_free, dim))
            along = "" if dim is None else f" along dimension {dim}"
            yield Option(name + along, action, **pairs, parameter=1.0, share=share / len(dims))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of shape {list(self.shape)}>"


def as_shape(shape: Any) -> tuple[int, ...]:
    """Check a length or a sequence of lengths, and return it as a tuple."""
    lengths = shape if isinstance(shape, tuple | list) else np.atleast_1d(shape).tolist()
    checked = tuple(whole_number("each length in shape", length, 1) for length in lengths)
    if math.prod(checked) > MOST_ENTRIES:
        raise InputError(
            f"a variable can have {MOST_ENTRIES:,} entries, not {math.prod(checked):,}"
        )
    return checked


def for_each_entry(name: str, given: Any, shape: tuple[int, ...], is_whole: bool) -> Array:
    """Check one finite number, or an array of them that broadcasts to `shape`, and broadcast it."""
    numbers = np.atleast_1d(as_numbers(name, given))
    refuse_entries(name, numbers, ~np.isfinite(numbers), "a finite number")
    if is_whole:
        is_wrong = (numbers != numbers.round()) | (np.abs(numbers) > MOST_WHOLE)
        refuse_entries(name, numbers, is_wrong, "a whole number of at most 2**53")
    try:
        return np.broadcast_to(numbers, shape or 1).reshape(shape)
    except ValueError:
        raise InputError(
            f"{name} must be one number, or an array that broadcasts to {list(shape)}; "
            f"it has the shape {list(numbers.shape)}"
        ) from None


def as_coordinates(near: Any, count: int) -> Array | None:
    """Check that `near` has coordinates for each of `count` values, and return `[count, dims]`."""
    if near is None:
        return None
    coordinates = as_numbers("near", near)
    if coordinates.ndim not in (1, 2) or len(coordinates) != count or not coordinates.size:
        raise InputError(
            f"near must have a row of coordinates for each of the {count} values; "
            f"it has the shape {list(coordinates.shape)}"
        )
    refuse_entries("near", coordinates, ~np.isfinite(coordinates), "a finite coordinate")
    return coordinates.reshape(count, -1)


def uniform_integers(counts: Array, chains: int, generator: Generator) -> Tensor:
    """Draw whole numbers below `counts`, as `[chains, *counts.shape]`."""
    on = generator.device
    bits = torch.randint(2**62, (chains, *counts.shape), generator=generator, device=on)
    return bits % torch.tensor(counts, dtype=torch.int64, device=on)


def _fixed_values(fixed: Fixed, shape: tuple[int, ...]) -> Array:
    """Return an array of the fixed entries' values, with NaN for the others."""
    if not isinstance(fixed, Mapping | None):
        raise InputError("fixed must be a dict from entries to their values, such as {(0, 3): 7}")
    values = np.full(shape, np.nan)
    for index, value in (fixed or {}).items():
        parts = index if isinstance(index, tuple) else (index,)
        place = tuple(part.tolist() if isinstance(part, Tensor) else part for part in parts)
        number = as_numbers(f"fixed[{index!r}]", value)
        try:
            earlier, values[place] = values[place].copy(), number
        except (IndexError, ValueError) as error:
            raise InputError(
                f"fixed[{index!r}] does not fit the shape {list(shape)}: {error}"
            ) from None
        if np.isnan(number).any():
            raise InputError(f"fixed[{index!r}] is NaN; leave a free entry out")
        if ((earlier != values[place]) & ~np.isnan(earlier)).any():
            raise InputError(f"fixed[{index!r}] gives an entry a second, different value")
    return values
