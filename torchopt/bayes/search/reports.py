"""The run that the models recommend, and the values of the acquisitions for plots."""

import math
from collections.abc import Collection

import torch
from torch import Tensor

from torchopt.bayes.acquisitions import Criterion, Iteration, improvement_of
from torchopt.bayes.acquisitions.builtin import lookahead, two_step_ei
from torchopt.bayes.acquisitions.choice import apply_criterion
from torchopt.bayes.acquisitions.limits import is_confident
from torchopt.bayes.acquisitions.lookahead import Lookahead
from torchopt.bayes.models import ModelSet
from torchopt.bayes.space.domain import Domain


def recommend(
    models: ModelSet, name: str, eligible: Tensor, known: Collection[str] = ()
) -> tuple[int, float] | None:
    """Find the run with the best posterior mean among those that are likely to meet the limits.

    Args:
        models: The runs and their models, without a batch.
        name: The outcome that counts.
        eligible: Which runs [n] the user could repeat. If none could, all are eligible.
        known: The outcomes that are exact as they were recorded, and need no model.

    Returns:
        The run's index and the probability that its mean outcomes meet all the limits, or None if
        every run is predicted to break one.
    """
    model, x = models[name], models.x
    chances, is_met = torch.ones_like(eligible, dtype=x.dtype), ~models.measured(name).isnan()
    for outcome in models.goal.limited if is_met.any() else ():
        if outcome.name in known:
            is_met &= outcome.allows(models.measured(outcome.name))
            continue
        chance = models[outcome.name].chance_at_runs(x)
        is_likely = chance > 0.5
        if math.isfinite(outcome.low) and math.isfinite(outcome.high):  # a window may be narrow
            _, low, high = models[outcome.name].predict(x, 0.5)
            is_likely |= (chance > 0) & (low <= outcome.high) & (high >= outcome.low)
        chances, is_met = chances * chance, is_met & is_likely
    if not is_met.any():
        return None
    if (is_met & eligible).any():
        is_met &= eligible
    values = models.measured(name)
    if model.has_model and name not in known:
        values = model.outcome.sign * model.denoised(x, model.outcome.sign * values)
    utilities = model.outcome.utility(values)
    row = int(utilities.where(is_confident(chances.where(is_met, -1)), -math.inf).argmax())
    return row, float(chances[row])


def acquisition_values(
    models: ModelSet,
    name: str,
    domain: Domain,
    points: Tensor,
    inside: Tensor,
    pending: Tensor,
    criterion: Criterion,
    iteration: Iteration,
) -> tuple[Tensor, Tensor]:
    """Return an outcome's EI and two-step value at those `points` [m, d] that are `inside`.

    The two-step value is the criterion's own if it looks ahead, and takes its second points from
    the same set. Both are in the units that the outcome has near its best value, and NaN where a
    point may not be chosen.
    """
    safe = inside & models.is_safe(points) if models.bad_points.numel() else inside
    safe = safe if safe.any() else inside
    criterion = criterion.at(iteration)
    if criterion.function not in (two_step_ei, lookahead):
        criterion = Criterion(two_step_ei)
    improvement = improvement_of(models, domain, pending, name)
    ahead = apply_criterion(criterion, improvement, domain, iteration)
    assert isinstance(ahead, Lookahead)
    inner = ahead.improvement.at(points[safe] if safe.any() else points)
    parts = (ahead.moments(ahead.improvement.at(part), inner) for part in points.split(512))
    two_step = torch.cat([ahead.two_step.values(*moments) for moments in parts])
    unit = models[name].surrogate.warp.unit.where(safe, math.nan)
    return unit * improvement.score(points).exp(), unit * two_step
