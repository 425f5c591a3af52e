"""The one rule by which users name the items of a problem, such as cities or locations.

A tensor always holds positions. Anything else that names an item is its label. A whole number
stands for a position only where it cannot be a label. Labels also match by their text, since a
file gives "1" where a program gives 1.
"""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchopt.runtime.arrays import as_permutations
from torchopt.runtime.errors import InputError, whole_number

Names = Sequence[Hashable] | None
WHOLE = re.compile(r"-?(0|[1-9]\d*)")


def position(name: str, item: Any, labels: Names, size: int) -> int:
    """Return the position of one item among `size`. `name` is the argument, for an error."""
    return Places(labels, size).of(name, item)


def positions(name: str, pairs: Any, labels: Names, size: int) -> NDArray[np.int64]:
    """Return the positions of pairs of items, as `[count, 2]`."""
    places = Places(None if isinstance(pairs, torch.Tensor) else labels, size)
    rows = _as_list(pairs)
    if not _is_list(rows) or not all(_is_list(row) and len(row) == 2 for row in rows):
        raise InputError(f"{name} must be a list of pairs")
    found = [places.of(name, item) for row in rows for item in row]
    return np.array(found, np.int64).reshape(-1, 2)


def as_orderings(given: Any, labels: Names, size: int, item: str) -> torch.Tensor:
    """Return one or more orderings of all `size` items by position, as int64 `[count, size]`."""
    entries = None if labels is None or isinstance(given, torch.Tensor) else _as_list(given)
    if not entries or not _is_list(entries):
        return as_permutations(given, size, item)
    places = Places(labels, size)
    is_one = places.find(entries[0]) is not None or not _is_list(_as_list(entries[0]))
    rows = [places.ordering(one, item) for one in ([given] if is_one else _rows_of(given))]
    return torch.cat(rows)


class Places:
    """Finds the positions of items from their labels."""

    def __init__(self, labels: Names, size: int) -> None:
        self.labels, self.size = [] if labels is None else list(labels), size
        self.by_text = {_text(label): k for k, label in reversed(list(enumerate(self.labels)))}
        self.by_label = {label: k for k, label in reversed(list(enumerate(self.labels)))}
        self.has_numbers = any(map(WHOLE.fullmatch, self.by_text))
        self.has_repeats = len(self.by_label) < len(self.labels)

    def find(self, item: Any) -> int | None:
        """Return the position of the label `item`, or None if it is no label."""
        if isinstance(item, torch.Tensor) or not isinstance(item, Hashable):
            return None
        return self.by_label.get(item, self.by_text.get(_text(item)))

    def of(self, name: str, item: Any) -> int:
        """Return the position of `item`. An error says that it was given as `name`."""
        if (found := self.find(item)) is not None:
            if self.has_repeats and self.labels.count(self.labels[found]) > 1:
                raise InputError(f"{name} names {item!r}, which labels more than one item")
            return found
        if isinstance(item, torch.Tensor) or not (self.has_numbers or isinstance(item, str)):
            return whole_number(name, item, 0, self.size - 1)
        known = ", ".join(map(repr, self.labels[:4])) + ", ..." * (len(self.labels) > 4)
        choices = f"one of the labels ({known})" if known else "a position, and there are no labels"
        raise InputError(f"{name} names {item!r}, which is not {choices}")

    def ordering(self, given: Any, item: str) -> torch.Tensor:
        """Return one ordering of all the items by position, as `[1, size]`."""
        if isinstance(given, torch.Tensor) or not _is_list(entries := _as_list(given)):
            return as_permutations(given, self.size, item)
        found = [self.find(entry) for entry in entries]
        by_label = len(found) == self.size and set(found) == set(range(self.size))
        by_position = sorted(map(_text, entries)) == sorted(map(str, range(self.size)))
        if by_label and by_position and isinstance(given, np.ndarray) and found != entries:
            raise InputError(
                f"this array could hold the labels or the positions of each {item}; give a list "
                "of labels, or a tensor of positions"
            )
        if by_label:
            return torch.from_numpy(np.array([found], np.int64))
        if by_position or not (self.has_numbers or any(k is not None for k in found)):
            return as_permutations(entries, self.size, item)
        if self.has_repeats:
            raise InputError(f"some labels repeat, so give a tensor of each {item}'s position")
        absent = sorted(set(range(self.size)).difference(found))
        fault = f"{self.labels[absent[0]]!r} is missing" if absent else f"this has {len(found):,}"
        raise InputError(f"a solution must name each {item} once, by its label; {fault}")


def _text(label: Any) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _as_list(given: Any) -> Any:
    """Turn an array, a tensor, a pandas object or a range into lists, and leave the rest."""
    given = given.to_numpy() if hasattr(given, "to_numpy") else given
    if isinstance(given, list | tuple | range | set | zip):
        return [entry.tolist() if isinstance(entry, np.ndarray) else entry for entry in given]
    return given.tolist() if hasattr(given, "tolist") else given


def _rows_of(given: Any) -> Any:
    return given.to_numpy() if hasattr(given, "to_numpy") else given


def _is_list(given: Any) -> bool:
    return isinstance(given, list | tuple) or (isinstance(given, torch.Tensor) and given.ndim > 0)
