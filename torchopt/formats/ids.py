"""Check the numbers by which files refer to cities, vertices and locations."""

from collections.abc import Callable

import numpy as np

from torchopt.runtime.errors import InputError

Blame = Callable[[str, int], InputError]  # (cause, position of the bad id) -> error with its line


def as_indices(ids: np.ndarray, what: str, blame: Blame, size: int, first: int = 1) -> np.ndarray:
    """Check that `ids` lie in `range(first, first + size)`, and return them counted from 0."""
    invalid = (ids < first) | (ids >= first + size) | (ids != np.floor(ids))
    if invalid.any():
        bad = int(invalid.argmax())
        cause = f"expected a {what} from {first} to {first + size - 1}, found {ids.flat[bad]:.15g}"
        raise blame(cause, bad)
    return ids.astype(np.int64) - first


def as_permutation(ids: np.ndarray, what: str, blame: Blame) -> np.ndarray:
    """Check that each id comes once, counting from 0 or from 1, and count them from 0."""
    indices = as_indices(ids, what, blame, len(ids), first_id(ids))
    if repeat := first_repeat(indices):
        raise blame(f"{what} {ids[repeat[1]]:.0f} comes twice", repeat[1])
    return indices


def first_id(ids: np.ndarray) -> int:
    return 0 if (ids == 0).any() else 1


def first_repeat(ids: np.ndarray) -> tuple[int, int] | None:
    """Return the two positions of the first id that comes a second time, if any does."""
    ordered = np.sort(ids)
    if (ordered[1:] != ordered[:-1]).all():
        return None
    order = np.argsort(ids, kind="stable")
    later = int(order[1:][ordered[1:] == ordered[:-1]].min())
    return int((ids == ids[later]).argmax()), later
