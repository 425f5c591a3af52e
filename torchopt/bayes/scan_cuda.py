"""The inner search of two-step EI as one CUDA kernel.

A warp takes an outer point, and each of its lanes a fantasy. The lanes prepare the inner points
together, 32 at a time in shared memory, so that no [outer, k, inner] tensor ever exists.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from torchopt.kernels.cuda_compiler import WARP, compiler, cuda_kernel, launch_warps

Rule = Callable[[Any, Any, Any], Any]


def scan_with_cuda(
    improvement: Rule, real: type, least_share: float, *tensors: Tensor
) -> tuple[Tensor, Tensor]:
    """`best_inner` for one batch dimension, and the winners' rough EI: both [batch, outer, k].

    `improvement` is the rule for EI, which works in the type `real`. An observation leaves
    `least_share` of a variance at least.
    """
    lift = tensors[-1]
    winners, tops = lift.new_empty(lift.shape, dtype=torch.int64), lift.new_empty(lift.shape)
    arrays = [tensor.contiguous() for tensor in tensors]
    rows = lift.shape[0] * lift.shape[1]
    kernel = build_kernel(improvement, real, least_share)
    launch_warps(kernel, rows, lift.device, *arrays, winners, tops)
    return winners, tops


@cache
def build_kernel(improvement: Rule, real: type, least_share: float) -> Any:
    scan = warp_scan(compiler(), real, least_share)
    return cuda_kernel(scan, versions={_improvement: improvement})


def _improvement(gain: Any, sd: Any, inverse_sd: Any) -> Any:
    """Stands in the kernel for the rule that it is built with."""


def warp_scan(cuda: Any, real: Any, least_share: float) -> Callable[..., None]:
    def scan(
        gain: Any,
        variance: Any,
        covariance: Any,
        spread: Any,
        nodes: Any,
        lift: Any,
        winners: Any,
        tops: Any,
    ) -> None:
        gains, slopes = cuda.shared.array(WARP, real), cuda.shared.array(WARP, real)
        sds, inverse_sds = cuda.shared.array(WARP, real), cuda.shared.array(WARP, real)
        outer, inner, count = covariance.shape[1], covariance.shape[2], nodes.shape[0]
        member, point, lane = cuda.blockIdx.x // outer, cuda.blockIdx.x % outer, cuda.threadIdx.x
        inverse_spread = 1.0 / spread[member, point]
        for first_node in range(0, count, WARP):
            # Spare lanes repeat the last fantasy or point, and so change nothing.
            k = min(first_node + lane, count - 1)
            z, rise = real(nodes[k]), real(lift[member, point, k])
            top, winner = real(-1.0), 0
            for first in range(0, inner, WARP):
                j = min(first + lane, inner - 1)
                slope, before = covariance[member, point, j] * inverse_spread, variance[member, j]
                sd = math.sqrt(max(before - slope * slope, least_share * before))
                gains[lane], slopes[lane] = real(gain[member, j]), real(slope)
                sds[lane], inverse_sds[lane] = real(sd), real(1.0) / real(sd)
                cuda.syncwarp()
                for i in range(WARP):
                    value = _improvement(gains[i] + slopes[i] * z - rise, sds[i], inverse_sds[i])
                    if value > top:
                        top, winner = value, first + i
                cuda.syncwarp()
            winners[member, point, k], tops[member, point, k] = winner, top

    return scan
