"""The inner search of two-step EI over a finite set: which point is best after each fantasy.

After the fantasy z at an outer point, inner point j has the gain `gain[j] + slope[j] z - lift` and
the deviation `sd[j]`, where slope = covariance / spread and sd² = variance - slope². The scan only
ranks, so on the CPU it uses a polynomial form of EI that the compiler can vectorise, and the
caller evaluates the winner exactly. Bounds would prune less well: EI has wide plateaus.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import erfcx
from torch import Tensor

from torchopt.bayes.improvement import DENSITY_AT_ZERO, expected_improvement
from torchopt.bayes.scan_cuda import scan_with_cuda
from torchopt.kernels.cuda_compiler import obstacle
from torchopt.kernels.rules import kernel, rule
from torchopt.kernels.threads import in_threads

LEAST_SHARE = 1e-14  # of a variance that an observation leaves; anything less is rounding error
_CHUNK = 1 << 24  # elements of [outer, k, inner] that the PyTorch scan holds at once
_WORTH_THREADS = 1 << 21


def best_inner(
    gain: Tensor, variance: Tensor, covariance: Tensor, spread: Tensor, nodes: Tensor, lift: Tensor
) -> Tensor:
    """The index [..., outer, k] of the inner point with the largest EI after each fantasy.

    gain, variance: [..., inner]; covariance: [..., outer, inner]; spread: [..., outer];
    nodes: [k]; lift: [..., outer, k]. The leading shapes must be equal.
    """
    outer, inner = covariance.shape[-2:]
    scan = _scan_with_numba if covariance.device.type == "cpu" else _scan_on_gpu
    winners = scan(
        gain.detach().reshape(-1, inner),
        variance.detach().reshape(-1, inner),
        covariance.detach().reshape(-1, outer, inner),
        spread.detach().reshape(-1, outer),
        nodes,
        lift.detach().reshape(-1, outer, len(nodes)),
    )
    return winners.view(lift.shape)


def deviation_after(variance: Tensor, slope: Tensor) -> Tensor:
    return torch.maximum(variance - slope * slope, LEAST_SHARE * variance).sqrt()


def scan_with_torch(
    gain: Tensor, variance: Tensor, covariance: Tensor, spread: Tensor, nodes: Tensor, lift: Tensor
) -> Tensor:
    """`best_inner` for one batch dimension on any device, a bounded number of rows at a time."""
    batch, outer, inner = covariance.shape
    winners = torch.empty(lift.shape, dtype=torch.int64, device=lift.device)
    rows = torch.arange(batch * outer, device=lift.device)
    for chunk in rows.split(max(1, _CHUNK // (inner * len(nodes)))):
        member, point = chunk // outer, chunk % outer
        slope = covariance[member, point, None] / spread[member, point, None, None]
        after = torch.addcmul(gain[member, None], slope, nodes[:, None])
        after -= lift[member, point, :, None]
        sd = deviation_after(variance[member, None], slope)
        winners[member, point] = expected_improvement(after, sd).argmax(-1)
    return winners


def _scan_on_gpu(*tensors: Tensor) -> Tensor:
    if obstacle(tensors[0].device):
        return scan_with_torch(*tensors)
    return scan_with_cuda(rough_improvement, np.float64, LEAST_SHARE, *tensors)[0]


def _scan_with_numba(*tensors: Tensor) -> Tensor:
    arrays = [tensor.contiguous().numpy() for tensor in tensors]
    winners = np.empty(tensors[-1].shape, np.int64)
    is_large = winners.size * tensors[0].shape[-1] > _WORTH_THREADS
    in_threads(partial(_scan, *arrays, winners), None if is_large else 1)
    return torch.from_numpy(winners)


def _fit_tail() -> tuple[float, ...]:
    """The polynomial p, highest power first, with h(-a) ≈ p(a)^-64; closest where h is largest."""
    a = np.linspace(0, _REACH, 600)
    rest = 1 - a * math.sqrt(math.pi / 2) * erfcx(a / math.sqrt(2))
    root = np.exp((a * a / 2 - np.log(DENSITY_AT_ZERO * rest)) / 64)
    return tuple(np.polyfit(a, root, 8, w=1 / root / (1 + (a / 4) ** 8)).tolist())


_REACH = 30.0
_TAIL = _fit_tail()


def rough_improvement_in(real: Any, reach: float) -> Callable[..., Any]:
    """EI in the type `real`, with no call and no branch, to about five digits where it matters.

    It is flat beyond `reach` deviations, which must be few enough for `real` not to overflow.
    """
    tail, far, zero = tuple(map(real, _TAIL)), real(reach), real(0)

    @rule
    def improvement(gain: float, sd: float, inverse_sd: float) -> float:
        a = min(abs(gain) * inverse_sd, far)
        p = tail[0]
        for power in range(1, len(tail)):
            p = p * a + tail[power]
        for _ in range(6):
            p *= p
        return max(gain, zero) + sd / p

    improvement.__qualname__ += f"_{real.__name__}"  # compilers tell functions apart by name
    return improvement


rough_improvement = rough_improvement_in(np.float64, _REACH)
single_improvement = rough_improvement_in(np.float32, 10.0)


def _scan_rows(
    gain: np.ndarray,
    variance: np.ndarray,
    covariance: np.ndarray,
    spread: np.ndarray,
    nodes: np.ndarray,
    lift: np.ndarray,
    winners: np.ndarray,
    thread: int,
    threads: int,
) -> None:
    batch, outer, inner = covariance.shape
    slope, sd, inverse_sd = np.empty(inner), np.empty(inner), np.empty(inner)
    mask = 1
    while mask < inner:
        mask = 2 * mask + 1
    for row in range(batch * outer * thread // threads, batch * outer * (thread + 1) // threads):
        member, point = divmod(row, outer)
        gains, variances, covariances = gain[member], variance[member], covariance[member, point]
        inverse_spread = 1 / spread[member, point]
        for j in range(inner):
            slope[j] = covariances[j] * inverse_spread
            sd[j] = math.sqrt(max(variances[j] - slope[j] ** 2, LEAST_SHARE * variances[j]))
            inverse_sd[j] = 1 / sd[j]
        for k in range(len(nodes)):
            z, rise, top = nodes[k], lift[member, point, k], 0
            for j in range(inner):
                value = rough_improvement(gains[j] + slope[j] * z - rise, sd[j], inverse_sd[j])
                # Positive floats order as their bits do. With the index in the lowest bits, an
                # argmax becomes an integer maximum, which vectorises; ties go to the first.
                top = max(top, (int(np.float64(value).view(np.int64)) | mask) - j)
            winners[member, point, k] = min(mask - (top & mask), inner - 1)


_scan: Callable[..., None] = kernel(_scan_rows, fastmath={"contract", "nnan", "nsz"})
