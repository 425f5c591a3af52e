"""Predictions that allow for every noise level that the data cannot rule out.

The search does best with the one likeliest model, which is usually free of noise while the data
are few: any smooth curve passes through twenty points. Its intervals would then claim certainty.
So predictions average over models, one for each warp and noise level, weighted by their evidence.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.bayes.criteria.fantasies import draw_fantasies
from torchopt.bayes.models.fit import SUBSET, some_rows
from torchopt.bayes.models.kernels import Hyperparameters, build_model
from torchopt.bayes.models.likelihood import NUGGET
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.models.surrogate import (
    Assumptions,
    Surrogate,
    Warp,
    fit_warped,
    possible_warps,
)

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
_NEGLIGIBLE = 0.005  # of the largest weight
# A posterior mode ignores the error of its own hyperparameters. For each of them, variances grow by
# this over the number of observations, which gives 95% intervals about their nominal coverage.
_DOUBT = 3.0


class Ensemble(NamedTuple):
    """Models of one outcome, with `weights` that sum to one. Each deviation is `widened`."""

    members: list[tuple[Posterior, Warp]]
    weights: Tensor
    widened: float = 1.0

    def predict(self, points: Tensor, level: float) -> tuple[Tensor, Tensor, Tensor]:
        """The mean outcome [m] at `points` [m, d], and the ends of its central interval."""
        return self._summarize([each.marginals(points) for each, _ in self.members], level)

    def leave_one_out(self, level: float) -> tuple[Tensor, Tensor, Tensor]:
        """Likewise for each observation, given the others."""
        return self._summarize([each.leave_one_out() for each, _ in self.members], level)

    def _summarize(
        self, moments: list[tuple[Tensor, Tensor]], level: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        mean, variance = map(torch.stack, zip(*moments, strict=True))
        sd, warps = self.widened * variance.sqrt(), zip(*(w for _, w in self.members), strict=True)
        warp = Warp(*(torch.stack(parts).view(-1, 1) for parts in warps))
        nodes, weights = draw_fantasies(32, device=mean.device)
        average = (warp.undo(mean + sd * nodes[:, None, None]) * weights[:, None, None]).sum(0)

        # A mixture's quantile lies between those of its members, and is found by bisection.
        shares = mean.new_tensor([0.5 - level / 2, 0.5 + level / 2]).view(2, 1, 1)
        low, high = warp.undo(mean + sd * torch.special.ndtri(shares)).aminmax(dim=1, keepdim=True)
        for _ in range(50 * (len(mean) > 1)):
            middle = (low + high) / 2
            below = (
                self.weights[None] @ torch.special.ndtr((warp.apply(middle) - mean) / sd) < shares
            )
            low, high = middle.where(below, low), high.where(below, middle)
        return self.weights @ average, low[0, 0], high[1, 0]


def fit_ensemble(
    x: Tensor, y: Tensor, noise: Tensor, assumptions: Assumptions, likeliest: Surrogate
) -> Ensemble:
    """The plausible models of `y` [n], whose deviations `noise` [n] are NaN if unknown."""
    posterior, n = likeliest.posterior, len(y)
    has_proved_noise = n > SUBSET and posterior.noise > 1e-3 * posterior.y.var()
    if assumptions.build is not None or has_proved_noise:
        return Ensemble([(posterior, likeliest.warp)], y.new_ones(1))

    levels = _LEVELS if noise.isnan().any() else {0: 1.0}
    warps, rows = possible_warps(y, assumptions), some_rows(y, SUBSET)
    count = len(warps.knee)
    warps = warps._replace(knee=warps.knee.repeat(len(levels), 1))
    shares, priors = y.new_tensor([*levels.items()]).repeat_interleave(count, 0).T
    warped, slopes = warps.apply(y), warps.slope(y)
    guessed = (shares[:, None] * warped.std(-1, keepdim=True)).expand_as(warped)
    fit = fit_warped(x[rows], y[rows], noise[rows], warps, assumptions, None, guessed[:, rows] ** 2)
    evidence = fit.evidence + priors.log()
    weights = (evidence - evidence.max()).exp().nan_to_num()
    if not weights.any():
        return Ensemble([(posterior, likeliest.warp)], y.new_ones(1))

    deviations = (noise * slopes).where(~noise.isnan(), guessed)
    members, kept = [], (weights > _NEGLIGIBLE).nonzero()[:, 0]
    for k in kept.tolist():
        found = Hyperparameters(*(each[k] for each in fit.hyperparameters))
        noises = deviations[k].square() + NUGGET * found.variance
        model = build_model(assumptions.kernel, x, warped[k], found._replace(noises=noises))
        members.append((Posterior(model), warps._replace(knee=warps.knee[k])))
    is_fixed = not math.isnan(assumptions.signal)
    widened = 1.0 if is_fixed else math.sqrt(1 + _DOUBT * (x.shape[-1] + 2) / n)
    return Ensemble(members, weights[kept] / weights[kept].sum(), widened)
