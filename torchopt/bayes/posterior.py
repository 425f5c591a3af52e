"""A Gaussian process conditioned on data.

Points are [..., m, d], where `...` ends with the batch shape of the process.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torchopt.bayes.improvement import log_expected_improvement
from torchopt.bayes.kernels import correlation


class Prior(Protocol):
    def moments(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance, which broadcast against [..., m]."""

    def covariance(self, a: Tensor, b: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Stationary:
    """A prior with `lengthscale` [..., d], and a constant `variance` and `mean` [...]."""

    kernel: str
    lengthscale: Tensor
    variance: Tensor
    mean: Tensor

    def moments(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return self.mean[..., None], self.variance[..., None]

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        lengthscale = self.lengthscale[..., None, :]
        return self.variance[..., None, None] * correlation(self.kernel, a, b, lengthscale)


class Prediction(NamedTuple):
    """`whitened` [..., m, n] is the covariance with the data, in the basis that makes it white."""

    points: Tensor
    mean: Tensor
    variance: Tensor
    whitened: Tensor

    def part(self, rows: slice) -> "Prediction":
        return Prediction(
            self.points[..., rows, :],
            self.mean[..., rows],
            self.variance[..., rows],
            self.whitened[..., rows, :],
        )


class Posterior:
    """`prior`, given `y` [..., n] seen at `x` [..., n, d] with noise variances `noises` [..., n].

    `noise` [...] is the variance to expect of the next observation.
    """

    def __init__(self, prior: Prior, x: Tensor, y: Tensor, noises: Tensor, noise: Tensor) -> None:
        self.prior, self.x, self.y, self.noises, self.noise = prior, x, y, noises, noise
        self._inputs = x
        self._upper = _factor(prior.covariance(x, x) + noises.diag_embed()).mT
        self._residual = self._whiten((y - prior.moments(x)[0])[..., None, :])

    def at(self, points: Tensor) -> Prediction:
        mean, variance = self.prior.moments(points)
        whitened = self._whiten(self.prior.covariance(points, self._inputs))
        left = variance - torch.linalg.vecdot(whitened, whitened)
        mean = mean + torch.linalg.vecdot(whitened, self._residual)
        return Prediction(points, mean, torch.maximum(left, 1e-15 * variance), whitened)

    def marginals(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance [..., m] at any number of points, in bounded memory."""
        chunks = points.split((1 << 21) // self.y.shape[-1] + 1, -2)
        means, variances = zip(*(self.at(chunk)[1:3] for chunk in chunks), strict=True)
        return torch.cat(means, -1), torch.cat(variances, -1)

    def covariance(self, a: Prediction, b: Prediction) -> Tensor:
        return self.prior.covariance(a.points, b.points) - a.whitened @ b.whitened.mT

    def log_expected_improvement(self, points: Tensor, incumbent: Tensor) -> Tensor:
        """log EI [..., m] over `incumbent` [...]."""
        _, mean, variance, _ = self.at(points)
        return log_expected_improvement(mean - incumbent[..., None], variance.sqrt())

    def fitted(self) -> Tensor:
        """The mean [..., n] at the observed points."""
        return self.y - self.noises * self._weights()

    def incumbent(self) -> Tensor:
        """The largest mean at an observed point: without noise, the best observation."""
        return self.fitted().amax(-1)

    def leave_one_out(self) -> tuple[Tensor, Tensor]:
        """The mean and variance [..., n] of each observation, given the others."""
        variance = 1 / torch.cholesky_inverse(self._upper, upper=True).diagonal(0, -2, -1)
        return self.y - variance * self._weights(), variance

    def given(self, x: Tensor, y: Tensor, noises: Tensor) -> "Posterior":
        return Posterior(
            self.prior,
            torch.cat([self.x, x], -2),
            torch.cat([self.y, y], -1),
            torch.cat([self.noises, noises], -1),
            self.noise,
        )

    def _weights(self) -> Tensor:
        return torch.linalg.solve_triangular(self._upper, self._residual.mT, upper=True)[..., 0]

    def _whiten(self, rows: Tensor) -> Tensor:
        # Solving, not multiplying by an inverse, keeps variances of 1e-12 meaningful. Without a
        # batch, all rows go into one solve, since broadcasting would copy the factor.
        stacked = rows.flatten(end_dim=-2) if self._upper.ndim == 2 else rows
        solved = torch.linalg.solve_triangular(self._upper, stacked, upper=True, left=False)
        return solved.contiguous().view(rows.shape) if self._upper.ndim == 2 else solved


def _factor(covariance: Tensor) -> Tensor:
    """Cholesky factors, with a jitter on just those members that rounding has made indefinite."""
    factor, failed = torch.linalg.cholesky_ex(covariance)
    for jitter in (1e-12, 1e-10, 1e-8, 1e-6, 1e-4):
        if not failed.any():
            break
        extra = jitter * covariance.diagonal(0, -2, -1) * (failed > 0)[..., None]
        covariance = covariance + extra.diag_embed()
        factor, failed = torch.linalg.cholesky_ex(covariance)
    return factor
