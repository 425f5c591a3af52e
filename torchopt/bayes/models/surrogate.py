"""The likeliest model of one outcome: kriging on the warped scale that explains the data best."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchopt.bayes.models.adapters import exact_posterior, read_model
from torchopt.bayes.models.assumptions import Assumptions, call_builder
from torchopt.bayes.models.fit import SUBSET, Fit, fit_hyperparameters, random_rows
from torchopt.bayes.models.kernels import Hyperparameters, build_model
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.models.warps import (
    KNEES,
    Warp,
    WarpOptions,
    candidate_warps,
    damped_warps,
    find_cliffs,
    saturated_log_density,
)
from torchopt.runtime.errors import InputError

# A few measurements seldom prove their noise, and a pool has no use for an exact fit. So a pool's
# model takes at least this share of the variance for noise, until it has that many observations.
_POOL_NOISE, _POOL_OBSERVATIONS = 3e-3, 60

_SATURATED_NOISE = 1e16  # the variance of a saturated outcome, which then does not bend the process
# The variance of a damped outcome, as a share of all the outcomes'. More would let a typo do even
# less harm, but would make the search slow to follow up a real discovery.
_DAMPED_NOISE = 0.2


class Observations(NamedTuple):
    """One outcome `y` [..., n] at `x` [..., n, d], with deviations `noise` (NaN if unknown)."""

    x: Tensor
    y: Tensor
    noise: Tensor

    def part(self, rows: Tensor) -> "Observations":
        """Return the observations that an index or a mask selects."""
        return Observations(self.x[..., rows, :], self.y[..., rows], self.noise[..., rows])


class Surrogate(NamedTuple):
    """A fitted model.

    Attributes:
        model: The BoTorch model.
        posterior: Its posterior, on the warped scale.
        warp: The map from the outcome to that scale.
        is_saturated: Which observations [..., n] lie beyond a cliff.
        start: The hyperparameters [warps, ..., d + 2] that can start the next fit, if any.
    """

    model: Any
    posterior: Posterior
    warp: Warp
    is_saturated: Tensor
    start: Tensor | None


def fit_surrogate(
    data: Observations, assumptions: Assumptions, options: WarpOptions, start: Tensor | None = None
) -> Surrogate:
    """Build the user's model, or fit the default one with each candidate warp and keep the best."""
    x, y, _ = data
    if assumptions.build is not None:
        model = call_builder(assumptions.build, *data)
        posterior = read_model(model, x)
        if posterior.y.ndim > 1:
            raise InputError("model must return one model, not a batch of them")
        warp = Warp.linear(posterior.shift, posterior.scale)
        return Surrogate(model, posterior, warp, torch.zeros_like(y, dtype=torch.bool), None)

    cliffs = find_cliffs(x, y, options.floor)
    families = [candidate_warps(y, options, low) for low in [None, *cliffs]]
    families += damped_warps(y, options)
    warps = Warp(*map(torch.cat, zip(*families, strict=True)))
    # Only the warps that every fit has keep a warm start, so no member depends on its batch.
    starts = x.new_full((*warps.knee.shape[:-1], x.shape[-1] + 2), math.nan)
    if start is not None and start.shape == starts[: len(KNEES)].shape:
        starts[: len(KNEES)] = start
    fits = fit_warped(data.part(random_rows(y, SUBSET)), warps, assumptions, starts)
    best = fits.evidence.nan_to_num(-math.inf).argmax(0)

    def pick(t: Tensor) -> Tensor:
        return t.take_along_dim(best.view(1, *best.shape, *[1] * (t.ndim - best.ndim - 1)), 0)[0]

    warp, found = Warp(*map(pick, warps)), Hyperparameters(*map(pick, fits.hyperparameters))
    if y.shape[-1] > SUBSET:
        found = fit_warped(data, warp, assumptions, pick(fits.logarithms)).hyperparameters
    model = build_model(assumptions.kernel, x, warp.apply(y.maximum(warp.low)), found)
    is_saturated = y < warp.low
    noise = found.noises.masked_fill(is_saturated | warp.damps(y), math.nan).nanmean(-1)
    posterior = replace(exact_posterior(model), noise=noise)
    return Surrogate(model, posterior, warp, is_saturated, fits.logarithms[: len(KNEES)])


def fit_warped(
    data: Observations,
    warp: Warp,
    assumptions: Assumptions,
    start: Tensor | None = None,
    guess: Tensor | float = math.nan,
) -> Fit:
    """Fit the hyperparameters to the outcomes as `warp` maps them.

    The evidence is that of the unwarped outcomes, so that warps can be compared. `guess` is the
    noise variance, on the warped scale, of the runs whose noise is not known.
    """
    x, y, noise = data
    slopes, is_saturated = warp.slope(y), y < warp.low
    noises = (noise * slopes).square().where(~noise.isnan(), guess)
    warped = warp.apply(y.maximum(warp.low))
    if (is_damped := warp.damps(y)).any():
        noises = noises.where(~is_damped, _DAMPED_NOISE * warped.var(-1, keepdim=True))
    is_small_pool = assumptions.is_pool and y.shape[-1] < _POOL_OBSERVATIONS
    fit = fit_hyperparameters(
        x,
        warped,
        assumptions.kernel,
        noise=noises.masked_fill(is_saturated, _SATURATED_NOISE),
        lengthscale=assumptions.lengthscale,
        variance=(assumptions.signal / warp.unit) ** 2,
        least_noise=_POOL_NOISE if is_small_pool else 0.0,
        expects_noise=assumptions.expects_noise,
        start=start,
    )
    # A saturated outcome has a density of its own, in place of that of its huge noise.
    jacobian = slopes.log().masked_fill(is_saturated, 0.5 * math.log(_SATURATED_NOISE)).sum(-1)
    evidence = fit.evidence + jacobian + saturated_log_density(y, warp)
    # A known noise carries over only if the warp is nearly straight across it.
    is_bent = ((noise > 0.2 * warp.unit * warp.knee) & ~is_saturated).any(-1)
    return fit._replace(evidence=evidence.masked_fill(is_bent, -math.inf))
