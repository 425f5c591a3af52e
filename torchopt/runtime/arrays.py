"""Convert users' array arguments, whether lists or from NumPy, PyTorch, SciPy or pandas.

Numbers come out as a private copy, in int64 if they are integers and in float64 otherwise.
A pandas argument whose order matters goes through `as_square` or `aligned`, which use its labels.
"""

from collections.abc import Hashable, Sequence
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchopt.runtime.devices import CPU, require_memory
from torchopt.runtime.errors import InputError

Labels = list[Hashable] | None


def as_numbers(name: str, given: Any, absent: float | None = None) -> NDArray[Any]:
    """Convert an argument to a dense, contiguous array. `name` is what an error calls it.

    `absent` stands for the entries that a sparse array does not store or a mask hides. Without
    it, the first are 0 and the second are refused.
    """
    if isinstance(given, str | PathLike):
        raise InputError(f"{name} must be an array, not {given!r}; to load a file, use .read(path)")
    if is_sparse(given):
        entries = as_sparse(name, given)
        require_memory(24.0 * np.prod(entries.shape, dtype=float), CPU, name, "give fewer rows")
        array = np.full(entries.shape, absent or 0, np.result_type(entries.dtype, absent or 0))
        array[entries.coords] = entries.data
        return array
    if isinstance(given, torch.masked.MaskedTensor):
        is_hidden = ~given.get_mask().cpu().numpy()
        given = np.ma.array(as_numbers(name, given.get_data()), mask=is_hidden)
    if np.ma.is_masked(given):
        array = _dense_numbers(name, given.filled(0))
        if absent is None:
            place = ", ".join(map(str, np.argwhere(given.mask)[0]))
            raise InputError(f"{name}[{place}] is masked; expected a number")
        return np.where(given.mask, absent, array)
    return _dense_numbers(name, given)


