"""Predictions that allow for every noise level that the data cannot rule out.

The search does best with the one likeliest model, which is usually free of noise while the data
are few: any smooth curve passes through twenty points. Its intervals would then claim certainty.
So predictions average over models, one for each warp and noise level, weighted by their evidence.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from botorch.utils.probability.utils import log_ndtr, log_prob_normal_in
from torch import Tensor

from torchopt.bayes.models.adapters import exact_posterior
from torchopt.bayes.models.assumptions import Assumptions
from torchopt.bayes.models.fantasies import draw_fantasies
from torchopt.bayes.models.fit import SUBSET, random_rows
from torchopt.bayes.models.kernels import Hyperparameters, build_model
from torchopt.bayes.models.likelihood import NUGGET
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.models.surrogate import Observations, Surrogate, fit_warped
from torchopt.bayes.models.warps import Warp, WarpOptions, candidate_warps

# The noise's deviation as a share of the outcomes', and its prior probability.
_LEVELS = {
    0: 0.05,
    0.003: 0.01,
    0.015: 0.03,
    0.05: 0.08,
    0.12: 0.16,
    0.25: 0.22,
    0.45: 0.25,
    0.8: 0.2,
}
_NEGLIGIBLE = 0.005  # a model with less than this share of the largest weight is left out
# A posterior mode ignores the error of its own hyperparameters. For each of them, variances grow by
# this over the number of observations, which gives 95% intervals about their nominal coverage.
_INFLATION = 3.0


class Interval(NamedTuple):
    """The predicted mean [m] of an outcome, and the ends of its central interval."""

    mean: Tensor
    low: Tensor
    high: Tensor


class Limit(NamedTuple):
    """The condition that a modelled outcome lies between `low` and `high`."""

    posterior: Posterior
    warp: Warp
    low: float
    high: float

    def log_chance(self, points: Tensor, inflation: float = 1.0) -> Tensor:
        """Return the log probability [..., m] that the mean outcome at `points` meets the limit.

        The posterior's deviations are multiplied by `inflation`.
        """
        mean, variance = self.posterior.marginals(points)
        low, high = ((end - mean) * variance.rsqrt() / inflation for end in self._ends())
        if math.isinf(self.low) or math.isinf(self.high):
            return log_ndtr(high if math.isinf(self.low) else -low)
        return log_prob_normal_in(low, high)

    def chance_at_runs(self, points: Tensor, inflation: float = 1.0) -> Tensor:
        """Return the probability [..., m] of meeting the limit, which is 0 or 1 at an exact run."""
        measured, (low, high) = self.posterior.measured(points), self._ends()
        is_within = (low - 1e-14 <= measured) & (measured <= high + 1e-14)
        return self.log_chance(points, inflation).exp().where(measured.isnan(), is_within)

    def _ends(self) -> tuple[Tensor, Tensor]:
        """Return the limits on the model's warped scale."""
        # An infinite end would make the gradient NaN, even where it is not used.
        ends = self.posterior.noise.new_tensor([self.low, self.high])
        low, high = self.warp.apply(ends).clamp(-1e100, 1e100).split(1, -1)
        return low, high


class Ensemble(NamedTuple):
    """Several models of one outcome, with `weights` that sum to one.

    Each model's standard deviations are multiplied by `inflation`.
    """

    members: list[tuple[Posterior, Warp]]
    weights: Tensor
    inflation: float = 1.0

    def predict(self, points: Tensor, level: float) -> Interval:
        """Return the prediction at `points` [m, d]."""
        return self.summarize([each.marginals(points) for each, _ in self.members], level)

    def chance_at_runs(self, points: Tensor, low: float, high: float) -> Tensor:
        """Return the probability [m] that the mean outcome lies between `low` and `high`."""
        limits = (Limit(*member, low, high) for member in self.members)
        chances = [limit.chance_at_runs(points, self.inflation) for limit in limits]
        return self.weights @ torch.stack(chances)

    def summarize(self, moments: Sequence[tuple[Tensor, Tensor]], level: float) -> Interval:
        """Return the mean and the interval of the weighted mixture of the members' predictions.

        `moments` has each member's mean and variance [m] on its own warped scale.
        """
        mean, variance = map(torch.stack, zip(*moments, strict=True))
        sd = self.inflation * variance.sqrt()
        warps = zip(*(warp for _, warp in self.members), strict=True)
        warp = Warp(*(torch.stack(parts).view(-1, 1) for parts in warps))
        nodes, weights = draw_fantasies(32, device=mean.device)
        average = (warp.undo(mean + sd * nodes[:, None, None]) * weights[:, None, None]).sum(0)

        # A mixture's quantile lies between those of its members, and is found by bisection.
        shares = mean.new_tensor([0.5 - level / 2, 0.5 + level / 2]).view(2, 1, 1)
        low, high = warp.undo(mean + sd * torch.special.ndtri(shares)).aminmax(dim=1, keepdim=True)
        for _ in range(50 if len(self.members) > 1 else 0):
            middle = (low + high) / 2
            below = self.weights[None] @ torch.special.ndtr((warp.apply(middle) - mean) / sd)
            low, high = middle.where(below < shares, low), high.where(below < shares, middle)
        return Interval(self.weights @ average, low[0, 0], high[1, 0])


def fit_ensemble(
    data: Observations, assumptions: Assumptions, options: WarpOptions, likeliest: Surrogate
) -> Ensemble:
    """Fit a model for each warp and noise level, and keep those with enough evidence.

    The observations must have no batch dimension, and none of them may be saturated.
    """
    (x, y, noise), posterior = data, likeliest.posterior
    alone = Ensemble([(posterior, likeliest.warp)], y.new_ones(1))
    has_proved_noise = len(y) > SUBSET and posterior.noise > 1e-3 * posterior.y.var()
    if assumptions.build is not None or has_proved_noise:
        return alone

    levels = _LEVELS if noise.isnan().any() else {0: 1.0}
    warps, rows = candidate_warps(y, options), random_rows(y, SUBSET)
    shares, priors = y.new_tensor([*levels.items()]).repeat_interleave(len(warps.knee), 0).T
    warps = Warp(*(field.repeat(len(levels), 1) for field in warps))
    warped = warps.apply(y)
    guessed = (shares[:, None] * warped.std(-1, keepdim=True)).expand_as(warped)
    fit = fit_warped(data.part(rows), warps, assumptions, guess=guessed[:, rows] ** 2)
    evidence = (fit.evidence + priors.log()).nan_to_num(-math.inf, neginf=-math.inf)
    weights = (evidence - evidence.max()).exp().nan_to_num()
    if not weights.any():
        return alone

    deviations = (noise * warps.slope(y)).where(~noise.isnan(), guessed)
    members, kept = [], (weights > _NEGLIGIBLE).nonzero()[:, 0]
    for k in kept.tolist():
        found = Hyperparameters(*(each[k] for each in fit.hyperparameters))
        noises = deviations[k].square() + NUGGET * found.variance
        model = build_model(assumptions.kernel, x, warped[k], found._replace(noises=noises))
        members.append((exact_posterior(model), Warp(*(field[k] for field in warps))))
    fitted_count = x.shape[-1] + 2 if math.isnan(assumptions.signal) else 0
    inflation = math.sqrt(1 + _INFLATION * fitted_count / len(y))
    return Ensemble(members, weights[kept] / weights[kept].sum(), inflation)
