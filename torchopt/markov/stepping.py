"""Single steps of a law through a sparse matrix, each state gathering what flows into it."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchopt.kernels.rules import kernel
from torchopt.kernels.threads import in_threads
from torchopt.markov.matrices import sparse_tensor

Stepper = Callable[[Tensor, int], Tensor]
WINDOW = 256  # states whose sums stay in the nearest cache together
THREADED_ENTRIES = 500_000  # below this, waking threads costs more than they save


def sparse_stepper(matrix: sparse.csr_array, device: torch.device) -> Stepper:
    """A function from laws `[k, n]` and a count of steps to the laws after those steps."""
    inflows = matrix.T.tocsr()
    if device.type == "cuda":
        return partial(advance_in_tensors, sparse_tensor(inflows, device))
    return JaggedInflows(inflows).advance


def advance_in_tensors(inflows: Tensor, laws: Tensor, steps: int) -> Tensor:
    columns = laws.T.contiguous()
    for _ in range(steps):
        columns = inflows @ columns
    return columns.T


class JaggedInflows:
    """Inflows as jagged diagonals, whose long inner loops vectorise where CSR's short ones cannot.

    The states of each window are sorted by falling number of inflows. Its j-th diagonal then holds
    the j-th inflow of each state that has one, and those states come first.
    """

    def __init__(self, inflows: sparse.csr_array) -> None:
        counts = np.diff(inflows.indptr)
        self._order = np.lexsort((-counts, np.arange(len(counts)) // WINDOW))
        rank = np.empty(len(counts), np.uint32)  # unsigned: no test for negative indices
        rank[self._order] = np.arange(len(counts))
        self._windows = np.concatenate([[0], counts[self._order[::WINDOW]].cumsum()])
        bounds, entries = _lay_out(inflows.indptr, self._order, self._windows[-1])
        self._diagonals = bounds, rank[inflows.indices[entries]], inflows.data[entries]
        self._threads = torch.get_num_threads() if inflows.nnz > THREADED_ENTRIES else 1

    def advance(self, laws: Tensor, steps: int) -> Tensor:
        advanced = np.empty(laws.shape)
        for start, end in zip(laws.numpy(), advanced, strict=True):
            law, following = start[self._order], np.empty_like(end)
            for _ in range(steps):
                step = partial(_gather, self._windows, *self._diagonals, law, following)
                in_threads(step, self._threads)
                law, following = following, law
            end[self._order] = law
        return torch.from_numpy(advanced)


@kernel
def _lay_out(starts: np.ndarray, order: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of the `count` diagonals, and the CSR entry that each of their places takes."""
    bounds, entries = np.zeros(count + 1, np.int64), np.empty(starts[-1], starts.dtype)
    place = diagonal = 0
    for first in range(0, len(order), WINDOW):
        for j in range(starts[order[first] + 1] - starts[order[first]]):
            for state in order[first : first + WINDOW]:
                if starts[state] + j >= starts[state + 1]:
                    break
                entries[place] = starts[state] + j
                place += 1
            diagonal += 1
            bounds[diagonal] = place
    return bounds, entries


@kernel
def _gather(
    windows: np.ndarray,
    bounds: np.ndarray,
    origins: np.ndarray,
    probabilities: np.ndarray,
    law: np.ndarray,
    following: np.ndarray,
    thread: int,
    threads: int,
) -> None:
    count = len(windows) - 1
    for window in range(count * thread // threads, count * (thread + 1) // threads):
        sums = following[window * WINDOW : (window + 1) * WINDOW]
        sums[:] = 0
        for diagonal in range(windows[window], windows[window + 1]):
            start, stop = bounds[diagonal], bounds[diagonal + 1]
            shares, sources = probabilities[start:stop], origins[start:stop]
            for k in range(stop - start):
                sums[k] += shares[k] * law[sources[k]]
