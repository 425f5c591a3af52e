"""Many steps at once: the law after n steps, and powers of a matrix by repeated squaring."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchopt.markov.matrices import Matrix, dense, require_dense, sparse_tensor
from torchopt.runtime.devices import free_memory
from torchopt.runtime.kernels import in_threads, kernel

Product = Callable[[Tensor, Tensor], Tensor]
Test = Callable[[Tensor, Tensor], Tensor]  # (powers, whose they are in the batch) -> passed
PRODUCT_SPEEDUP = 15  # multiplications in a matrix product, for the price of one in a single step
STEP_OVERHEAD = 20_000  # a call into PyTorch, in multiplications
THREADED_ENTRIES = 200_000  # below this, waking threads costs more than a sparse step
MANTISSA_BITS, LARGEST_EXPONENT = 53, 1023


def compose(first: Tensor, second: Tensor) -> Tensor:
    """One transition, then another. Unless rows are rescaled, squaring doubles their error."""
    product = first @ second
    return product.div_(product.sum(-1, keepdim=True))


def matrix_power(matrix: Tensor, steps: int) -> Tensor:
    """`matrix` to a power of at least 1."""
    power = matrix
    for bit in bin(steps)[3:]:
        power = compose(power, power)
        if bit == "1":
            power = compose(power, matrix)
    return power


def law_after(matrix: Matrix, law: Tensor, steps: int) -> Tensor:
    """`law` Pⁿ, a step at a time or by squaring, whichever is less work."""
    n, device = matrix.shape[-1], law.device
    entries = STEP_OVERHEAD + (n * n if isinstance(matrix, Tensor) else matrix.nnz)
    squaring = steps * entries > steps.bit_length() * n**3 / PRODUCT_SPEEDUP
    if squaring and 24.0 * np.prod(matrix.shape, dtype=float) <= free_memory(device):
        square, rows = dense(matrix, device, 3, "squaring"), law[..., None, :]
        while steps:
            steps, bit = divmod(steps, 2)
            rows = compose(rows, square) if bit else rows
            square = compose(square, square) if steps else square
        return rows[..., 0, :]
    if not isinstance(matrix, Tensor):
        return SparseStepper(matrix, device).advance(law.reshape(-1, n), steps).reshape(law.shape)
    rows = law[..., None, :]
    for _ in range(steps):
        rows = rows @ matrix
    return rows[..., 0, :]


def first_power(matrices: Tensor, reached: Test, product: Product = compose) -> Tensor:
    """For each of `[k, n, n]`, the least n ≥ 1 at which Pⁿ passes a test that it then always does.

    Squares until it passes, then settles the bits of n from the highest, for as many as a float64
    has. Infinite beyond float64's range.
    """
    steps = torch.full((len(matrices),), torch.inf, dtype=torch.float64, device=matrices.device)
    members = torch.arange(len(matrices), device=matrices.device)
    squares = [matrices]
    for exponent in range(LARGEST_EXPONENT):
        if (found := reached(squares[-1], members)).all():
            steps[members] = _bisect(squares[:-1], members, exponent, reached, product)
            break
        if found.any():
            lower = [square[found] for square in squares[:-1]]
            steps[members[found]] = _bisect(lower, members[found], exponent, reached, product)
            members, squares = members[~found], [square[~found] for square in squares]
        shape = squares[-1].squeeze(0).shape
        require_dense(shape, len(squares) + 4, matrices.device, "searching the powers of")
        squares = [*squares[-MANTISSA_BITS:], product(squares[-1], squares[-1])]
    return steps


def _bisect(
    squares: list[Tensor], members: Tensor, exponent: int, reached: Test, product: Product
) -> Tensor | float:
    """Search (2^(exponent − 1), 2^exponent], given the squares up to the lower end."""
    if not squares:
        return 1.0
    power, stride = squares.pop(), 2.0 ** (exponent - 1)
    too_few = torch.full_like(members, stride, dtype=torch.float64)
    for square in reversed(squares):
        stride /= 2
        trial = product(power, square)
        short = ~reached(trial, members)
        power = torch.where(short[:, None, None], trial, power)
        too_few += short.double() * stride
    return too_few + 1


class SparseStepper:
    """Steps laws `[k, n]` through a sparse matrix, each state gathering what flows into it."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        inflows = matrix.T.tocsr()
        if device.type == "cuda":
            self._inflows = sparse_tensor(inflows, device)
            return
        # Unsigned indices spare Numba its test for negative ones; narrow ones spare the memory bus.
        index = np.uint32 if inflows.nnz < 2**32 else np.uint64
        self._arrays = inflows.indptr.astype(index), inflows.indices.astype(index), inflows.data
        self._threads = torch.get_num_threads() if inflows.nnz > THREADED_ENTRIES else 1
        shares = np.linspace(0, inflows.nnz, self._threads + 1)[:-1]
        self._bounds = [*np.searchsorted(inflows.indptr, shares), matrix.shape[0]]

    def advance(self, laws: Tensor, steps: int) -> Tensor:
        if laws.is_cuda:
            columns = laws.T.contiguous()
            for _ in range(steps):
                columns = self._inflows @ columns
            return columns.T
        advanced = laws.numpy().copy()
        for row in advanced:
            law, following = row, np.empty_like(row)
            for _ in range(steps):
                in_threads(partial(self._step, law, following), self._threads)
                law, following = following, law
            row[:] = law
        return torch.from_numpy(advanced)

    def _step(self, law: np.ndarray, following: np.ndarray, thread: int, _: int) -> None:
        starts, origins, probabilities = self._arrays
        low, high = self._bounds[thread : thread + 2]
        _gather(starts[low : high + 1], origins, probabilities, law, following[low:high])


@kernel
def _gather(
    starts: np.ndarray,
    origins: np.ndarray,
    probabilities: np.ndarray,
    law: np.ndarray,
    following: np.ndarray,
) -> None:
    for state in range(len(following)):
        total = 0.0
        for entry in range(starts[state], starts[state + 1]):
            total += probabilities[entry] * law[origins[entry]]
        following[state] = total
