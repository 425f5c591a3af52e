"""A transition matrix is checked once, and then held dense in PyTorch or sparse in SciPy.

Throughout the package a dense matrix is `[..., n, n]`, a law is a row `[..., n]`, and both are
float64. The leading dimensions are the batch.
"""

import warnings
from typing import Any, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchopt.runtime.arrays import as_doubles, as_sparse, as_square, is_sparse
from torchopt.runtime.devices import CPU, Device, require_memory, resolve_device
from torchopt.runtime.errors import InputError

Matrix: TypeAlias = Tensor | sparse.csr_array
SUM_TOLERANCE = 5e-6  # admits float32 and six printed decimals
MOST_ROUNDING = 0.035  # of a sum, however many rounded entries it has


class RowError(InputError):
    """This error keeps the number of the faulty row, which a file's reader turns into a line."""

    def __init__(self, index: list[int], fault: str, column: int | None = None) -> None:
        *batch, self.row = index
        self.fault, self.column = fault, column
        place = f"row {self.row}" + ("" if column is None else f", column {column}")
        super().__init__(f"{place} of matrix {batch} {fault}" if batch else f"{place} {fault}")


def home_device(values: Any, device: Device | None = None) -> torch.device:
    """Return the device that was asked for, or else the one that `values` is on."""
    if device is not None:
        return resolve_device(device)
    return values.device if isinstance(values, Tensor) and values.is_cuda else CPU


def transition_matrix(matrix: Any, device: torch.device) -> Matrix:
    """Return a checked copy whose rows sum to 1. A DataFrame's columns are ordered as its rows."""
    name = "a transition matrix"
    if is_sparse(matrix):
        return _checked_sparse(as_sparse(name, matrix))
    if hasattr(matrix, "shape"):
        _require_square(matrix.shape)
        require_dense(matrix.shape, 1, device, "holding")
    if not isinstance(matrix, Tensor):
        matrix = torch.from_numpy(as_square(name, matrix, absent=0)[0])
    return _checked_dense(as_doubles(name, matrix, device))


def is_rounded(rows: Any) -> np.ndarray:
    """Return whether each of `[k, n]` rows could be a law, rounded to two decimals or more."""
    table = sparse.csr_array(rows)
    origins, error = sources(table), abs(table.sum(axis=1) - 1)
    slack = np.zeros(len(error))
    for decimals in range(6, 0, -1):
        scaled = table.data.clip(max=2) * 10.0**decimals
        longer = abs(scaled - scaled.round()) > 1e-7 * scaled  # float32 holds 0.33 that well
        fits = np.bincount(origins, longer, len(error)) == 0
        slack[fits] = np.diff(table.indptr)[fits] * 0.499 * 10.0**-decimals * (decimals > 1)
    return error < slack.clip(max=MOST_ROUNDING)


def _checked_dense(matrix: Tensor) -> Tensor:
    _require_square(matrix.shape)
    if not matrix.min() >= 0:
        entry = (~(matrix >= 0)).nonzero()[0].tolist()
        raise _bad_entry(entry, float(matrix[tuple(entry)]))
    totals = matrix.sum(-1)
    if (off := (totals - 1).abs() > SUM_TOLERANCE).any():
        transposed = (matrix.sum(-2) - 1).abs().amax(-1, keepdim=True) <= SUM_TOLERANCE
        hints = transposed.expand_as(off)[off].cpu().numpy()
        _refuse_rows(off.nonzero().cpu().numpy(), matrix[off].cpu().numpy(), hints)
    return (matrix / totals[..., None]).contiguous()


def _checked_sparse(given: Any) -> sparse.csr_array:
    _require_square(given.shape)
    if given.ndim != 2:
        raise InputError("a sparse transition matrix can have no batch dimension")
    matrix = sparse.csr_array(given, dtype=float)
    matrix.eliminate_zeros()
    if not matrix.data.min(initial=0) >= 0:
        at = np.argmin(matrix.data >= 0)
        raise _bad_entry([sources(matrix)[at], matrix.indices[at]], matrix.data[at])
    totals = matrix.sum(axis=1)
    if (off := abs(totals - 1) > SUM_TOLERANCE).any():
        transposed = abs(matrix.sum(axis=0) - 1).max() <= SUM_TOLERANCE
        _refuse_rows(np.argwhere(off), matrix[off], np.full(off.sum(), transposed))
    matrix.data /= np.repeat(totals, np.diff(matrix.indptr))
    return matrix


