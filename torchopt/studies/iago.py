"""IAGO (Villemonteix, Vazquez and Walter): the expected entropy of the maximiser's law.

After the outcome y at x, a conditional path p becomes p + weight(x, ·) (y - p(x)), with the
kriging weights of x. The maximiser's law is the share of these paths that peak at each point.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchopt.kernels.rules import kernel
from torchopt.kernels.threads import in_threads
from torchopt.studies.steps import Step

_HELD = 1 << 26  # path values that the PyTorch version holds at once


def iago(step: Step, num_paths: int = 256, num_fantasies: int = 10) -> Tensor:
    """The expected entropy after each evaluation, negated. The outcomes are equally likely."""
    paths = step.sample(num_paths) - step.mean[:, None]
    observed = paths + step.noise.sqrt()[..., None] * step.normal(num_paths, 1)
    spread = (step.variance + step.noise).sqrt()
    strata = torch.arange(num_fantasies, dtype=spread.dtype, device=spread.device)
    # Relative to the incumbent, in units of the largest deviation, float32 is enough to rank.
    unit = spread.amax(-1)[:, None, None]
    tensors = (
        (paths + step.gain[:, None]).mT / unit,
        step.covariance() / spread[..., None] / unit,
        observed.mT / spread[..., None],
        torch.special.ndtri((strata + 0.5) / num_fantasies),
    )
    entropy = entropy_with_numba if spread.device.type == "cpu" else entropy_with_torch
    return -entropy(*(tensor.float().contiguous() for tensor in tensors))


def entropy_with_torch(paths: Tensor, slopes: Tensor, scores: Tensor, nodes: Tensor) -> Tensor:
    """The mean entropy [replicates, m] over the standardised outcomes `nodes` [k] of each point.

    paths, and their own standardised outcomes `scores`: [replicates, m, count];
    slopes: [replicates, m, m], the move of the mean for each unit of the outcome.
    """
    replicates, size, count = paths.shape
    entropy = paths.new_empty(replicates * size, dtype=torch.float64)
    rows = torch.arange(replicates * size, device=paths.device)
    for chunk in rows.split(max(1, _HELD // (len(nodes) * size * count))):
        member, point = chunk // size, chunk % size
        surprise = nodes[:, None, None] - scores[member, point, None, None]
        moved = torch.addcmul(paths[member, None], slopes[member, point, None, :, None], surprise)
        peaks = moved.argmax(-2)
        tally = peaks.new_zeros(*peaks.shape[:2], size).scatter_add_(
            2, peaks, peaks.new_ones(()).expand_as(peaks)
        )
        entropy[chunk] = torch.special.entr(tally.double() / count).sum(-1).mean(-1)
    return entropy.view(replicates, size)


def entropy_with_numba(paths: Tensor, slopes: Tensor, scores: Tensor, nodes: Tensor) -> Tensor:
    """`entropy_with_torch` on the CPU, where PyTorch's argmax does not vectorise."""
    arrays = [tensor.numpy() for tensor in (paths, slopes, scores, nodes)]
    entropy = np.zeros(paths.shape[:2])
    in_threads(lambda *share: _entropy(*arrays, entropy, *share))
    return torch.from_numpy(entropy)


def _entropy_rows(
    paths: np.ndarray,
    slopes: np.ndarray,
    scores: np.ndarray,
    nodes: np.ndarray,
    entropy: np.ndarray,
    thread: int,
    threads: int,
) -> None:
    replicates, size, count = paths.shape
    surprise, top = np.empty(count, np.float32), np.empty(count, np.float32)
    peaks, tally = np.zeros(count, np.int32), np.zeros(size, np.int32)
    terms = np.zeros(count + 1)
    for hits in range(1, count + 1):
        terms[hits] = -hits / count * math.log(hits / count) / len(nodes)
    total = replicates * size
    for row in range(total * thread // threads, total * (thread + 1) // threads):
        member, point = divmod(row, size)
        for node in nodes:
            for s in range(count):
                surprise[s], top[s] = node - scores[member, point, s], -np.inf
            for j in range(size):
                heights, slope, index = paths[member, j], slopes[member, point, j], np.int32(j)
                for s in range(count):
                    height = heights[s] + slope * surprise[s]
                    peaks[s] = index if height > top[s] else peaks[s]
                    top[s] = max(top[s], height)
            for peak in peaks:
                tally[peak] += 1
            for j in range(size):
                entropy[member, point] += terms[tally[j]]
                tally[j] = 0


_entropy: Callable[..., None] = kernel(_entropy_rows)
