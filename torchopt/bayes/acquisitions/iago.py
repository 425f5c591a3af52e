"""IAGO (Villemonteix, Vazquez and Walter): the expected entropy of the maximiser's law.

After the outcome y at x, a conditional path p becomes p + weight(x, ·) (y - p(x)), with the
kriging weights of x. The maximiser's law is the share of these paths that peak at each point.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.step import Step
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, bits_of, i32, lane, lanes, sync
from torchopt.kernels.launch import here_or_on_cpu, launch, worker_count


class _Paths(NamedTuple):
    """The kernel's arguments. Each row is one point of one replicate."""

    heights: Array  # [replicates, count, m]
    slopes: Array  # [rows, m]: the move of the mean for each deviation of the outcome
    scores: Array  # [rows, count]: each path's own outcome, standardised
    nodes: Array  # [k]
    terms: Array  # [count + 1]: the entropy that so many peaks at one point contribute
    peaks: Array  # [workers, count]
    tally: Array  # [workers, m]

    SCRATCH = ("peaks", "tally")  # type: ignore[misc]


def iago(step: Step, num_paths: int = 256, num_fantasies: int = 10) -> Tensor:
    """Return minus the expected entropy after each evaluation, over equally likely outcomes."""
    paths = step.sample(num_paths) - step.mean[:, None]
    observed = paths + step.noise.sqrt()[..., None] * step.normal(num_paths, 1)
    spread = (step.variance + step.noise).sqrt()
    strata = torch.arange(num_fantasies, dtype=spread.dtype, device=spread.device)
    # Relative to the incumbent, in units of the largest deviation, float32 is enough to rank.
    unit = spread.amax(-1)[:, None, None]
    tensors = (
        (paths + step.gain[:, None]) / unit,
        (step.covariance() / spread[..., None] / unit).flatten(0, 1),
        (observed.mT / spread[..., None]).flatten(0, 1),
        torch.special.ndtri((strata + 0.5) / num_fantasies),
    )

    def run(device: torch.device) -> Tensor:
        entropies = torch.zeros(spread.numel(), num_fantasies, dtype=spread.dtype, device=device)
        shares = torch.arange(num_paths + 1, dtype=spread.dtype, device=device) / num_paths
        workers = min(worker_count(device), len(entropies))
        arrays = [tensor.to(device, torch.float32).contiguous() for tensor in tensors]
        scratch = [shares.new_zeros(workers, n, dtype=torch.int32) for n in paths.shape[1:]]
        job = _Paths._make([*arrays, torch.special.entr(shares), *scratch])
        launch(_entropies, job, entropies, fastmath=True)
        return entropies

    return -here_or_on_cpu(run, spread.device).mean(-1).view_as(spread)


@device_function
def _entropies(job: _Paths, entropies: Array, index: int, worker: int) -> None:
    """Compute the entropy of the maximiser's law after each fantasy at one point.

    The lanes share the paths, and the first lane counts where they peak.
    """
    count, size, slopes = job.heights.shape[1], job.heights.shape[2], job.slopes[index]
    peaks, tally, low_bits = job.peaks[worker], job.tally[worker], 1
    while low_bits < size - 1:
        low_bits = 2 * low_bits + 1
    for k in range(len(job.nodes)):
        for s in range(lane(), count, lanes()):
            heights, surprise = job.heights[index // size, s], job.nodes[k] - job.scores[index, s]
            # An argmax vectorises as a maximum of integers: the bits of the rise above the outer
            # point, which order as it does if it is positive, with the index in the last few.
            level = heights[index % size] + slopes[index % size] * surprise
            top, high_bits = i32(index % size), i32(~low_bits)
            for j in range(size):
                bits = bits_of(heights[j] + slopes[j] * surprise - level)
                top = max(top, i32(bits & high_bits | i32(j)))
            peaks[s] = top & low_bits
        sync()
        if lane() == 0:
            for s in range(count):
                tally[peaks[s]] += 1
            for j in range(size):
                entropies[k] += job.terms[tally[j]]
                tally[j] = 0
        sync()
