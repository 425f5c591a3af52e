"""Variables that hold given values in any order."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy.special import gammaln
from torch import Generator, Tensor

from torchopt.kernels.lanes import Array
from torchopt.problems.energy.moves.options import (
    BOUNDED_SWAP,
    CLOSE_VALUE,
    IN_LINE,
    INSERT,
    NEARBY,
    REVERSE,
    SWAP,
    Option,
    closest_values,
    entries_of,
    lines_along,
    within_lines,
    within_runs,
)
from torchopt.problems.energy.variables.base import (
    CLOSE_COUNTS,
    Fixed,
    Variable,
    as_coordinates,
    as_shape,
)
from torchopt.runtime.arrays import as_numbers, refuse_entries
from torchopt.runtime.errors import InputError, whole_number

NEARBY_PLACES = 6  # the farthest that a short move takes a value
LONGEST_BLOCK = 3  # of the values that are inserted together, as in Or-opt
SEGMENT_SHARE = 0.5  # at first, for a reversal or a block, against 1 for a swap or an insertion


class Arrangement(Variable):
    """The given values in any order. It keeps counts without a constraint.

    `Arrangement([1] * 10 + [0] * 90)` chooses 10 of 100, and `Arrangement([0, 1, 2] * 20)` makes
    three equal groups. A move swaps two entries, inserts one or a few elsewhere, or reverses a
    stretch. Only a swap passes over a fixed entry.

    Args:
        values: An array of any shape, whose entries may repeat.
        dim: If given, values move only along this dimension: with `dim=0`, each column of a matrix
            keeps its own. By default they move anywhere.
        fixed: Entries that keep a value, as a dict from their indices to those values.
        near: A row of coordinates for each value from 0 to the greatest. Moves then also bring
            close values together, or exchange them.

    Example:
        >>> costs = torch.tensor([4, 1, 3, 2])
        >>> two = to.Energy(lambda x: (x * costs).sum(1), to.variables.Arrangement([1, 1, 0, 0]))
        >>> to.anneal(two, steps=100, seed=0, engine="tensor").solution
        tensor([0, 1, 0, 1])
    """

    def __init__(
        self, values: Any, *, dim: int | None = None, fixed: Fixed = None, near: Any = None
    ) -> None:
        numbers = as_numbers("values", values)
        if not numbers.ndim or not numbers.size:
            raise InputError(f"values must be an array of the values to arrange, not {values!r}")
        refuse_entries("values", numbers, ~(np.abs(numbers) <= 2**53), "a number of at most 2**53")
        is_real_tensor = isinstance(values, Tensor) and values.is_floating_point()
        self.dtype = values.dtype if is_real_tensor else torch.from_numpy(numbers).dtype
        self.dim = (
            None if dim is None else whole_number("dim", dim, -numbers.ndim, numbers.ndim - 1)
        )
        low, high = numbers.min(self.dim, keepdims=True), numbers.max(self.dim, keepdims=True)
        super().__init__(as_shape(numbers.shape), low, high, fixed)
        self.values = self._with_fixed_entries(numbers)
        if near is not None and not (self.is_whole and numbers.min() >= 0):
            raise InputError("near needs values that are whole numbers from 0, to index its rows")
        self.near = as_coordinates(near, int(numbers.max()) + 1)

    def random(self, chains: int, generator: Generator) -> Tensor:
        on = generator.device
        places, is_free = self._lines(np.arange(self.size)), self._lines(self.is_free)
        free, line = (
            torch.tensor(part, device=on) for part in (places[is_free], is_free.nonzero()[0])
        )
        keys = torch.rand((chains, len(free)), generator=generator, dtype=torch.float64, device=on)
        values = torch.tensor(self.values.ravel(), dtype=self.dtype, device=on)
        states = values.repeat(chains, 1)
        states[:, free] = values[free[(2 * line + keys).argsort(1)]]
        return states.view(chains, *self.shape)

    def options(self, sites: Array, exact: bool) -> Iterator[Option]:
        lines, is_free = self._lines(sites), self._lines(self.is_free)
        yield Option("swap", SWAP, **within_lines(lines, is_free))
        if (np.diff(lines) != 1).any():  # the other moves shift adjacent sites
            return
        runs = within_runs(lines, is_free)
        yield from _segment_options("", runs, search=IN_LINE)
        if runs[:, 2].max(initial=0) > 4 * NEARBY_PLACES:
            yield Option("swap nearby", SWAP, runs, NEARBY, width=NEARBY_PLACES)
            yield from _segment_options(" nearby", runs, search=NEARBY, width=NEARBY_PLACES)
        if self.near is not None:
            yield from self._close_options(lines, runs, exact)

    def log_count(self) -> float:
        is_free = self._lines(self.is_free)
        pairs = np.stack([is_free.nonzero()[0], self._lines(self.values)[is_free]])
        repeats = np.unique(pairs, axis=1, return_counts=True)[1]
        return float(gammaln(is_free.sum(1) + 1).sum() - gammaln(repeats + 1).sum())

    def extremes(self) -> Array:
        places, is_free = self._lines(np.arange(self.size)), self._lines(self.is_free)
        free, states = places[is_free], np.stack([self.values.ravel()] * 2)
        for state, sign in zip(states, (1, -1), strict=True):
            state[free] = state[free][np.lexsort((sign * state[free], is_free.nonzero()[0]))]
        return states.reshape(2, *self.shape)

    def check(self, name: str, values: Array) -> None:
        super().check(name, values)
        given = np.sort(values.reshape(len(values), -1)[:, self._lines(np.arange(self.size))])
        wanted = np.sort(self._lines(self.values))
        for row, line in np.argwhere((given != wanted).any(2))[:1]:
            kept, counts = np.unique(wanted[line], return_counts=True)
            found = given[row, line].searchsorted(kept, "right") - given[row, line].searchsorted(
                kept
            )
            k, where = (found < counts).argmax(), f"line {line} of " * (len(wanted) > 1)
            raise InputError(
                f"{where}{name} must hold {counts[k]} of the value {kept[k]:.15g}, not {found[k]}"
            )

    def contents(self) -> tuple[Any, ...]:
        return *super().contents(), np.sort(self._lines(self.values))

    def _lines(self, array: Array) -> Array:
        """Return an array of the variable's size as `[lines, length]`."""
        return lines_along(array.reshape(self.shape), self.dim)

    def _with_fixed_entries(self, values: Array) -> Array:
        """Reorder each line of `values` so that the fixed entries have their values."""
        places, is_free = self._lines(np.arange(self.size)), self._lines(self.is_free)
        low, arranged = self.low.ravel(), values.ravel().copy()
        for line in (~is_free).any(1).nonzero()[0]:
            free, fixed = places[line][is_free[line]], places[line][~is_free[line]]
            stock, wanted = np.sort(arranged[places[line]]), np.sort(low[fixed])
            # The k-th copy of a wanted value takes the k-th copy in stock.
            taken = (
                stock.searchsorted(wanted) + np.arange(len(wanted)) - wanted.searchsorted(wanted)
            )
            for value in wanted[np.append(stock, np.nan)[taken.clip(max=len(stock))] != wanted][:1]:
                raise InputError(
                    f"fixed has {(wanted == value).sum()} of the value {value:.15g} in one line, "
                    f"which holds {(stock == value).sum()}"
                )
            arranged[free], arranged[fixed] = np.delete(stock, taken), low[fixed]
        return arranged.reshape(self.shape)

    def _close_options(self, lines: Array, runs: Array, exact: bool) -> Iterator[Option]:
        """Yield the moves that look up a close value, which must be one that is not repeated."""
        assert self.near is not None
        copies = np.zeros((len(lines), len(self.near)), np.int64)
        np.add.at(copies, (np.arange(len(lines))[:, None], self._lines(self.values)), 1)
        single, is_free = (copies == 1).all(0).nonzero()[0], self._lines(self.is_free)
        entries = entries_of(lines[is_free], lines[is_free.nonzero()[0], 0], lines.shape[1])
        for count in (count for count in CLOSE_COUNTS if 2 * count <= len(single)):
            close, among = closest_values(self.near, single, count), f" one of the {count} closest"
            lookup = {"search": CLOSE_VALUE, "close": close, "lines": lines}
            yield Option("swap with" + among, BOUNDED_SWAP, entries, **lookup)
            # These have no reverse among the close moves, so they cannot sample exactly.
            if count == CLOSE_COUNTS[0] and not exact:
                yield Option("swap beside" + among, BOUNDED_SWAP, entries, **lookup, parameter=1.0)
                yield from _segment_options(" beside" + among, runs, **lookup)