def _require_square(shape: tuple[int, ...]) -> None:
    if len(shape) < 2 or shape[-1] != shape[-2] or 0 in shape:
        raise InputError(
            f"a transition matrix must be square and not empty, but its shape is {list(shape)}"
        )


def _bad_entry(entry: list[int], value: float) -> RowError:
    return RowError(entry[:-1], f"holds {value:g}, which is not a probability", int(entry[-1]))


def _refuse_rows(places: np.ndarray, rows: Any, transposed: np.ndarray) -> None:
    """Raise an error for the first of these rows whose wrong sum is not explained by rounding."""
    if (is_wrong := transposed | ~is_rounded(rows)).any():
        k = int(is_wrong.argmax())
        hint = "; the columns do sum to 1, so transpose the matrix" if transposed[k] else ""
        raise RowError(places[k].tolist(), f"sums to {rows[[k]].sum():.10g}, not 1{hint}")


def require_dense(shape: tuple[int, ...], copies: int, device: torch.device, job: str) -> None:
    """Refuse `job` unless that many dense matrices of this shape fit on `device`."""
    require_memory(
        8.0 * copies * np.prod(shape, dtype=float),
        device,
        f"{job} a dense {' x '.join(f'{size:,}' for size in shape)} matrix",
        "use fewer states, or a sparse matrix with law(), stationary() and simulate()",
    )


def dense(matrix: Matrix, device: torch.device, copies: int, job: str) -> Tensor:
    """Return `matrix` as a dense tensor, or refuse `job` if that many copies would not fit."""
    require_dense(matrix.shape, copies, device, job)
    return matrix if isinstance(matrix, Tensor) else torch.from_numpy(matrix.toarray()).to(device)


def sparse_tensor(matrix: sparse.csr_array, device: torch.device) -> Tensor:
    rows, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that CSR is in beta
        return torch.sparse_csr_tensor(
            rows, columns, values, matrix.shape, device=device, check_invariants=False
        )


def as_graph(matrix: Matrix) -> sparse.csr_array:
    """Return the positive entries as a graph. A batch becomes one block-diagonal graph."""
    if not isinstance(matrix, Tensor):
        return matrix
    n = matrix.shape[-1]
    rows = matrix.reshape(-1, n).cpu().numpy()
    positive = rows > 0
    counts = positive.sum(1)
    index = sparse.get_index_dtype(maxval=rows.size)
    starts = np.concatenate([[0], counts.cumsum()]).astype(index)
    columns = np.broadcast_to(np.arange(n, dtype=index), rows.shape)[positive]
    columns += np.repeat(np.arange(len(rows), dtype=index) // n * n, counts)
    return sparse.csr_array((rows[positive], columns, starts), shape=(len(rows), len(rows)))


def sources(graph: sparse.csr_array) -> np.ndarray:
    """Return the row of each stored entry; `graph.indices` holds the columns."""
    return np.repeat(np.arange(graph.shape[0], dtype=graph.indices.dtype), np.diff(graph.indptr))


def reversed_entries(graph: sparse.csr_array) -> np.ndarray:
    """Return P(y, x) for each stored entry P(x, y)."""
    return graph.T.tocsr()[sources(graph), graph.indices] if graph.nnz else graph.data


def subgraph(graph: sparse.csr_array, keep: np.ndarray) -> sparse.csr_array:
    """Return a graph on the same states, with only the stored entries that `keep` marks."""
    starts = np.concatenate([[0], keep.cumsum()])[graph.indptr].astype(graph.indptr.dtype)
    return sparse.csr_array((graph.data[keep], graph.indices[keep], starts), shape=graph.shape)
