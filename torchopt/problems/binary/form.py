"""The one form that QUBO, Ising and max-cut are all put in."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from torchopt.problems.binary.terms import Matrix
from torchopt.runtime.errors import InputError

DENSE_FROM = 0.08  # the share of non-zeros at which adding a whole row beats scattering a part


class Form(NamedTuple):
    """The energy `offset + linear·x + ½ xᵀ couplings x` of bits x, in float64."""

    couplings: Matrix  # symmetric, with a zero diagonal
    linear: NDArray[np.float64]
    offset: float = 0.0

    @property
    def is_dense(self) -> bool:
        return isinstance(self.couplings, np.ndarray)

    def field_bounds(self) -> NDArray[np.float64]:
        """The most that flipping each bit can change the energy."""
        with np.errstate(over="ignore"):
            bounds = np.abs(self.linear) + abs(self.couplings).sum(1)
            if not bounds.sum() < 1e300:
                raise InputError("the weights are too large: their sum passes 1e300")
        return bounds


def both_ways(matrix: Matrix, factor: float) -> Matrix:
    """`factor (matrix + matrixᵀ)` without its diagonal, dense or sparse as suits its entries."""
    if isinstance(matrix, np.ndarray) and np.count_nonzero(matrix) > DENSE_FROM * matrix.size:
        total = np.add(matrix, matrix.T, dtype=np.float64)
        np.fill_diagonal(total, 0.0)
    else:
        total = sparse.csr_array(matrix, dtype=np.float64)
        total = total - sparse.diags_array(total.diagonal())
        total = total + total.T
        if total.nnz > DENSE_FROM * total.shape[0] ** 2:
            total = total.toarray()
    total *= factor
    return total
