"""QUBO, Ising and max-cut are all put in this one form."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from torchopt.problems.binary.terms import Matrix, row_blocks
from torchopt.runtime.errors import InputError

DENSE_FROM = 0.2  # this share of non-zeros


class QuadraticForm:
    """The energy `offset + linear·x + ½ xᵀ couplings x` of bits x, in float64.

    `couplings` is symmetric, with a zero diagonal.
    """

    def __init__(self, couplings: Matrix, linear: NDArray[np.float64], offset: float = 0.0) -> None:
        self.couplings, self.linear, self.offset = couplings, linear, offset
        self.is_dense = isinstance(couplings, np.ndarray)
        blocks = map(couplings.__getitem__, row_blocks(couplings)) if self.is_dense else [couplings]
        self.row_norms = np.concatenate([abs(rows).sum(1) for rows in blocks])
        if not self.field_bounds().sum() < 1e300:
            raise InputError("the weights are too large: their sum passes 1e300")

    @cached_property
    def degrees(self) -> NDArray[np.int64]:
        """The number of each bit's couplings."""
        if self.is_dense:
            return np.count_nonzero(self.couplings, axis=1)
        return np.diff(self.couplings.indptr)

    def biases(self) -> NDArray[np.float64]:
        """Return what setting each bit adds to the energy, on average over the other bits."""
        return self.linear + self.couplings.sum(1) / 2

    def field_bounds(self) -> NDArray[np.float64]:
        """Return the most that flipping each bit can change the energy."""
        return np.abs(self.linear) + self.row_norms


def symmetrised(matrix: Matrix, factor: float) -> Matrix:
    """Return `factor (matrix + matrixᵀ)` with no diagonal, dense or sparse as suits its entries."""
    if isinstance(matrix, np.ndarray) and np.count_nonzero(matrix) > DENSE_FROM * matrix.size:
        total = np.empty(matrix.shape)
        for some in row_blocks(matrix):  # a whole transpose would miss the cache at each entry
            np.add(matrix[some], matrix[:, some].copy().T, out=total[some], dtype=np.float64)
        np.fill_diagonal(total, 0.0)
    else:
        total = sparse.csr_array(matrix, dtype=np.float64)
        if (diagonal := total.diagonal()).any():
            total = total - sparse.diags_array(diagonal)
        total = total + total.T
        if total.nnz > DENSE_FROM * total.shape[0] ** 2:
            total = total.toarray()
    total *= factor
    return total
