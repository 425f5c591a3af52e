"""The optimiser's model of its outcomes: kriging on the warped scale that explains them best."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor

from torchopt.bayes.fantasies import draw_fantasies
from torchopt.bayes.kernels import KERNELS
from torchopt.bayes.kriging import SUBSET, fit_kriging, some_rows
from torchopt.bayes.parameters import as_finite
from torchopt.bayes.posterior import Posterior, Stationary
from torchopt.bayes.space import Space
from torchopt.runtime.errors import InputError, choose

_KNEES = (1e6, 1.0, 0.1)  # in mean gaps below the best outcome; the first is no warp at all

# A few measurements seldom prove their noise, and a pool has no use for an exact fit, so a pool's
# model assumes this share of the variance to be noise until it has that many observations.
_POOL_NOISE, _POOL_DOUBT = 3e-3, 60


@dataclass(frozen=True)
class Assumptions:
    """What the user fixed. NaN is fitted; `signal` is the prior's deviation, in outcome units."""

    kernel: str
    lengthscale: Tensor
    signal: float
    is_pool: bool = False

    @staticmethod
    def of(
        space: Space, kernel: str, lengthscale: Any, signal: float | None, device: torch.device
    ) -> "Assumptions":
        choose("kernel", kernel, KERNELS)
        if not isinstance(lengthscale, Mapping):
            lengthscale = dict.fromkeys(space.parameters, lengthscale)
        lengths = torch.full((space.width,), math.nan, dtype=torch.float64, device=device)
        for name, length in lengthscale.items():
            choose("parameter", name, space.parameters)
            lengths[space.columns.get(name, slice(0))] = _positive(length, "lengthscale")
        return Assumptions(kernel, lengths, _positive(signal, "signal"))


@dataclass(frozen=True)
class Warp:
    """Linear near the best outcome `top`, and logarithmic from `knee` units below it.

    Without it, a few very bad outcomes set the variance and hide the differences that matter.
    """

    top: float
    unit: float
    knee: Tensor

    def apply(self, y: Tensor) -> Tensor:
        return self.knee * ((y - self.top) / (self.unit * self.knee)).asinh()

    def slope(self, y: Tensor) -> Tensor:
        return (1 + ((y - self.top) / (self.unit * self.knee)).square()).rsqrt() / self.unit

    def undo(self, warped: Tensor) -> Tensor:
        below = self.knee * (warped / self.knee).clamp_min(-100).sinh()
        return self.top + self.unit * below.where(warped < 0, warped)

    def summarize(self, mean: Tensor, variance: Tensor, level: float) -> tuple[Tensor, ...]:
        """The mean and the central interval, in outcome units, of a normal law on this scale."""
        sd, reach = variance.sqrt(), NormalDist().inv_cdf(0.5 + level / 2)
        nodes, weights = draw_fantasies(32, device=mean.device)
        average = self.undo(mean[..., None] + sd[..., None] * nodes) @ weights
        return average, self.undo(mean - reach * sd), self.undo(mean + reach * sd)


@dataclass(frozen=True)
class Surrogate:
    """`hyperparameters` has a row for each warp that was tried, to start the next fit."""

    posterior: Posterior
    warp: Warp
    hyperparameters: Tensor


def fit_surrogate(
    x: Tensor, y: Tensor, noise: Tensor, assumptions: Assumptions, start: Tensor | None
) -> Surrogate:
    """Fit outcomes `y` [n], not all equal, whose deviations `noise` [n] are NaN if unknown."""
    top = float(y.max())
    unit = float((top - y).mean())
    knees = _KNEES if math.isnan(assumptions.signal) else _KNEES[:1]
    warps = Warp(top, unit, y.new_tensor(knees)[:, None])
    warped, slopes = warps.apply(y), warps.slope(y)
    variances = (noise * slopes).square()
    if start is not None and len(start) != len(knees):
        start = None
    fit = partial(
        fit_kriging,
        kernel=assumptions.kernel,
        lengthscale=assumptions.lengthscale,
        variance=(assumptions.signal / unit) ** 2,
        least_noise=_POOL_NOISE if assumptions.is_pool and len(y) < _POOL_DOUBT else 0.0,
    )

    rows = some_rows(y, SUBSET)
    fits = fit(x[rows], warped[:, rows], noise=variances[:, rows], start=start)
    evidence = fits.evidence + slopes[:, rows].log().sum(-1)
    # A known noise carries over only if the warp is nearly straight across it.
    is_bent = (noise > 0.2 * unit * warps.knee).any(-1)
    best = int(evidence.masked_fill(is_bent, -math.inf).argmax())
    if len(rows) < len(y):
        start = fits.hyperparameters[best]
        posterior = fit(x, warped[best], noise=variances[best], start=start).posterior
    else:
        posterior = _member(fits.posterior, best)
    return Surrogate(posterior, Warp(top, unit, warps.knee[best]), fits.hyperparameters)


def find_outliers(x: Tensor, y: Tensor) -> Tensor:
    """Which outcomes are so far below the rest that they are penalties, not measurements.

    A converged search also has a cliff in its sorted outcomes, but its good points are bunched.
    """
    gaps, order = (y.max() - y).sort()
    cliffs = (gaps[1:] > 1e3 * gaps[:-1]) & (gaps[:-1] > 0)
    outliers = torch.zeros_like(y, dtype=torch.bool)
    for index in cliffs.nonzero()[:, 0].tolist():
        sides = (10 * x[order]).round().tensor_split([index + 1])
        above, below = (len(cells.unique(dim=0)) for cells in sides)
        if above >= 3 and (above > below or gaps[index + 1] > 1e7 * gaps[index]):
            outliers[order[index + 1 :]] = True
            break
    return outliers


def _positive(value: Any, what: str) -> float:
    if value is not None and as_finite(value, what) <= 0:
        raise InputError(f"{what} must be above 0, not {value}")
    return math.nan if value is None else float(value)


def _member(batch: Posterior, index: int) -> Posterior:
    prior = batch.prior
    assert isinstance(prior, Stationary)
    one = Stationary(
        prior.kernel, prior.lengthscale[index], prior.variance[index], prior.mean[index]
    )
    return Posterior(one, batch.x, batch.y[index], batch.noises[index], batch.noise[index])