class Permutation(Arrangement):
    """The numbers of `range(n)` in any order, along the last dimension, whose length is n.

    A move swaps two entries, inserts one or a few elsewhere, or reverses a stretch. Only a swap
    passes over a fixed entry.

    Args:
        shape: The length n, or a shape whose last dimension is n.
        fixed: Entries that keep a value, as a dict from their indices to those values.
        near: A row of coordinates for each of the n values, such as those of cities or slots. Moves
            then also bring close values together, or exchange them.

    Example:
        >>> def gaps(order):
        ...     return order.diff().abs().sum(1)
        >>> problem = to.Energy(gaps, to.variables.Permutation(5, fixed={0: 4}))
        >>> to.anneal(problem, steps=100, seed=0, engine="tensor").solution
        tensor([4, 3, 2, 1, 0])
    """

    def __init__(self, shape: Any, *, fixed: Fixed = None, near: Any = None) -> None:
        if not (shape := as_shape(shape)):
            raise InputError("a permutation needs a length, but its shape is ()")
        super().__init__(
            np.broadcast_to(np.arange(shape[-1]), shape), dim=-1, fixed=fixed, near=near
        )


def _segment_options(how: str, runs: Array, **search: Any) -> Iterator[Option]:
    """Yield an insertion, a reversal and the insertion of a block.

    With `CLOSE_VALUE`, the parameters are those that leave the value next to the close one.
    """
    yield Option("insert" + how, INSERT, runs, **search, parameter=0.5)
    yield Option("reverse" + how, REVERSE, runs, **search, parameter=1.0, share=SEGMENT_SHARE)
    yield Option(
        "insert a block" + how, INSERT, runs, **search, block=LONGEST_BLOCK, share=SEGMENT_SHARE
    )
