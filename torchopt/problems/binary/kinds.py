"""`QUBO`, `Ising` and `MaxCut` each give their exact value, and their energy as a form in bits."""

from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from torchopt.formats.entries import Entries
from torchopt.formats.graphs import read_biqmac, read_entries, read_gset
from torchopt.problems.binary.form import QuadraticForm, symmetrised
from torchopt.problems.binary.problem import BinaryProblem
from torchopt.problems.binary.terms import (
    Matrix,
    as_couplings_and_biases,
    as_matrix,
    entry_name,
    from_dimod,
    spins_as_bits,
    without_diagonal,
)
from torchopt.problems.sums import exact_sum
from torchopt.runtime.arrays import Labels
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath


class QUBO(BinaryProblem):
    """Minimise xᵀQx over vectors x of zeros and ones.

    Args:
        Q: A tensor, an array, a DataFrame, a sparse matrix, a dict `{(u, v): weight}` or a NetworkX
            graph. Each entry counts as given, so it may be upper, lower or full.
            A `dimod` model keeps its labels, its offset and its own values, 0 and 1 or -1 and 1.
        maximize: Whether to seek the highest value.
        name: What to call the problem in summaries and plots.

    Attributes:
        size: The number of variables.
        labels: Their names in the order of a solution, or None if they have only positions.

    Example:
        >>> problem = to.QUBO({("a", "a"): -2, ("b", "b"): -3, ("a", "b"): 4})
        >>> result = to.anneal(problem, steps=100, seed=0)
        >>> result.value, result.labelled
        (-3, {'a': 0, 'b': 1})
    """

    quantity = "value"

    def __init__(self, Q: Any, *, maximize: bool = False, name: str = "") -> None:
        if any(kind.__module__.startswith("dimod.") for kind in type(Q).__mro__):
            matrix, labels, self.offset = from_dimod(Q)
            self.low = min(Q.vartype.value)
        else:
            (matrix, labels), self.offset = as_matrix("Q", Q), 0.0
        super().__init__(matrix, labels, name)
        self.maximize = bool(maximize)

    @classmethod
    def read(
        cls, path: FilePath, maximize: bool | None = None, instance: int | None = None
    ) -> Self:
        """Read a Biq Mac, MQLib, OR-Library, qbsolv, Matrix Market or COO file, or a matrix.

        Args:
            path: The file. COO text that says `vartype=SPIN` keeps its values of -1 and 1.
            maximize: By default, true only for OR-Library. MQLib maximises too, but its files look
                just like Biq Mac's.
            instance: Which of an OR-Library file's problems, counting from 1.

        Returns:
            The problem, with the file's own labels if it has any.
        """
        file = read_biqmac(path, instance)
        matrix, offset = _as_sparse(file), 0.0
        if file.vartype == "SPIN":
            matrix, offset = spins_as_bits(matrix)
        problem = cls(matrix, maximize=file.maximize if maximize is None else maximize)
        problem.name, problem.labels, problem.offset = file.name, file.labels, offset
        problem.low = -1 if file.vartype == "SPIN" else 0
        return problem

    def form(self) -> QuadraticForm:
        linear, offset = self.sign * self.matrix.diagonal(), self.sign * self.offset
        return QuadraticForm(symmetrised(self.matrix, self.sign), linear, offset)

    def _value(self, bits: NDArray[np.bool_]) -> float:
        value = exact_sum(w * (x & y) for x, y, w in self._terms(bits))
        return value + self.offset if self.offset else value

    def contents(self) -> tuple[Any, ...]:
        return super().contents() + ((self.offset, self.low) if self.offset or self.low else ())


