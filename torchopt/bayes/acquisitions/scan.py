"""The inner search of two-step EI over a finite set: the best point after each fantasy.

After the fantasy z at an outer point, inner point j has the gain `gain[j] + slope[j] z - rise` and
the deviation `sd[j]`, where slope = covariance / spread and sd² = variance - slope². The scan only
ranks, so it uses a polynomial form of EI that vectorises, and the caller evaluates what
matters exactly. Bounds would prune less well: EI has wide plateaus.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import erfcx
from torch import Tensor

from torchopt.bayes.acquisitions.normal import DENSITY_AT_ZERO
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import (
    Array,
    bits_of,
    f32,
    float_of,
    from_lane,
    i32,
    i64,
    lane,
    lanes,
    sync,
    u64,
)
from torchopt.kernels.launch import here_or_on_cpu, launch, worker_count
from torchopt.runtime.devices import CPU

LEAST_SHARE = 1e-14  # of a variance that an observation leaves; anything less is rounding error
_WORTH_A_GPU = 1 << 24  # combinations of an outer point, a fantasy and an inner point


class Scan(NamedTuple):
    """The kernel's arguments. A row is one outer point; `winners` is empty if it is not wanted."""

    gain: Array  # [members, inner]
    variance: Array  # [members, inner]
    covariance: Array  # [rows, inner]
    spread: Array  # [rows]
    rise: Array  # [rows, k]
    nodes: Array  # [k]
    winners: Array  # [rows, k]
    scratch: Array  # [workers, 4, inner]

    SCRATCH = ("scratch",)  # type: ignore[misc]


def scan(*moments: Tensor, rank: bool) -> Tensor:
    """Return the largest EI [..., outer, k] after each fantasy or, with `rank`, its index.

    `moments` are the first six fields of `Scan`, with equal leading shapes. Values are good to
    about five digits, unless they are below 1e-20 or so.
    """
    gain, _, _, spread, rise, nodes = moments
    inner, rows = gain.shape[-1], spread.numel()
    shapes = [(-1, inner)] * 3 + [(rows,), (rows, -1), (-1,)]
    flat = [t.detach().reshape(s).contiguous() for t, s in zip(moments, shapes, strict=True)]

    def run(device: torch.device) -> Tensor:
        tops = torch.zeros(rows, len(nodes), dtype=torch.float32, device=device)
        winners = tops.new_zeros(rows * rank, len(nodes), dtype=torch.int64)
        scratch = tops.new_empty(min(worker_count(device), rows), 4, inner)
        job = Scan._make([*(t.to(device) for t in flat), winners, scratch])
        launch(_scan_row, job, tops, fastmath=True)
        return winners if rank else tops

    # One optimiser's scan takes the CPU a millisecond, which no compilation for CUDA would repay.
    is_small = gain.numel() == inner and rise.numel() * inner < _WORTH_A_GPU
    return here_or_on_cpu(run, CPU if is_small else rise.device).to(rise.device).view(rise.shape)


@device_function
def _scan_row(job: Scan, tops: Array, index: int, worker: int) -> None:
    """Condition the inner points on one outer point, then find the best after each fantasy."""
    member, inner = index // (len(job.spread) // job.gain.shape[0]), job.scratch[worker]
    gains, variances, covariances = job.gain[member], job.variance[member], job.covariance[index]
    gain, slope, sd, inverse_sd = inner[0], inner[1], inner[2], inner[3]
    inverse_spread = 1 / job.spread[index]
    for j in range(lane(), len(gains), lanes()):
        exact = covariances[j] * inverse_spread
        gain[j], slope[j] = gains[j], exact
        sd[j] = math.sqrt(f32(max(variances[j] - exact * exact, LEAST_SHARE * variances[j], 1e-37)))
        inverse_sd[j] = f32(1) / sd[j]
    sync()
    if job.winners.shape[0]:
        _find_winners(inner, job.nodes, job.rise[index], job.winners[index])
    else:
        _find_tops(inner, job.nodes, job.rise[index], tops)


