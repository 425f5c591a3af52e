"""Moves that keep the count of each value."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from torchopt.kernels.lanes import Array
from torchopt.problems.energy.moves.options import (
    IN_LINE,
    INSERT,
    REVERSE,
    SHUFFLE,
    SWAP,
    Option,
    entries_of,
    lines_along,
    within_lines,
)
from torchopt.problems.energy.proposals.base import ReadyMade
from torchopt.runtime.errors import InputError


@dataclass(frozen=True)
class Rearrangement(ReadyMade):
    """Move entries among themselves, so that each value keeps its count."""

    positions: Any = None
    dim: int | None = None
    action: ClassVar[int]

    def __post_init__(self) -> None:
        if not isinstance(self.positions, range | None):
            object.__setattr__(self, "positions", _as_positions(self.positions))

    def options(self, sites: Array, exact: bool) -> list[Option]:
        name, lines = type(self).__name__.lower(), self._lines(sites)
        if self.action in (SWAP, SHUFFLE):
            return [Option(name, self.action, **within_lines(lines))]
        is_scattered = (np.diff(lines) != 1).any()
        places = np.arange(lines.size).reshape(lines.shape) if is_scattered else lines
        entries = entries_of(places, places[:, :1], lines.shape[1])
        scattered = lines.ravel()[: lines.size * is_scattered]
        return [Option(name, self.action, entries, IN_LINE, scattered=scattered)]

    def _lines(self, sites: Array) -> Array:
        """Return `[lines, length]`: the sites among which values may move."""
        if self.dim is not None and (
            self.positions is not None or not -sites.ndim <= self.dim < sites.ndim
        ):
            raise InputError(
                f"dim must be one of a state's {sites.ndim}, without positions, not {self.dim}"
            )
        if self.positions is None:
            return lines_along(sites, self.dim)
        chosen = np.unique(np.array(self.positions or [0]))
        if chosen[0] < 0 or chosen[-1] >= sites.size:
            raise InputError(f"positions must be within range({sites.size}), not {self.positions}")
        return chosen[None]


def _as_positions(given: Any) -> tuple[int, ...]:
    """Check whole numbers or a mask, and return the positions."""
    array = np.asarray(
        given.cpu()
        if isinstance(given, Tensor)
        else sorted(given)
        if isinstance(given, set)
        else given
    )
    if array.dtype == bool:
        return tuple(np.flatnonzero(array).tolist())
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(
            f"positions must be a range, a list of whole numbers or a mask, not {given!r}"
        )
    return tuple(array.tolist())


class Swap(Rearrangement):
    """Exchange the entries at two uniform positions.

    Args:
        positions: The flat positions that may move, as a range, a list or a mask. By default, all.
        dim: Or else move entries only along this dimension of a state. With `dim=0`, each column
            of a matrix keeps its values.
    """

    action = SWAP


class Insert(Rearrangement):
    """Move the entry at one uniform position to another. The entries between them close up.

    Args:
        positions: The positions that may move, as for `Swap`.
        dim: Or else the dimension along which entries move.
    """

    action = INSERT


class Reversal(Rearrangement):
    """Reverse the entries between two uniform positions.

    Args:
        positions: The positions that may move, as for `Swap`.
        dim: Or else the dimension along which entries move.
    """

    action = REVERSE


class Shuffle(Rearrangement):
    """Propose a uniformly random order, whatever the state. It is a baseline, and a poor search.

    Args:
        positions: The positions that may move, as for `Swap`.
        dim: Or else the dimension along which entries move. One line is shuffled at a time.
    """

    action = SHUFFLE
