"""The posterior mode of the default model's hyperparameters, for each member of a batch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.bayes.models.ascent import ascend
from torchopt.bayes.models.kernels import Hyperparameters
from torchopt.bayes.models.likelihood import Likelihood
from torchopt.bayes.space.domain import Domain
from torchopt.runtime.seeds import generator

SUBSET = 200  # observations that are enough to choose among starts and warps
_ENOUGH = 1000  # observations that are enough to fit hyperparameters; the posterior uses them all

# The bounds and the prior of a length scale, the variance and the noise variance, with standardised
# outcomes. The prior is normal in the logarithms.
_LEAST = (5e-3, 1e-2, 1e-14)
_MOST = (1e2, 1e5, 2.0)
_PRIOR_PRECISION = (1 / 1.0**2, 1 / 3.0**2, 0.0)
# The prior's cost, in nats, of each e-fold of noise. An objective's noise needs evidence, so that a
# smooth optimum can be refined. A limit's lack of noise does, or lucky runs would seem to meet it.
_NOISE_COST, _EXPECTED_NOISE_COST = 0.15, -0.1
_QUIET, _NOISY = 1e-12, 0.05  # the noise variances from which the fit starts


class Fit(NamedTuple):
    """Fitted hyperparameters, their `logarithms` [..., d + 2], and the log posterior density."""

    hyperparameters: Hyperparameters
    logarithms: Tensor
    evidence: Tensor


def fit_hyperparameters(
    x: Tensor,
    y: Tensor,
    kernel: str = "matern52",
    *,
    noise: Tensor | float = math.nan,
    lengthscale: Tensor | float = math.nan,
    variance: Tensor | float = math.nan,
    least_noise: float = 0.0,
    expects_noise: bool = False,
    start: Tensor | None = None,
) -> Fit:
    """Fit `y` [..., n] at `x` [..., n, d], which lie in the unit cube.

    The `noise` variances [..., n], `lengthscale` [d] and `variance` [..., 1] are fitted where they
    are NaN. A fitted noise is at least `least_noise` times the variance of `y`, and the prior
    favours a large one if `expects_noise`. Each member is fitted from a quiet start and a noisy
    one; `start`, where it is not NaN, replaces the nearer of them.
    """
    scale, centre = torch.var_mean(y, -1, correction=0, keepdim=True)
    scale = torch.where(scale > 0, scale, 1)
    standard, known = (y - centre) / scale.sqrt(), (noise / scale).expand_as(y)
    data = Likelihood(kernel, (x - 0.5).expand(*y.shape, -1), standard, known)

    given = x.new_empty(*y.shape[:-1], x.shape[-1] + 2)
    fits_noise = bool(known.isnan().any())
    given[..., :-2], given[..., -2:-1] = lengthscale, variance / scale
    given[..., -1] = math.nan if fits_noise else _QUIET
    ends = _layout(x, *_LEAST[:2], max(least_noise, _LEAST[2])), _layout(x, *_MOST)
    domain = Domain(*(given.where(~given.isnan(), end).log() for end in ends))

    typical = 0.25 * math.sqrt(x.shape[-1])  # distances in a cube grow as the root of its dimension
    quiet, noisy = (_layout(x, typical, 1.0, s).log().expand_as(given) for s in (_QUIET, _NOISY))
    if start is not None:
        quiet = start.where(start[..., -1:] < math.log(1e-6), quiet)
        noisy = start.where(start[..., -1:] >= math.log(1e-6), noisy)
    starts = torch.stack([quiet, noisy] if fits_noise else [quiet])
    starts = starts.clamp(domain.low, domain.high)
    prior = typical, _EXPECTED_NOISE_COST if expects_noise else _NOISE_COST
    if y.shape[-1] > SUBSET:
        starts = _mode(data.part(..., random_rows(y, SUBSET)), starts, domain, *prior)[0][None]
    used = data.part(..., random_rows(y, _ENOUGH)) if y.shape[-1] > _ENOUGH else data
    found, evidence = _mode(used, starts, domain, *prior)

    natural, noises = found.exp(), data.noises(found) * scale
    scale, centre = scale[..., 0], centre[..., 0]
    mean = centre + scale.sqrt() * used(found)[2].nan_to_num(0, 0, 0)
    hyperparameters = Hyperparameters(natural[..., :-2], natural[..., -2] * scale, mean, noises)
    return Fit(hyperparameters, found, evidence - 0.5 * used.y.shape[-1] * scale.log())


def random_rows(y: Tensor, count: int) -> Tensor:
    """Return the indices of at most `count` of the observations `y` [..., n], always the same.

    They are drawn at random, since every k-th row of a grid could all lie on one line.
    """
    order = torch.randperm(y.shape[-1], generator=generator(0), device="cpu")
    return order[:count].sort().values.to(y.device)


def _mode(
    data: Likelihood, starts: Tensor, domain: Domain, length: float, noise_cost: float
) -> tuple[Tensor, Tensor]:
    """Maximise the posterior from each of `starts`, and return the best end and its log density.

    The prior's median length scale is `length`, and each e-fold of noise costs `noise_cost`.
    """
    typical = _layout(data.x, length, 1.0, 1.0).log()
    precision, tilt = _layout(data.x, *_PRIOR_PRECISION), _layout(data.x, 0.0, 0.0, noise_cost)
    each = Likelihood(data.kernel, *(t.expand(len(starts), *t.shape) for t in data[1:]))

    def log_posterior(points: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
        # Most members settle in a few steps, and need not be factored while the slowest goes on.
        value, gradient = torch.zeros_like(points[..., 0]), torch.zeros_like(points)
        value[active], gradient[active], _ = each.part(active)(points[active])
        offset = points - typical
        pull = precision * offset
        value -= (offset * (0.5 * pull + tilt)).sum(-1)
        return value.nan_to_num(-math.inf, -math.inf, -math.inf), gradient - pull - tilt

    radius, tolerance = torch.ones_like(starts[..., 0]), 5e-4 * max(data.y.shape[-1], 40)
    found, values = ascend(log_posterior, starts, domain, radius, 40, tolerance)
    evidence, winner = values.max(0)
    return found.take_along_dim(winner[None, ..., None], 0)[0], evidence


def _layout(x: Tensor, lengthscale: float, variance: float, noise: float) -> Tensor:
    """Return a vector [d + 2] of hyperparameters in which all length scales are equal."""
    return x.new_tensor([lengthscale] * x.shape[-1] + [variance, noise])