class Ising(BinaryProblem):
    """Minimise Σ Jᵢⱼsᵢsⱼ + Σ hᵢsᵢ over spins s of -1 and 1.

    Args:
        J: In any form that `QUBO` takes. Each entry counts as given: in a full matrix, both do.
        h: A sequence, or a dict or a Series by label. Zero by default.
        maximize: Whether to seek the highest value.
        name: What to call the problem in summaries and plots.

    Attributes:
        size: The number of spins.
        labels: Their names in the order of a solution, or None if they have only positions.

    Example:
        >>> problem = to.Ising({(0, 1): -1, (1, 2): 2}, h=[1, 0, 0])
        >>> result = to.anneal(problem, steps=100, seed=0)
        >>> result.value, result.solution.tolist()
        (-4, [-1, -1, 1])
    """

    low = -1

    def __init__(self, J: Any, h: Any = None, *, maximize: bool = False, name: str = "") -> None:
        self.maximize = bool(maximize)
        matrix, self.h, labels = as_couplings_and_biases(J, {} if h is None else h)
        super().__init__(matrix, labels, name)

    @classmethod
    def read(cls, path: FilePath, maximize: bool = False, instance: int | None = None) -> Self:
        """Read any file that `QUBO.read` does. Each listed pair counts once, and the diagonal is h.

        Args:
            path: The file.
            maximize: Whether to seek the highest value.
            instance: Which of an OR-Library file's problems, counting from 1.

        Returns:
            The problem, with the file's own labels if it has any.
        """
        file = read_entries(path, instance)
        if file.vartype == "BINARY":
            raise InputError("this file says that it holds bits; read it with QUBO.read", path)
        problem = cls(*without_diagonal(_as_sparse(file)), maximize=maximize, name=file.name)
        problem.labels = file.labels
        return problem

    def form(self) -> QuadraticForm:
        couplings = symmetrised(self.matrix, 4.0 * self.sign)  # s = 2x - 1
        all_down = self.sign * self._value(np.zeros(self.size, bool))
        linear = 2.0 * self.sign * self.h - couplings.sum(1) / 2
        return QuadraticForm(couplings, linear, float(all_down))

    def _value(self, bits: NDArray[np.bool_]) -> float:
        spins = np.where(bits, 1, -1).astype(np.int8)
        return exact_sum(chain((w * (s * t) for s, t, w in self._terms(spins)), [self.h * spins]))

    def contents(self) -> tuple[Any, ...]:
        return *super().contents(), self.h


class MaxCut(BinaryProblem):
    """Put each vertex on side 0 or 1, to maximise the weight of the edges between the sides.

    Args:
        weights: In any form that `QUBO` takes. An edge counts once, whether it is given one way
            round or both.
        name: What to call the problem in summaries and plots.

    Attributes:
        size: The number of vertices.
        labels: Their names in the order of a solution, or None if they have only positions.

    Example:
        >>> triangle = to.MaxCut({("a", "b"): 3, ("b", "c"): 2, ("c", "a"): 1})
        >>> to.anneal(triangle, steps=100, seed=0).value
        5
    """

    quantity = "cut"
    maximize = True

    def __init__(self, weights: Any, *, name: str = "") -> None:
        matrix, labels = as_matrix("weights", weights)
        super().__init__(_each_edge_once(matrix, labels), labels, name)

    @classmethod
    def read(cls, path: FilePath) -> Self:
        """Read a Gset, MQLib, DIMACS or Matrix Market file, a list of edges or a matrix.

        Args:
            path: The file.

        Returns:
            The problem, with the file's own labels if it has any.
        """
        file = read_gset(path)
        try:
            problem = cls(_as_sparse(file), name=file.name)
        except InputError as error:
            raise InputError(str(error), path) from None
        problem.labels = file.labels
        return problem

    def form(self) -> QuadraticForm:
        couplings = symmetrised(self.matrix, 2.0)  # an edge is cut by xᵢ + xⱼ - 2xᵢxⱼ
        return QuadraticForm(couplings, -couplings.sum(1) / 2)

    def _value(self, bits: NDArray[np.bool_]) -> float:
        return exact_sum(w * (x != y) for x, y, w in self._terms(bits))

    def canonical(self, solution: Tensor) -> Tensor:
        return solution ^ solution[0]


def _as_sparse(file: Entries) -> Matrix:
    return sparse.coo_array((file.weights, (file.rows, file.columns)), (file.size, file.size))


def _each_edge_once(matrix: Matrix, labels: Labels) -> Matrix:
    """Move every edge into the upper triangle, and refuse one that is given two weights."""
    dense = isinstance(matrix, np.ndarray)
    upper, lower = (
        np.triu(side, 1) if dense else sparse.triu(side, 1, "csr") for side in (matrix, matrix.T)
    )
    repeated = lower * (upper != 0)
    gaps = repeated - upper * (lower != 0)
    if matrix.dtype.kind == "f":  # one computed in float32 is often symmetric only up to rounding
        gaps = abs(gaps) > abs(upper) * 1e-6
    rows, columns = gaps.nonzero()
    if len(rows):
        i, j = rows[0], columns[0]
        raise InputError(
            f"{entry_name('weights', labels, i, j)} is {matrix[i, j]}, but "
            f"{entry_name('weights', labels, j, i)} is {matrix[j, i]}; an edge has one weight"
        )
    return upper + (lower - repeated)
