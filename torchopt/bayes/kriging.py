"""Fitting a Gaussian process to data in the unit cube, one fit for each member of a batch."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchopt.bayes.ascent import ascend
from torchopt.bayes.box import Box
from torchopt.bayes.kernels import KERNELS
from torchopt.bayes.likelihood import Evidence
from torchopt.bayes.posterior import Posterior, Stationary
from torchopt.runtime.errors import choose
from torchopt.runtime.seeds import generator

SUBSET = 200  # observations that are enough to choose among starts
_ENOUGH = 1000  # and to fit hyperparameters; the posterior uses them all

# For a length scale, the variance and the noise variance, with standardised outcomes.
_LEAST = (5e-3, 1e-2, 1e-14)
_MOST = (1e2, 1e5, 2.0)
_PRIOR_PRECISION = (1 / 1.0**2, 1 / 3.0**2, 0.0)
_NOISE_TILT = 0.15  # nats for each e-fold of noise, so that noise needs evidence
_QUIET, _NOISY = 1e-12, 0.05


@dataclass(frozen=True)
class Kriging:
    """A fit. `hyperparameters` [..., d + 2] can start the next one.

    `evidence` [...] is the log posterior density in the units of y, and -inf where the fit failed.
    """

    posterior: Posterior
    hyperparameters: Tensor
    evidence: Tensor

    @property
    def failed(self) -> Tensor:
        return ~self.evidence.isfinite()


def fit_kriging(
    x: Tensor,
    y: Tensor,
    kernel: str = "matern52",
    *,
    noise: Tensor | float = math.nan,
    lengthscale: Tensor | float = math.nan,
    variance: float = math.nan,
    least_noise: float = 0.0,
    start: Tensor | None = None,
) -> Kriging:
    """Fit `y` [..., n] at `x` [..., n, d] by the largest posterior density.

    The `noise` variances [..., n], `lengthscale` [d] and `variance` are fitted where they are NaN.
    A fitted noise is at least `least_noise` times the variance of `y`.
    Each member is fitted from a quiet start and a noisy one; `start` replaces the nearer of them.
    """
    centre = y.mean(-1, keepdim=True)
    scale = y.var(-1, correction=0, keepdim=True)
    scale = torch.where(scale > 0, scale, 1)
    standard, known = (y - centre) / scale.sqrt(), (noise / scale).expand_as(y)
    data = Evidence(choose("kernel", kernel, KERNELS), x - 0.5, standard, known)
    domain = _domain(x, lengthscale, variance / scale)
    domain.low[..., -1] = math.log(max(least_noise, _LEAST[-1]))

    starts = _starts(x, y.shape[:-1], start).clamp(domain.low, domain.high)
    if y.shape[-1] > SUBSET:
        starts = _best_fit(data.part(some_rows(y, SUBSET)), starts, domain)[0][None]
    used = data.part(some_rows(y, _ENOUGH)) if y.shape[-1] > _ENOUGH else data
    hyperparameters, evidence = _best_fit(used, starts, domain)

    mean = centre + scale.sqrt() * used.log_likelihood(hyperparameters).mean[..., None]
    natural = hyperparameters.exp()
    prior = Stationary(kernel, natural[..., :-2], natural[..., -2] * scale[..., 0], mean[..., 0])
    noises = data.noises(hyperparameters) * scale
    return Kriging(
        Posterior(prior, x, y, noises, noises.mean(-1)),
        hyperparameters,
        evidence - 0.5 * used.y.shape[-1] * scale[..., 0].log(),
    )


def some_rows(y: Tensor, count: int) -> Tensor:
    """The indices of at most `count` observations. A stride could fall in step with a grid."""
    order = torch.randperm(y.shape[-1], generator=generator(0), device="cpu")
    return order[:count].sort().values.to(y.device)


def _best_fit(data: Evidence, starts: Tensor, domain: Box) -> tuple[Tensor, Tensor]:
    typical = _logarithms(data.x, _typical_length(data.x), 1.0, 1.0)
    precision = _layout(data.x, *_PRIOR_PRECISION)
    tilt = _layout(data.x, 0.0, 0.0, _NOISE_TILT)

    def log_posterior(hyperparameters: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient, _ = data.log_likelihood(hyperparameters)
        offset = hyperparameters - typical
        pull = precision * offset
        value = value - (offset * (0.5 * pull + tilt)).sum(-1)
        return value.nan_to_num(-math.inf, -math.inf, -math.inf), gradient - pull - tilt

    radius = torch.ones_like(starts[..., 0])
    tolerance = 5e-4 * max(data.y.shape[-1], 40)
    found, values = ascend(log_posterior, starts, domain, radius, 40, tolerance)
    evidence, winner = values.max(0)
    return found.take_along_dim(winner[None, ..., None], 0)[0], evidence


def _starts(x: Tensor, batch: torch.Size, previous: Tensor | None) -> Tensor:
    length = _typical_length(x)
    quiet, noisy = (_logarithms(x, length, 1.0, s).expand(*batch, -1) for s in (_QUIET, _NOISY))
    if previous is not None:
        noise = previous[..., -1:]
        quiet = torch.where(noise < math.log(1e-6), previous, quiet)
        noisy = torch.where(noise >= math.log(1e-6), previous, noisy)
    return torch.stack([quiet, noisy])


def _domain(x: Tensor, lengthscale: Tensor | float, variance: Tensor) -> Box:
    """The bounds of the fit, which meet where a value is given."""
    given = x.new_full((*variance.shape[:-1], x.shape[-1] + 2), math.nan)
    given[..., :-2], given[..., -2:-1] = lengthscale, variance
    low, high = (given.log().where(~given.isnan(), _logarithms(x, *b)) for b in (_LEAST, _MOST))
    return Box(low, high)


def _typical_length(x: Tensor) -> float:
    """Distances in a cube grow as the root of its dimension, and so must length scales."""
    return 0.25 * math.sqrt(x.shape[-1])


def _logarithms(x: Tensor, lengthscale: float, variance: float, noise: float) -> Tensor:
    return _layout(x, lengthscale, variance, noise).log()


def _layout(x: Tensor, lengthscale: float, variance: float, noise: float) -> Tensor:
    return x.new_tensor([lengthscale] * x.shape[-1] + [variance, noise])
