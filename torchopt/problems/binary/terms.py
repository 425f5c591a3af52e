"""Convert users' matrices, dicts and graphs to square matrices, with the labels of their rows."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from torchopt.annealing.steppers.fused.model import MOST_CHOICES
from torchopt.runtime.arrays import (
    Labels,
    as_numbers,
    as_sparse,
    as_square,
    is_sparse,
    labels_of,
    refuse_overflow,
)
from torchopt.runtime.errors import InputError

Matrix = Any  # a NumPy array or a SciPy CSR array, of int64 or float64


def as_matrix(name: str, given: Any, more: Iterable[Hashable] = ()) -> tuple[Matrix, Labels]:
    """Convert an argument to a matrix with labels. `more` adds labels to a dict or a graph."""
    if hasattr(given, "is_directed"):  # a NetworkX graph
        edges = list(given.edges(data="weight", default=1))
        terms = [edge[:2] for edge in edges], [edge[2] for edge in edges]
        matrix, labels = _from_pairs(name, *terms, given.nodes, more)
    elif is_sparse(given):
        _check_shape(name, given.shape)
        matrix, labels = as_sparse(name, given).tocsr(), None
    elif isinstance(given, Mapping):
        matrix, labels = _from_pairs(name, list(given), list(given.values()), (), more)
    elif getattr(given, "ndim", 0) == 1 and hasattr(given, "keys"):  # a Series by (u, v)
        matrix, labels = _from_pairs(name, list(given.index), given, (), more)
    else:
        matrix, labels = as_square(name, given, absent=0)
        _check_shape(name, matrix.shape)
    _check_entries(name, matrix, labels)
    return matrix, labels


def binary_quadratic(model: Any) -> Any:
    """Return a dimod model unchanged, or refuse it if it is not a binary quadratic one."""
    if not hasattr(model, "to_numpy_vectors"):
        raise InputError(
            f"expected a BinaryQuadraticModel, not a {type(model).__name__}; "
            "dimod.cqm_to_bqm converts a constrained model"
        )
    return model


def from_dimod(model: Any) -> tuple[Matrix, Labels, float]:
    """Convert a dimod model to a QUBO on bits, and return Q, its labels and a constant."""
    labels = _in_order(binary_quadratic(model).variables)
    _check_shape("Q", shape := (len(labels), len(labels)))
    linear, (rows, columns, weights), offset, *_ = model.to_numpy_vectors(labels)
    pairs = sparse.csr_array((weights.astype(np.float64), (rows, columns)), shape)
    matrix, constant = pairs + sparse.diags_array(linear.astype(np.float64)), 0.0
    if model.vartype.name == "SPIN":
        matrix, constant = spins_as_bits(matrix)
    _check_entries("Q", matrix, labels)
    return matrix, labels, float(offset) + constant


def without_diagonal(matrix: Matrix) -> tuple[Matrix, NDArray[Any]]:
    """Split a sparse matrix into the entries off its diagonal, and its diagonal."""
    diagonal = matrix.diagonal()
    return matrix - sparse.diags_array(diagonal, dtype=diagonal.dtype), diagonal


def spins_as_bits(matrix: Matrix) -> tuple[Matrix, float]:
    """Convert an Ising matrix, with the biases on its diagonal, to a QUBO and a constant."""
    pairs, biases = without_diagonal(matrix.astype(np.float64))
    linear = 2 * (biases - pairs.sum(0) - pairs.sum(1))
    return 4 * pairs + sparse.diags_array(linear), float(pairs.sum() - biases.sum())


def as_couplings_and_biases(J: Any, h: Any) -> tuple[Matrix, NDArray[Any], Labels]:
    """Check and align J and h. If `h` is given by label, it may omit or add variables."""
    align = _with_biases_by_label if isinstance(h, Mapping) else _with_listed_biases
    matrix, h, labels = align(J, h)
    if h.shape != matrix.shape[:1]:
        raise InputError(f"h must hold {matrix.shape[0]:,} numbers, not the shape {list(h.shape)}")
    _check_entries("h", h, labels)
    return matrix, h, labels


def _with_biases_by_label(J: Any, h: Mapping[Any, Any]) -> tuple[Matrix, NDArray[Any], Labels]:
    matrix, labels = as_matrix("J", J, h)
    biases = dict.fromkeys(labels or range(matrix.shape[0]), 0)
    if unknown := [label for label in h if label not in biases]:
        count = len(biases)
        raise InputError(f"h names {unknown[0]!r}, which is not one of the {count:,} variables")
    return matrix, as_numbers("h", list((biases | dict(h)).values())), labels


def _with_listed_biases(J: Any, h: Any) -> tuple[Matrix, NDArray[Any], Labels]:
    """Align J with a sequence or a Series. A Series names the variables if J only numbers them."""
    names, biases = labels_of(h), as_numbers("h", h, absent=0)
    numbers = list(range(biases.size))
    matrix, labels = as_matrix("J", J, numbers)
    is_numbered = labels in (None, numbers)
    if not names:
        if not is_numbered and sparse.issparse(matrix):  # a dict or a graph has no order
            raise InputError(
                f"h lists {biases.size:,} variables numbered from 0, but J has other labels; "
                "give h as a dict by label"
            )
        return matrix, biases, labels
    if len(set(names)) < len(names):
        raise InputError("h has a label twice; give each variable one bias")
    if is_numbered and set(names).isdisjoint(numbers) and matrix.shape[0] == len(names):
        return matrix, biases, names
    return _with_biases_by_label(J, dict(zip(names, biases.tolist(), strict=True)))


def row_blocks(array: NDArray[Any]) -> Iterator[slice]:
    """Split an array's rows into slices that are small enough to stay in the CPU's cache."""
    count = max(1, 2**16 * len(array) // max(array.size, 1))
    return (slice(first, first + count) for first in range(0, len(array), count))


def entry_name(name: str, labels: Labels, *indices: Any) -> str:
    return f"{name}[{', '.join(repr(labels[k]) if labels else str(k) for k in indices)}]"


def entries_of(matrix: Matrix) -> tuple[Any, Any, NDArray[Any]]:
    """Return a matrix's entries as rows, columns and weights, which broadcast together."""
    if isinstance(matrix, np.ndarray):
        indices = np.arange(len(matrix))
        return indices[:, None], indices[None], matrix
    entries = matrix.tocoo(copy=False)
    return entries.row, entries.col, entries.data


