"""Users' tensors, arrays and lists as NumPy arrays of numbers."""

from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchopt.runtime.errors import InputError


def as_numbers(name: str, given: Any) -> NDArray[Any]:
    """A private, contiguous copy: int64 if `given` holds integers, float64 otherwise."""
    if isinstance(given, str | PathLike):
        raise InputError(f"{name} must be an array, not {given!r}; to load a file, use .read(path)")
    if isinstance(given, torch.Tensor):
        given = given.detach().cpu().to_dense()
        given = (given.double() if given.is_floating_point() else given).numpy()
    try:
        array = np.asarray(given)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"it holds {array.dtype.name}")
        return array.astype(np.int64 if array.dtype.kind in "biu" else np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}") from None


def refuse_entries(name: str, array: NDArray[Any], bad: NDArray[np.bool_], expected: str) -> None:
    """Name the first entry at which `bad` is set."""
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        value = "NaN" if np.isnan(array[index]) else array[index]
        raise InputError(f"{name}[{', '.join(map(str, index))}] is {value}; expected {expected}")


def as_permutations(given: Any, size: int, item: str) -> torch.Tensor:
    """One or more orderings of `range(size)`, as int64 `[count, size]`."""
    rows = np.atleast_2d(as_numbers("a solution", given))
    expected = f"a solution must be a permutation of 0 to {size - 1}, with each {item} once"
    if rows.ndim != 2 or rows.shape[1] != size or not len(rows):
        raise InputError(f"{expected}; this has the shape {list(np.shape(given))}")
    wrong = (np.sort(rows, axis=1) != np.arange(size)).any(axis=1)
    if wrong.any():
        absent = np.setdiff1d(np.arange(size), rows[wrong.argmax()])[0]
        raise InputError(f"{expected}; {item} {absent} is missing")
    return torch.from_numpy(rows.astype(np.int64))
