"""Which few points could have the largest two-step value, found in float32.

A study needs only the best point. This pass is good to about five digits at a third of the cost of
the optimiser's criterion, which then decides among the points that pass.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchopt.bayes.scan import LEAST_SHARE, single_improvement
from torchopt.bayes.scan_cuda import scan_with_cuda
from torchopt.bayes.two_step import Belief, TwoStep
from torchopt.runtime.cuda import obstacle
from torchopt.runtime.kernels import in_threads, kernel
from torchopt.studies.steps import Step

_PASSING = 4


def shortlist(criterion: TwoStep, step: Step, covariance: Tensor) -> Tensor:
    """The indices [replicates, count] of the unseen points that deserve an exact value.

    EI's own choice is one, since it is the best when every value is too small for float32.
    """
    replicates, size = step.mean.shape
    if covariance.is_cuda and obstacle(covariance.device):
        return torch.arange(size, device=covariance.device).expand(replicates, -1)
    nodes, weights = criterion.fantasies
    belief = Belief(step.gain, step.variance)
    spread, lift = criterion.observe(belief, step.noise)
    tensors = *belief, covariance, spread, nodes, lift
    if covariance.is_cuda:
        tops = scan_with_cuda(single_improvement, np.float32, LEAST_SHARE, *tensors)[1]
    else:
        arrays, tops = [tensor.contiguous().numpy() for tensor in tensors], torch.empty_like(lift)
        in_threads(lambda *share: _screen(*arrays, tops.numpy(), *share))
    values = tops.mul_(weights).sum(-1)
    if criterion.reward.counts_first_step:
        values += step.log_ei.exp()
    values.scatter_(1, step.log_ei.where(step.unseen, -math.inf).argmax(1, keepdim=True), math.inf)
    order = values.where(step.unseen, -math.inf).argsort(descending=True, stable=True)
    return order[:, :_PASSING]


def _screen_rows(
    gain: np.ndarray,
    variance: np.ndarray,
    covariance: np.ndarray,
    spread: np.ndarray,
    nodes: np.ndarray,
    lift: np.ndarray,
    tops: np.ndarray,
    thread: int,
    threads: int,
) -> None:
    replicates, size = gain.shape
    gains, slope = np.empty(size, np.float32), np.empty(size, np.float32)
    sd, inverse_sd = np.empty(size, np.float32), np.empty(size, np.float32)
    total = replicates * size
    for row in range(total * thread // threads, total * (thread + 1) // threads):
        member, point = divmod(row, size)
        variances, covariances = variance[member], covariance[member, point]
        inverse_spread = 1 / spread[member, point]
        for j in range(size):
            exact = covariances[j] * inverse_spread
            gains[j], slope[j] = gain[member, j], exact
            sd[j] = math.sqrt(np.float32(max(variances[j] - exact**2, LEAST_SHARE * variances[j])))
            inverse_sd[j] = np.float32(1) / sd[j]
        for k in range(len(nodes)):
            z, rise, top = np.float32(nodes[k]), np.float32(lift[member, point, k]), np.int32(0)
            for j in range(size):
                value = single_improvement(gains[j] + slope[j] * z - rise, sd[j], inverse_sd[j])
                top = max(top, np.float32(value).view(np.int32))  # a float's would not vectorise
            tops[member, point, k] = np.int32(top).view(np.float32)


_screen: Callable[..., None] = kernel(_screen_rows, fastmath={"contract", "nnan", "nsz"})