def _from_pairs(
    name: str, pairs: list[Any], weights: Any, nodes: Iterable[Any], more: Iterable[Any]
) -> tuple[Matrix, Labels]:
    for pair in pairs:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise InputError(f"the keys of {name} must be pairs (u, v), not {pair!r}")
    ends = list(chain.from_iterable(pairs))
    labels = _in_order(chain(nodes, ends, more))
    index = {label: k for k, label in enumerate(labels)}
    places = np.fromiter(map(index.__getitem__, ends), np.int32, len(ends))
    _check_shape(name, shape := (len(labels), len(labels)))
    numbers = as_numbers(name, weights) if pairs else np.zeros(0, np.int64)
    if numbers.ndim != 1:
        raise InputError(f"each entry of {name} must be one number")
    entries = sparse.coo_array((numbers, (places[::2], places[1::2])), shape)
    return as_sparse(name, entries).tocsr(), labels


def _in_order(given: Iterable[Any]) -> list[Any]:
    """List labels as they first come. Labels 0 to n - 1 are sorted, to equal their positions."""
    labels = list(dict.fromkeys(given))
    return sorted(labels) if set(labels) == set(range(len(labels))) else labels


def _check_entries(name: str, array: Matrix, labels: Labels) -> None:
    values = array.data if sparse.issparse(array) else array
    refuse_overflow(name, values)
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        k = finite.argmin()
        places = np.unravel_index(k, values.shape)
        if sparse.issparse(array):
            places = tuple(indices[k] for indices in array.tocoo().coords)
        value = "NaN" if np.isnan(values.flat[k]) else values.flat[k]
        entry = entry_name(name, labels, *places)
        raise InputError(f"{entry} is {value}; expected a finite number")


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
