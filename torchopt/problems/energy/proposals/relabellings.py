"""Moves that give one entry another value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.kernels.lanes import Array
from torchopt.problems.energy.moves.options import NULL_ODDS, RELABEL, Option, entries_of
from torchopt.problems.energy.proposals.base import ReadyMade
from torchopt.runtime.arrays import as_numbers
from torchopt.runtime.errors import InputError, whole_number


@dataclass(frozen=True)
class Flip(ReadyMade):
    """Flip one of the n bits, or none. In exact sampling these n + 1 moves are equally likely.

    Args:
        spins: Whether the entries are -1 and 1, and not 0 and 1.
    """

    spins: bool = False

    def options(self, sites: Array, exact: bool) -> list[Option]:
        entries, odds = (
            entries_of(sites, -int(self.spins), 2),
            1 / sites.size if exact else NULL_ODDS,
        )
        return [Option("flip", RELABEL, entries, width=1 + self.spins, parameter=odds)]

    def check_values(self, states: Tensor) -> None:
        values = states.double()
        if self.spins:
            _refuse(states, values.abs() != 1, "spins must be -1 or 1")
        else:
            _refuse(states, values != values.bool(), "bits must be 0 or 1 (or pass spins=True)")


@dataclass(frozen=True)
class Relabel(ReadyMade):
    """Give one entry a uniform label. In exact sampling that may be the label which it has.

    Args:
        categories: The number of labels, or one such number for each entry.
    """

    categories: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "categories", label_counts(self.categories))

    def options(self, sites: Array, exact: bool) -> list[Option]:
        entries = entries_of(sites.ravel(), 0, each_count(self.categories, sites.size))
        return [Option("relabel", RELABEL, entries, parameter=1.0 if exact else NULL_ODDS)]

    def check_values(self, states: Tensor) -> None:
        rows = states.reshape(len(states), -1)
        counts = torch.tensor(each_count(self.categories, rows.shape[1]), device=states.device)
        values, most = rows.double(), int(counts.max())
        wrong = (values != values.round()) | (values < 0) | (values >= counts)
        is_one = isinstance(self.categories, int)
        last = most - 1 if is_one else "one less than the entry's number of labels"
        _refuse(rows, wrong, f"labels must be whole numbers from 0 to {last}")
        if int(torch.tensor(most - 1, device="cpu").to(states.dtype)) != most - 1:
            raise InputError(f"{states.dtype} cannot hold {most} labels")


def label_counts(categories: Any) -> int | tuple[int, ...]:
    """Check one number of labels, or one for each entry."""
    if not np.ndim(categories):
        return whole_number("categories", categories, 1, 2**31 - 1)
    counts = as_numbers("categories", categories).ravel().tolist()
    return tuple(whole_number("categories", count, 1, 2**31 - 1) for count in counts)


def each_count(counts: int | tuple[int, ...], size: int) -> Array:
    """Return the number of labels of each of `size` entries."""
    if not isinstance(counts, int) and len(counts) != size:
        raise InputError(f"{len(counts)} numbers of labels, but {size} entries")
    return np.full(size, counts)


def _refuse(states: Tensor, wrong: Tensor, expected: str) -> None:
    if wrong.any():
        raise InputError(f"{expected}, but a state holds {states[wrong][0].item()}")
