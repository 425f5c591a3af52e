"""`QUBO`, `Ising` and `MaxCut`: the exact value of each, and its energy as a form in bits."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from torchopt.formats.graphs import Entries, read_biqmac, read_gset
from torchopt.problems.binary.form import Form, both_ways
from torchopt.problems.binary.problem import BinaryProblem
from torchopt.problems.binary.terms import (
    Labels,
    Matrix,
    as_matrix,
    as_vector,
    entries_of,
    entry_name,
)
from torchopt.problems.sums import exact_sum
from torchopt.runtime.arrays import as_numbers
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath


class QUBO(BinaryProblem):
    """Minimise xᵀQx over vectors x of zeros and ones.

    Args:
        Q: A tensor, an array, a sparse matrix, a dict `{(u, v): weight}` or a NetworkX graph.
            Each entry counts as given, so it may be upper, lower or full.
    """

    quantity = "value"

    def __init__(self, Q: Any, *, maximize: bool = False, name: str = "") -> None:
        super().__init__(*as_matrix("Q", Q), name)
        self.maximize = bool(maximize)

    @classmethod
    def read(cls, path: FilePath, maximize: bool = False) -> Self:
        """From a Biq Mac file, in which an entry off the diagonal counts twice."""
        file = read_biqmac(path)
        return cls(_as_sparse(file), maximize=maximize, name=file.name)

    def form(self) -> Form:
        return Form(both_ways(self.matrix, self.sign), self.sign * self.matrix.diagonal())

    def _value(self, bits: NDArray[np.bool_]) -> float:
        rows, columns, weights = entries_of(self.matrix)
        return exact_sum(weights[bits[rows] & bits[columns]])


class Ising(BinaryProblem):
    """Minimise Σ Jᵢⱼsᵢsⱼ + Σ hᵢsᵢ over spins s of -1 and 1.

    Args:
        J: In any form that `QUBO` takes. Each entry counts as given: in a full matrix, both do.
        h: A sequence, or a dict by label. Zero by default.
    """

    low = -1

    def __init__(self, J: Any, h: Any = None, *, name: str = "") -> None:
        h = {} if h is None else h if isinstance(h, Mapping) else as_numbers("h", h)
        super().__init__(*as_matrix("J", J, h if isinstance(h, Mapping) else range(h.size)), name)
        if self.labels and not isinstance(h, Mapping) and self.labels != list(range(h.size)):
            raise InputError(
                f"h lists {h.size:,} variables numbered from 0, but J has other labels; "
                "give h as a dict by label"
            )
        self.h = as_vector("h", h, self.size, self.labels)

    def form(self) -> Form:
        couplings = both_ways(self.matrix, 4.0)  # s = 2x - 1
        all_down = exact_sum(entries_of(self.matrix)[2]) - exact_sum(self.h)
        return Form(couplings, 2.0 * self.h - couplings.sum(1) / 2, float(all_down))

    def _value(self, bits: NDArray[np.bool_]) -> float:
        rows, columns, weights = entries_of(self.matrix)
        pairs = np.where(bits[rows] == bits[columns], weights, -weights)
        return exact_sum(np.concatenate([pairs.ravel(), np.where(bits, self.h, -self.h)]))

    def contents(self) -> tuple[Any, ...]:
        return *super().contents(), self.h


class MaxCut(BinaryProblem):
    """Put each vertex on side 0 or 1, to maximise the weight of the edges between the sides.

    Args:
        weights: In any form that `QUBO` takes. An edge counts once, whether it is given one way
            round or both.
    """

    quantity = "cut"
    maximize = True

    def __init__(self, weights: Any, *, name: str = "") -> None:
        matrix, labels = as_matrix("weights", weights)
        super().__init__(_each_edge_once(matrix, labels), labels, name)

    @classmethod
    def read(cls, path: FilePath) -> Self:
        """From a Gset file."""
        file = read_gset(path)
        return cls(_as_sparse(file), name=file.name)

    def form(self) -> Form:
        couplings = both_ways(self.matrix, 2.0)  # an edge is cut by xᵢ + xⱼ - 2xᵢxⱼ
        return Form(couplings, -couplings.sum(1) / 2)

    def _value(self, bits: NDArray[np.bool_]) -> float:
        rows, columns, weights = entries_of(self.matrix)
        return exact_sum(weights[bits[rows] != bits[columns]])

    def canonical(self, solution: Tensor) -> Tensor:
        return solution ^ solution[0]


def _as_sparse(file: Entries) -> Matrix:
    return sparse.coo_array((file.weights, (file.rows, file.columns)), (file.size, file.size))


def _each_edge_once(matrix: Matrix, labels: Labels) -> Matrix:
    """The upper triangle, with the edges that only the lower one has."""
    dense = isinstance(matrix, np.ndarray)
    upper, lower = (
        np.triu(side, 1) if dense else sparse.triu(side, 1, "csr") for side in (matrix, matrix.T)
    )
    repeated = lower * (upper != 0)
    gaps = abs(repeated - upper * (lower != 0))
    # A matrix computed in float32 is often symmetric only up to rounding.
    rows, columns = (gaps > abs(upper) * (1e-6 if matrix.dtype.kind == "f" else 0)).nonzero()
    if len(rows):
        i, j = rows[0], columns[0]
        raise InputError(
            f"{entry_name('weights', labels, i, j)} is {matrix[i, j]}, but "
            f"{entry_name('weights', labels, j, i)} is {matrix[j, i]}; an edge has one weight"
        )
    return upper + (lower - repeated)
