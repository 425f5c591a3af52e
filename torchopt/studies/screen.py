"""Two-step values in float32: good to about five digits, unless they are below 1e-20 or so.

That is enough to find the few points that could be the best, at a third of the exact cost.
"""

import math
from collections.abc import Callable

import numpy as np
from torch import Tensor

from torchopt.bayes.improvement import expected_improvement
from torchopt.bayes.scan import LEAST_SHARE, single_improvement
from torchopt.bayes.scan_cuda import scan_with_cuda
from torchopt.bayes.two_step import Belief, TwoStep
from torchopt.kernels.cuda_compiler import obstacle
from torchopt.kernels.rules import kernel
from torchopt.kernels.threads import in_threads


def rough_values(criterion: TwoStep, belief: Belief, covariance: Tensor, noise: Tensor) -> Tensor:
    """The values [batch, m] of `criterion.on_finite_set`, with the same outer and inner points."""
    if covariance.is_cuda and obstacle(covariance.device):
        return criterion.on_finite_set(belief, belief, covariance, noise)[0]
    nodes, weights = criterion.fantasies
    spread, lift = criterion.observe(belief, noise)
    tensors = *belief, covariance, spread, nodes, lift
    if covariance.is_cuda:
        tops = scan_with_cuda(single_improvement, np.float32, LEAST_SHARE, *tensors)[1]
    else:
        arrays, tops = [t.contiguous().numpy() for t in tensors], lift.new_empty(lift.shape)
        in_threads(lambda *share: _screen(*arrays, tops.numpy(), *share))
    values = tops.mul_(weights).sum(-1)
    if criterion.reward.counts_first_step:
        values += expected_improvement(belief.gain, belief.variance.sqrt())
    return values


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
