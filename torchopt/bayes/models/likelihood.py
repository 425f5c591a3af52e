"""The marginal likelihood of the default model, with its gradient in closed form.

Hyperparameters are logarithms [..., d + 2]: the length scales, the variance and the noise variance.
The constant mean is not among them: it has a closed form too. Unlike GPyTorch's marginal
likelihood, this needs no autograd, and a member that cannot be factored spoils no other.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from torchopt.bayes.models.kernels import distances

NUGGET = 1e-12  # of the variance: about the least that keeps a Cholesky factor in float64


class Likelihood(NamedTuple):
    """The likelihood of `y` [..., n] at `x` [..., n, d].

    `known` [..., n] has each observation's noise variance, or NaN where it is to be fitted.
    """

    kernel: str
    x: Tensor
    y: Tensor
    known: Tensor

    def part(self, *index: Any) -> "Likelihood":
        """Return the likelihood of the observations that `index` picks from [..., n]."""
        return Likelihood(self.kernel, self.x[*index, :], self.y[index], self.known[index])

    def noises(self, hyperparameters: Tensor) -> Tensor:
        """Return each observation's noise variance [..., n], with the nugget added."""
        variance, noise = hyperparameters[..., -2:].exp().split(1, -1)
        return torch.where(self.known.isnan(), noise, self.known) + NUGGET * variance

    def __call__(self, hyperparameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log likelihood, its gradient, and the best constant mean.

        The logarithm leaves out its constant, and is -inf where the covariance cannot be factored.
        """
        lengthscale, variance, noise = hyperparameters.exp().split([self.x.shape[-1], 1, 1], -1)
        scaled = self.x / lengthscale[..., None, :]
        covariance, derivative = _correlation(self.kernel, distances(scaled, scaled))
        covariance *= variance[..., None]
        covariance.diagonal(0, -2, -1).add_(self.noises(hyperparameters))
        factor, failed = torch.linalg.cholesky_ex(covariance)
        pivots = factor.diagonal(0, -2, -1)
        pivots.masked_fill_(failed[..., None] > 0, 1)  # a zero would make the inversion raise
        precision = torch.cholesky_inverse(factor)

        weights = precision.sum(-1)
        mean = vecdot(weights, self.y) / weights.sum(-1)
        residual = self.y - mean[..., None]
        alpha = torch.cholesky_solve(residual[..., None], factor)
        misfit = vecdot(alpha[..., 0], residual)
        value = -0.5 * misfit - pivots.log().sum(-1)

        # The derivative in any parameter is -tr(excess × d covariance) / 2.
        excess = precision.addcmul_(alpha, alpha.mT, value=-1)
        diagonal = excess.diagonal(0, -2, -1)
        by_noise = -0.5 * noise * (diagonal * self.known.isnan()).sum(-1, keepdim=True)
        by_known = -0.5 * (diagonal * self.known).nansum(-1, keepdim=True)
        by_scale = 0.5 * (misfit[..., None] - self.y.shape[-1])  # of the whole covariance
        pull = derivative.mul_(excess)
        spread = scaled * pull.sum(-1, keepdim=True) - pull @ scaled
        by_length = 2 * variance * (scaled * spread).sum(-2)
        gradient = torch.cat([by_length, by_scale - by_noise - by_known, by_noise], -1)
        return value.masked_fill(failed > 0, -math.inf), gradient, mean


def _correlation(kernel: str, r: Tensor) -> tuple[Tensor, Tensor]:
    """Return the kernel at distances `r`, and its derivative in r²."""
    if kernel == "rbf":
        value = r.square_().mul_(-0.5).exp_()
        return value, -0.5 * value
    decay = r.mul_(math.sqrt(int(kernel[-2]))).neg().exp_()
    if kernel == "matern12":
        return decay, (-0.5 * decay / r).masked_fill_(r < 1e-7, 0)  # the cusp has no derivative
    linear = torch.addcmul(decay, r, decay)
    if kernel == "matern32":
        return linear, decay.mul_(-1.5)
    return torch.addcmul(linear, r.square_(), decay, value=1 / 3), linear.mul_(-5 / 6)