def _dense_numbers(name: str, given: Any) -> NDArray[Any]:
    if isinstance(given, torch.Tensor):
        given = given.detach().cpu()  # first, since some devices have no float64
        given = (given.double() if given.is_floating_point() else given).resolve_conj().numpy()
    try:
        array = np.asarray(given)
        if array.dtype == object and _is_pandas(given):
            array = np.where(np.asarray(given.isna()), np.nan, array)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"it holds {array.dtype.name}")
        if array.dtype.kind == "f" or not _holds_integers(array):
            return array.astype(np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if array.dtype in (np.uint64, object):
        refuse_overflow(name, array)
    return array.astype(np.int64, order="C")


def as_doubles(name: str, given: Any, device: torch.device | None = None) -> torch.Tensor:
    """Convert to a float64 tensor, on `device` or else on its own. It may not be a copy."""
    is_plain = isinstance(given, torch.Tensor) and not hasattr(given, "get_mask")
    if not is_plain or is_sparse(given) or given.is_complex() or given.is_mps:
        given = torch.from_numpy(as_numbers(name, given))
    return given.detach().to(device, torch.float64)


def is_sparse(given: Any) -> bool:
    """Return whether `given` is a SciPy or PyTorch sparse array."""
    if isinstance(given, torch.Tensor):
        return given.layout != torch.strided
    return not _is_pandas(given) and hasattr(given, "tocoo")


def as_sparse(name: str, given: Any) -> Any:
    """Convert a sparse array or tensor to a `coo_array`. Repeats add up; stored zeros stay."""
    from scipy import sparse

    if isinstance(given, torch.Tensor):
        entries = given.detach().cpu().to_sparse_coo()
        if entries.dense_dim():
            raise InputError(f"{name} must be sparse in all of its dimensions, or in none")
        values, places = entries._values(), tuple(entries._indices().numpy())
    else:
        entries = given.tocoo()
        values, places = entries.data, entries.coords
    array = sparse.coo_array((as_numbers(name, values), places), tuple(given.shape), copy=True)
    if not getattr(given, "has_canonical_format", False):
        if array.dtype == np.int64 and np.abs(array.data, dtype=float).sum() >= 2**63:
            sums = array.astype(float)
            sums.sum_duplicates()
            if np.abs(sums.data).max() >= 2**63:
                raise _overflow(f"{name} has an entry of {np.abs(sums.data).max():.3g}")
        if array.ndim == 2 and array.shape[0] <= array.nnz:
            return array.tocsr().tocoo()  # this sorts ten times as fast
        array.sum_duplicates()
    return array


def labels_of(given: Any, axis: int = 0) -> Labels:
    """Return the labels of a pandas argument's rows or columns, unless they count from 0."""
    if not _is_pandas(given) or axis >= len(getattr(given, "axes", ())):
        return None
    labels = given.axes[axis].tolist()
    return None if labels == list(range(len(labels))) else labels


def aligned(name: str, given: Any, labels: Sequence[Hashable] | None, axis: int = 0) -> Any:
    """Reorder a pandas argument on `axis` to follow `labels`, and leave anything else as it is.

    `labels=None` stands for 0, 1, 2 and so on. Where only one side has names, the order is kept.
    """
    if not _is_pandas(given) or axis >= len(getattr(given, "axes", ())):
        return given
    axis %= given.ndim
    # By their text, since a file's header gives "1" where its first column gives 1.
    own = [str(label) for label in given.axes[axis]]
    counting = [str(k) for k in range(len(own))]
    wanted = counting if labels is None else [str(label) for label in labels]
    if own == wanted or (counting in (own, wanted) and set(own) != set(wanted)):
        return given
    places = {label: k for k, label in enumerate(own)}
    side = f"the {'columns' if axis else 'rows'} of {name}"
    if len(places) < len(own):
        twice = next(label for k, label in enumerate(own) if places[label] != k)
        raise InputError(f"{side} have the label {twice!r} twice, so they cannot be matched")
    remedy = "make the labels agree, or pass .to_numpy() to go by position"
    for label in wanted:
        if label not in places:
            raise InputError(f"{side} lack the label {label!r}; {remedy}")
    if unknown := places.keys() - set(wanted):
        raise InputError(f"{side} have the unknown label {min(unknown)!r}; {remedy}")
    return given.take([places[label] for label in wanted], axis=axis)


def square_labels(given: Any) -> Labels:
    """Return a square DataFrame's labels: those of its rows, or else of its columns."""
    labels = labels_of(given) or labels_of(given, 1)
    return None if labels and set(map(str, labels)) == set(map(str, range(len(labels)))) else labels


def as_square(
    name: str, given: Any, absent: float | None = None, labels: Sequence[Hashable] | None = None
) -> tuple[NDArray[Any], Labels]:
    """Convert a matrix whose rows and columns are the same things, and return any labels too.

    A DataFrame's columns are put in the order of its rows, or both in the order of `labels`.
    Labels that are 0 to n - 1 in any order are sorted. The caller checks the shape.
    """
    labels = square_labels(given) if labels is None else labels
    given = aligned(name, aligned(name, given, labels), labels, axis=1)
    return as_numbers(name, given, absent), None if labels is None else list(labels)


def refuse_overflow(name: str, array: NDArray[Any]) -> None:
    """Refuse integers whose absolute value does not fit in int64."""
    if array.dtype.kind != "f" and array.size:
        largest = max(int(array.max()), int(array.min()), key=abs)
        if abs(largest) >= 2**63:
            raise _overflow(f"{name} holds {largest}")


def _overflow(cause: str) -> InputError:
    return InputError(f"{cause}, too large to add up in 64-bit integers; give floats instead")


def _is_pandas(given: Any) -> bool:
    return hasattr(type(given), "isna")


def _holds_integers(array: NDArray[Any]) -> bool:
    return array.dtype != object or all(isinstance(entry, Integral) for entry in array.flat)


def refuse_entries(name: str, array: NDArray[Any], bad: NDArray[np.bool_], expected: str) -> None:
    """Raise an error that names the first entry at which `bad` is set, if there is one."""
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        value = "NaN" if np.isnan(array[index]) else array[index]
        raise InputError(f"{name}[{', '.join(map(str, index))}] is {value}; expected {expected}")


def as_permutations(given: Any, size: int, item: str) -> torch.Tensor:
    """Check one or more orderings of `range(size)`, and return int64 `[count, size]`."""
    rows = np.atleast_2d(as_numbers("a solution", given))
    expected = f"a solution must be a permutation of 0 to {size - 1}, with each {item} once"
    if rows.ndim != 2 or rows.shape[1] != size or not len(rows):
        raise InputError(f"{expected}; this has the shape {list(np.shape(given))}")
    wrong = (np.sort(rows, axis=1) != np.arange(size)).any(axis=1)
    if wrong.any():
        absent = np.setdiff1d(np.arange(size), rows[wrong.argmax()])[0]
        raise InputError(f"{expected}; {item} {absent} is missing")
    return torch.from_numpy(rows.astype(np.int64))
