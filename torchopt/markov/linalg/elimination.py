"""This module solves for stationary laws by the elimination of Grassmann, Taksar and Heyman (GTH).

States are censored one by one. Each pivot is the sum of the ways out of a state, never 1 − P(x, x),
so nothing is subtracted and every entry of the law keeps its relative accuracy, however stiff the
chain.
"""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchopt.kernels.jit import device_function, kernel
from torchopt.markov.linalg.matrices import sources

BLOCK = 96
SAFE_FLOW = 1e-290  # underflow drops terms below 1e-308, which flows above this cannot feel
ZERO_EXPONENT = -(1 << 60)


def eliminate_in_blocks(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the stationary laws of a dense batch, and which of them can be trusted.

    It runs at the speed of a matrix product. A law is not trusted if its chain is reducible or
    comes near the ends of float64's range.
    """
    n = matrix.shape[-1]
    work = matrix.reshape(-1, n, n).clone()
    blocks = [(start, min(start + BLOCK, n - 1)) for start in range(0, n - 1, BLOCK)]
    least_pivot = work.new_ones(len(work))
    for start, stop in blocks:
        onward, inward = work[:, start:stop, stop:], work[:, stop:, start:stop]
        visits, pivots = _expected_visits(work[:, start:stop, start:stop], onward.sum(-1))
        least_pivot = torch.minimum(least_pivot, pivots.amin(-1))
        inward.copy_(inward @ visits)
        work[:, stop:, stop:].baddbmm_(inward, onward)
    law = work.new_ones(len(work), 1, n)
    for start, stop in reversed(blocks):
        law[..., start:stop] = law[..., stop:] @ work[:, stop:, start:stop]
    law = law[:, 0] / law.sum(-1)
    trusted = law.amin(-1) * least_pivot > SAFE_FLOW
    return law.reshape(matrix.shape[:-1]), trusted.reshape(matrix.shape[:-2])


def solve_in_blocks(moves: Tensor, exits: Tensor, rewards: Tensor) -> Tensor:
    """Solve (I − moves) X = rewards. `exits` is 1 minus the sum of each row of `moves`."""
    n = len(moves)
    work = torch.cat([moves, exits[:, None], rewards], 1)
    blocks = [(start, min(start + BLOCK, n)) for start in range(0, n, BLOCK)]
    for start, stop in blocks:
        onward = work[start:stop, stop:]
        leaving = onward[:, : n + 1 - stop].sum(1)
        visits, _ = _expected_visits(work[None, start:stop, start:stop], leaving[None])
        onward.copy_(visits[0] @ onward)
        work[stop:, stop:].addmm_(work[stop:, start:stop], onward)
    sums = work[:, n + 1 :].clone()
    for start, stop in reversed(blocks):
        sums[start:stop] += work[start:stop, stop:n] @ sums[stop:]
    return sums


def _expected_visits(block: Tensor, exits: Tensor) -> tuple[Tensor, Tensor]:
    """Return (I − block)⁻¹ and its pivots, computed without any subtraction."""
    size = block.shape[-1]
    panel = torch.cat([block, exits[..., None]], -1)
    pivots = []
    for k in range(size):
        row = panel[:, k : k + 1, k + 1 :]
        pivots.append(row.sum(-1, keepdim=True))
        panel[:, k + 1 :, k + 1 :].addcmul_(panel[:, k + 1 :, k : k + 1], row.div_(pivots[-1]))
    factors = -panel[..., :size]
    diagonal = factors.diagonal(dim1=-2, dim2=-1).copy_(torch.cat(pivots, -1)[:, 0])
    identity = torch.eye(size, dtype=block.dtype, device=block.device)
    half = torch.linalg.solve_triangular(factors, identity, upper=False)
    return torch.linalg.solve_triangular(factors, half, upper=True, unitriangular=True), diagonal


def bandwidth(graph: sparse.csr_array) -> int:
    return int(abs(sources(graph) - graph.indices).max())


def eliminate_in_band(graph: sparse.csr_array) -> np.ndarray:
    """Return the stationary law of an irreducible chain, in n × bandwidth² operations.

    Each number is a mantissa with a 64-bit exponent of its own, so nothing underflows: two wells
    joined by a pass of probability 1e-5000 still get their right shares.
    """
    n, width = graph.shape[0], bandwidth(graph)
    stride = min(2 * width, n)  # entry (x, y) lies at x * stride + y; no two in the band collide
    mantissas = np.zeros(n * (stride + 1))
    exponents = np.full(len(mantissas), ZERO_EXPONENT)
    places = sources(graph).astype(np.int64) * stride + graph.indices
    mantissas[places], exponents[places] = np.frexp(graph.data)
    law, scale = _band_law(mantissas, exponents, n, width, stride)
    law = np.ldexp(law, np.maximum(scale - scale.max(), -2000).astype(np.int32))
    return law / law.sum()


@device_function
def _power_of_two(exponent: int) -> float:
    """Return 2 ** exponent for exponents up to 0, built from its bits so that loops vectorise."""
    return np.int64((max(exponent, -1023) + 1023) << 52).view(np.float64)


@device_function
def _add(a: float, a_exponent: int, b: float, b_exponent: int) -> tuple[float, int]:
    top = max(a_exponent, b_exponent)
    return a * _power_of_two(a_exponent - top) + b * _power_of_two(b_exponent - top), top


@device_function
def _divide(a: float, a_exponent: int, b: float, b_exponent: int) -> tuple[float, int]:
    mantissa, shift = math.frexp(a / b)
    return mantissa, a_exponent - b_exponent + shift if a > 0 else ZERO_EXPONENT


@kernel
def _band_law(
    mantissas: np.ndarray, exponents: np.ndarray, n: int, width: int, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    for k in range(n - 1):
        reach = min(width, n - 1 - k)
        start = k * stride + k + 1
        row, row_scale = mantissas[start : start + reach], exponents[start : start + reach]
        pivot, pivot_scale = 0.0, ZERO_EXPONENT
        for j in range(reach):
            row[j], row_scale[j] = _divide(row[j], row_scale[j], 1.0, 0)
            pivot, pivot_scale = _add(pivot, pivot_scale, row[j], row_scale[j])
        for i in range(k + 1, k + 1 + reach):
            at = i * stride + k
            if mantissas[at] == 0:
                continue
            share, share_scale = _divide(mantissas[at], exponents[at], pivot, pivot_scale)
            mantissas[at], exponents[at] = share, share_scale
            into, into_scale = mantissas[at + 1 :], exponents[at + 1 :]
            for j in range(reach):
                into[j], into_scale[j] = _add(
                    into[j], into_scale[j], share * row[j], share_scale + row_scale[j]
                )
    law, scale = np.ones(n), np.zeros(n, np.int64)
    for k in range(n - 2, -1, -1):
        total, total_scale = 0.0, ZERO_EXPONENT
        for i in range(k + 1, min(k + width + 1, n)):
            at = i * stride + k
            total, total_scale = _add(
                total, total_scale, law[i] * mantissas[at], scale[i] + exponents[at]
            )
        law[k], scale[k] = _divide(total, total_scale, 1.0, 0)
    return law, scale
