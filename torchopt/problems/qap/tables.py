"""Lay out flows and distances for the swaps."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchopt.problems.qap.moves import Swaps

VECTOR = 8  # rows are padded to whole vectors


def swap_tables(flows: NDArray[Any], distances: NDArray[Any], exact: bool) -> Swaps:
    """Return the tables in int32 where that is sure to be exact, and otherwise in float64."""
    a, b = flows.astype(np.float64), distances.astype(np.float64)
    whole = (a == a.round()).all() and (b == b.round()).all()
    dtype = np.int32 if whole and 2 * _field_bound(a, b) < 2**31 else np.float64
    diagonals = a.diagonal().copy(), b.diagonal().copy()
    np.fill_diagonal(a, 0.0)
    np.fill_diagonal(b, 0.0)
    mutual = a + a.T, b + b.T
    # Where either matrix is symmetric, the two directions of a pair make one product.
    if (b == b.T).all():
        terms = [mutual[0]], [b]
    elif (a == a.T).all():
        terms = [a], [mutual[1]]
    else:
        terms = [a, a.T], [b, b.T]
    size, spare = len(a), -len(a) % VECTOR
    padding = (0, 0), (0, 0), (0, spare)
    matrices = (np.pad(np.stack(some), padding) for some in (*terms, mutual[:1], mutual[1:]))
    tensors = [torch.from_numpy(table.astype(dtype).ravel()) for table in (*matrices, *diagonals)]
    pairs = torch.from_numpy(_pairs(size, exact).ravel())
    return Swaps._make([size, size + spare, len(terms[0]), *tensors, pairs])


def _pairs(size: int, exact: bool) -> NDArray[np.int16]:
    """List the pairs of facilities to swap. Exact moves have all n² ordered pairs."""
    every = np.ones((size, size), bool)
    chosen = every if exact or size == 1 else np.triu(every, 1)
    return np.argwhere(chosen).astype(np.int16, order="C")


def _field_bound(a: NDArray[np.float64], b: NDArray[np.float64]) -> float:
    """Bound a facility's cost, by pairing its largest flows with the longest distances."""
    a, b = np.abs(a), np.abs(b)
    longest = np.sort(np.maximum(b, b.T), axis=1).max(0)
    return float(max((np.sort(a + a.T, axis=1) @ longest).max(), 2 * a.max(), 2 * b.max()))
