"""The inner search of two-step EI over a finite set: the best point after each fantasy.

After the fantasy z at an outer point, inner point j has the gain `gain[j] + slope[j] z - lift` and
the deviation `sd[j]`, where slope = covariance / spread and sd² = variance - slope². The scan only
ranks, so it uses a float32 polynomial form of EI that vectorises, and the caller evaluates what
matters exactly. Bounds would prune less well: EI has wide plateaus.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import erfcx
from torch import Tensor

from torchopt.bayes.criteria.improvement import DENSITY_AT_ZERO
from torchopt.kernels.lanes import Array, bits_of, f32, float_of, i32, i64, lane, lanes, sync
from torchopt.kernels.launch import here_or_on_cpu, launch, worker_count
from torchopt.kernels.rules import rule

LEAST_SHARE = 1e-14  # of a variance that an observation leaves; anything less is rounding error


class Scan(NamedTuple):
    """A row is a member's outer point. `winners` has no rows if they are not wanted."""

    gain: Array  # [members, inner]
    variance: Array  # [members, inner]
    covariance: Array  # [rows, inner]
    spread: Array  # [rows]
    lift: Array  # [rows, k]
    nodes: Array  # [k]
    winners: Array  # [rows, k]
    scratch: Array  # [workers, 4, inner]

    SCRATCH = ("scratch",)  # type: ignore[misc]


def scan(*moments: Tensor, rank: bool) -> Tensor:
    """The largest EI [..., outer, k] after each fantasy or, with `rank`, the index that has it.

    `moments` are the first six fields of `Scan`, with equal leading shapes. Values are good to
    about five digits, unless they are below 1e-20 or so.
    """
    gain, _, _, spread, lift, nodes = moments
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

    return here_or_on_cpu(run, lift.device).view(lift.shape)


@rule
def _scan_row(job: Scan, tops: Array, index: int, worker: int) -> None:
    """Lanes share the inner points to prepare them, and then the fantasies."""
    member, inner = index // (len(job.spread) // job.gain.shape[0]), job.gain.shape[1]
    gain, slope = job.scratch[worker, 0], job.scratch[worker, 1]
    sd, inverse_sd = job.scratch[worker, 2], job.scratch[worker, 3]
    gains, variances, covariances = job.gain[member], job.variance[member], job.covariance[index]
    inverse_spread = 1 / job.spread[index]
    for j in range(lane(), inner, lanes()):
        exact = covariances[j] * inverse_spread
        gain[j], slope[j] = gains[j], exact
        sd[j] = math.sqrt(f32(max(variances[j] - exact * exact, LEAST_SHARE * variances[j], 1e-37)))
        inverse_sd[j] = f32(1) / sd[j]
    sync()
    for k in range(lane(), len(job.nodes), lanes()):
        z, lift = f32(job.nodes[k]), f32(job.lift[index, k])
        # Positive floats order as their bits do, and only a maximum of integers vectorises.
        if job.winners.shape[0]:
            key = i64(0)  # with the index in its low half; ties go to the first
            for j in range(inner):
                value = _improvement(gain[j] + slope[j] * z - lift, sd[j], inverse_sd[j])
                key = max(key, (i64(bits_of(value)) << 32) + (inner - 1 - j))
            job.winners[index, k] = inner - 1 - (key & 0xFFFFFFFF)
        else:
            top = i32(0)
            for j in range(inner):
                value = _improvement(gain[j] + slope[j] * z - lift, sd[j], inverse_sd[j])
                top = max(top, bits_of(value))
            tops[k] = float_of(top)


def _fit_tail() -> tuple[Any, ...]:
    """The polynomial p, highest power first, with h(-a) ≈ p(a)^-64; closest where h is largest."""
    a = np.linspace(0, 30, 600)
    rest = 1 - a * math.sqrt(math.pi / 2) * erfcx(a / math.sqrt(2))
    root = np.exp((a * a / 2 - np.log(DENSITY_AT_ZERO * rest)) / 64)
    return tuple(map(f32, np.polyfit(a, root, 8, w=1 / root / (1 + (a / 4) ** 8))))


_TAIL = _fit_tail()


@rule
def _improvement(gain: Any, sd: Any, inverse_sd: Any) -> Any:
    """EI with no call and no branch. It is flat beyond ten deviations, lest float32 overflow."""
    a, p = min(abs(gain) * inverse_sd, f32(10)), _TAIL[0]
    for power in range(1, len(_TAIL)):
        p = p * a + _TAIL[power]
    for _ in range(6):
        p *= p
    return max(gain, f32(0)) + sd / p
