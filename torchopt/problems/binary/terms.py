"""Users' matrices, dicts and graphs as square matrices, with the labels of their rows."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from torchopt.annealing.engines.fused.model import MOST_CHOICES
from torchopt.runtime.arrays import as_numbers, refuse_entries
from torchopt.runtime.errors import InputError

Matrix = Any  # a NumPy array or a SciPy CSR array, of int64 or float64
Labels = list[Hashable] | None


def as_matrix(name: str, given: Any, more: Iterable[Hashable] = ()) -> tuple[Matrix, Labels]:
    """`more` are labels that a dict or a graph may lack, and that also get a row."""
    labels = None
    if sparse.issparse(given):
        _check_shape(name, given.shape)
        entries = given.tocoo()
        matrix = _from_entries(name, given.shape[0], entries.row, entries.col, entries.data)
    elif isinstance(given, Mapping):
        matrix, labels = _from_pairs(name, list(given), list(given.values()), (), more)
    elif hasattr(given, "is_directed"):  # a NetworkX graph
        matrix, labels = _from_graph(name, given, more)
    elif isinstance(given, torch.Tensor) and given.layout != torch.strided:
        entries = given.detach().cpu().to_sparse_coo().coalesce()
        _check_shape(name, tuple(given.shape))
        rows, columns = entries.indices().numpy()
        matrix = _from_entries(name, len(given), rows, columns, entries.values())
    else:
        matrix = as_numbers(name, given)
        _check_shape(name, matrix.shape)
        refuse_entries(name, matrix, ~np.isfinite(matrix), "a finite number")
    return matrix, labels


def _from_entries(
    name: str, size: int, rows: Any, columns: Any, weights: Any, labels: Labels = None
) -> Matrix:
    """Entries at the same place add up."""
    _check_shape(name, (size, size))
    weights = as_numbers(name, weights)
    if weights.ndim != 1:
        raise InputError(f"each entry of {name} must be one number")
    if (bad := ~np.isfinite(weights)).any():
        k = bad.argmax()
        value = "NaN" if np.isnan(weights[k]) else weights[k]
        entry = entry_name(name, labels, rows[k], columns[k])
        raise InputError(f"{entry} is {value}; expected a finite number")
    places = rows.astype(np.int32), columns.astype(np.int32)
    return sparse.csr_array((weights, places), shape=(size, size))


def as_vector(name: str, given: Any, size: int, labels: Labels) -> NDArray[Any]:
    """One number a variable, from a sequence in their order, or a dict that may leave some out."""
    if isinstance(given, Mapping):
        known = dict.fromkeys(labels or range(size), 0)
        for label in given.keys() - known.keys():
            raise InputError(f"{name} names {label!r}, which is not one of the {size:,} variables")
        vector = as_numbers(name, list((known | dict(given)).values()))
    else:
        vector = as_numbers(name, given)
    if vector.shape != (size,):
        raise InputError(f"{name} must hold {size:,} numbers, not the shape {list(vector.shape)}")
    for k in np.flatnonzero(~np.isfinite(vector))[:1]:
        value = "NaN" if np.isnan(vector[k]) else vector[k]
        raise InputError(f"{entry_name(name, labels, k)} is {value}; expected a finite number")
    return vector


def entry_name(name: str, labels: Labels, *indices: int) -> str:
    return f"{name}[{', '.join(repr(labels[k]) if labels else str(k) for k in indices)}]"


def entries_of(matrix: Matrix) -> tuple[Any, Any, NDArray[Any]]:
    """Rows, columns and weights that broadcast together."""
    if isinstance(matrix, np.ndarray):
        indices = np.arange(len(matrix))
        return indices[:, None], indices[None], matrix
    entries = matrix.tocoo(copy=False)
    return entries.row, entries.col, entries.data


def _from_graph(name: str, graph: Any, more: Iterable[Hashable]) -> tuple[Matrix, Labels]:
    edges = list(graph.edges(data="weight", default=1))
    pairs, weights = [edge[:2] for edge in edges], [edge[2] for edge in edges]
    return _from_pairs(name, pairs, weights, graph.nodes, more)


def _from_pairs(
    name: str, pairs: list[Any], weights: list[Any], nodes: Iterable[Any], more: Iterable[Any]
) -> tuple[Matrix, Labels]:
    for pair in pairs:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise InputError(f"the keys of {name} must be pairs (u, v), not {pair!r}")
    ends = list(chain.from_iterable(pairs))
    labels = list(dict.fromkeys(chain(nodes, ends, more)))
    if set(labels) == set(range(len(labels))):  # so that `solution[label]` is right too
        labels.sort()
    index = {label: k for k, label in enumerate(labels)}
    places = np.fromiter(map(index.__getitem__, ends), np.int32, len(ends))
    numbers = weights or np.zeros(0, np.int64)
    return _from_entries(name, len(labels), places[::2], places[1::2], numbers, labels), labels


def _check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(
            f"{name} must be a square matrix, a dict {{(u, v): weight}} or a NetworkX graph; "
            f"this has the shape {list(shape)}"
        )
    if not 0 < shape[0] < MOST_CHOICES:
        raise InputError(
            f"{name} must have from 1 to {MOST_CHOICES - 1:,} variables, not {shape[0]:,}"
        )
