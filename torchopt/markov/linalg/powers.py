"""These functions take many steps at once, by repeated squaring where that is quicker."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.markov.linalg.matrices import Matrix, dense, require_dense, sparse_tensor
from torchopt.runtime.devices import free_memory
from torchopt.runtime.errors import whole_number

Product = Callable[[Tensor, Tensor], Tensor]
Test = Callable[[Tensor, Tensor], Tensor]  # (powers, whose they are in the batch) -> passed
PRODUCT_SPEEDUP = 15  # multiplications in a matrix product, for the price of one in a single step
STEP_OVERHEAD = 20_000  # a call into PyTorch, in multiplications
MANTISSA_BITS, LARGEST_EXPONENT = 53, 1023


def step_count(name: str, value: Any, least: int = 0) -> int:
    """Check a number of steps. It may pass 64 bits, since squaring reaches far beyond them."""
    is_vast = isinstance(value, int | float) and 2**MANTISSA_BITS < value < math.inf
    return int(value) if is_vast else whole_number(name, value, least)


def compose(first: Tensor, second: Tensor) -> Tensor:
    """Multiply two transition matrices, and rescale the rows so that rounding does not build up."""
    product = first @ second
    return product.div_(product.sum(-1, keepdim=True))


def matrix_power(matrix: Tensor, steps: int) -> Tensor:
    """Raise `matrix` to a power of at least 1."""
    power = matrix
    for bit in bin(steps)[3:]:
        power = compose(power, power)
        if bit == "1":
            power = compose(power, matrix)
    return power


def law_after(matrix: Matrix, law: Tensor, steps: int) -> Tensor:
    """Return `law` Pⁿ, found a step at a time or by squaring, whichever is less work."""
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
        inflows = sparse_tensor(matrix.T.tocsr(), device)
        return sparse_steps(inflows, law.reshape(-1, n), steps).reshape(law.shape)
    rows = law[..., None, :]
    for _ in range(steps):
        rows = rows @ matrix
    return rows[..., 0, :]


def sparse_steps(inflows: Tensor, laws: Tensor, steps: int) -> Tensor:
    """Advance laws `[k, n]` by `steps`, through the matrix whose transpose is `inflows`."""
    columns = laws.T.clone(memory_format=torch.contiguous_format).squeeze(1)
    spare = torch.zeros_like(columns)
    multiply = Tensor.addmv_ if len(laws) == 1 else Tensor.addmm_  # the first is much faster
    for _ in range(steps):
        columns, spare = multiply(spare, inflows, columns, beta=0), columns
    return columns.view(laws.shape[::-1]).T


def first_power(matrices: Tensor, reached: Test, product: Product = compose) -> Tensor:
    """Return the least n ≥ 1 at which Pⁿ passes the test `reached`, for each matrix of a batch.

    Every later power must pass too. It squares until the test passes, and then finds the bits of n
    from the highest, as many as a float64 has. Beyond float64's range the result is inf.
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
        if torch.allclose(squares[-1], squares[-2], rtol=1e-13, atol=0):
            break  # settled for good: what would still change has underflowed
    return steps


def _bisect(
    squares: list[Tensor], members: Tensor, exponent: int, reached: Test, product: Product
) -> Tensor | float:
    """Bisect for the first power that passes the test, between 2^(exponent − 1) and 2^exponent."""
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