@device_function
def _find_winners(inner: Array, nodes: Array, rises: Array, winners: Array) -> None:
    """Store the index of the best inner point after each fantasy. Lanes share the fantasies.

    It works in float64, since rounding among near ties would make an acquisition's value jitter.
    """
    gain, slope, sd, inverse_sd, last = inner[0], inner[1], inner[2], inner[3], inner.shape[1] - 1
    for k in range(lane(), len(nodes), lanes()):
        # Positive floats order as their bits do, and only a maximum of integers vectorises.
        z, rise, key = nodes[k], rises[k], i64(0)
        for j in range(last + 1):
            bits = _improvement(gain[j] + slope[j] * z - rise, sd[j], inverse_sd[j])
            key = max(key, (i64(bits) << 32) + (last - j))  # ties go to the first
        winners[k] = last - (key & 0xFFFFFFFF)


@device_function
def _find_tops(inner: Array, nodes: Array, rises: Array, tops: Array) -> None:
    """Store the largest EI after each fantasy. Lanes share the inner points.

    Four fantasies go together, which halves a GPU's instructions: they share a point's loads.
    """
    gains, slopes, sds, inverse_sds, last = inner[0], inner[1], inner[2], inner[3], len(nodes) - 1
    for a in range(0, len(nodes), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        z = f32(nodes[a]), f32(nodes[b]), f32(nodes[c]), f32(nodes[d])
        rise = f32(rises[a]), f32(rises[b]), f32(rises[c]), f32(rises[d])
        top_a = top_b = top_c = top_d = i32(0)
        for column in range(lane(), len(gains), lanes()):
            j = u64(column)  # which needs no test for a negative index
            gain, slope, sd, inverse_sd = gains[j], slopes[j], sds[j], inverse_sds[j]
            top_a = max(top_a, _improvement(gain + slope * z[0] - rise[0], sd, inverse_sd))
            top_b = max(top_b, _improvement(gain + slope * z[1] - rise[1], sd, inverse_sd))
            top_c = max(top_c, _improvement(gain + slope * z[2] - rise[2], sd, inverse_sd))
            top_d = max(top_d, _improvement(gain + slope * z[3] - rise[3], sd, inverse_sd))
        found = _lane_max(top_a), _lane_max(top_b), _lane_max(top_c), _lane_max(top_d)
        if lane() == 0:
            tops[a], tops[b], tops[c], tops[d] = found


@device_function
def _lane_max(bits: int) -> float:
    """Return the largest of the lanes' positive floats, which are given as their `bits`."""
    distance = lanes() >> 1
    while distance:
        bits = max(bits, from_lane(bits, lane() ^ distance))
        distance >>= 1
    return float_of(bits)


def _fit_tail() -> tuple[Any, ...]:
    """Return the coefficients, highest power first, of a polynomial p with h(-a) ≈ p(a)^64.

    h is EI for a unit deviation. The fit is closest where h is largest.
    """
    a = np.linspace(0, 10, 600)
    rest = 1 - a * math.sqrt(math.pi / 2) * erfcx(a / math.sqrt(2))
    root = np.exp((np.log(DENSITY_AT_ZERO * rest) - a * a / 2) / 64)
    return tuple(map(f32, np.polyfit(a, root, 8, w=1 / root / (1 + (a / 4) ** 8))))


_TAIL = _fit_tail()


@device_function
def _improvement(gain: Any, sd: Any, inverse_sd: Any) -> Any:
    """Approximate EI without a call, a branch or a division, and return the float's bits.

    The approximation is flat beyond ten deviations.
    """
    a, p = min(abs(gain) * inverse_sd, f32(10)), _TAIL[0]
    for power in range(1, len(_TAIL)):
        p = p * a + _TAIL[power]
    for _ in range(6):
        p *= p
    return bits_of(max(gain, f32(0)) + sd * p)
