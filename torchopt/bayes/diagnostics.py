"""Views of an optimiser's model, in the user's units, for plots."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.bayes.campaign import Campaign
from torchopt.bayes.criteria.step import Situation
from torchopt.bayes.maximize.search import plans_of
from torchopt.bayes.results import Estimate
from torchopt.bayes.space import Categorical, Parameter, Point
from torchopt.runtime.errors import InputError

LEVEL = 0.95


class Effect(NamedTuple):
    """The values of one parameter, and the prediction at each."""

    values: list[Any]
    estimate: Estimate


class Grid(NamedTuple):
    """Arrays with an axis for each parameter, NaN where the constraints are broken.

    The criteria are also NaN where runs are expected to fail. They are in the units that the
    outcome has near its best value.
    """

    axes: dict[str, list[Any]]
    estimate: Estimate
    one_step: np.ndarray
    two_step: np.ndarray


def centre(campaign: Campaign, outcome: str) -> Point:
    """Return the recommended point or, while no trial meets the limits, the best that was seen."""
    seen, state = campaign.observations(outcome)
    if not state.has_model:
        raise InputError("there is no model yet: it needs two points with different outcomes")
    if campaign.front():
        return campaign.recommend(outcome, LEVEL).point
    return max(seen, key=lambda t: campaign.goal.outcomes[outcome].utility(t.value)).point


def effect(campaign: Campaign, outcome: str, name: str) -> Effect:
    """Predict an outcome as one parameter moves away from the recommended point.

    The others stay, except as far as a constraint makes them give way.
    """
    space, region = campaign.space, campaign.region
    values, point = _axis(space.parameters[name], 60), centre(campaign, outcome)
    points = space.encode([point | {name: value} for value in values]).to(campaign.device)
    points = space.canonical(points)
    if region.is_constrained:
        points = region.settle(points, held=space.columns[name])
    estimate, inside = campaign.estimate(outcome, points, LEVEL), region.contains(points)
    return Effect(values, Estimate(*(_masked(t, inside) for t in estimate)))


def cross_validate(campaign: Campaign, outcome: str) -> tuple[np.ndarray, Estimate]:
    """Return each result, and its prediction from all the others with the same hyperparameters."""
    trials, state = campaign.observations(outcome)
    estimate = campaign.signed(outcome, *state.ensemble.leave_one_out(LEVEL))
    observed = np.array([trial.value for trial in trials])
    return observed, Estimate(*(t.cpu().numpy() for t in estimate))


def grid_view(campaign: Campaign, outcome: str) -> Grid:
    """Compute the prediction and both criteria on a grid over one or two parameters."""
    space, state, region = campaign.space, campaign.observations(outcome)[1], campaign.region
    if space.conditions:
        raise InputError('this plot cannot show conditional parameters; try "effects"')
    count = 400 if len(space.columns) == 1 else 45
    axes = {name: _axis(space.parameters[name], count) for name in space.columns}
    shape, fixed = tuple(map(len, axes.values())), centre(campaign, outcome)
    grid = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    points = space.encode([fixed | point for point in grid]).to(campaign.device)
    inside = region.contains(points) & region.spans(points)

    pending = space.encode([t.point for t in campaign.store.having("pending")]).to(points)
    situation = Situation(*state.believer(pending), campaign.iteration())
    one_step = situation.log_ei(points).exp()
    plans = plans_of(campaign.criterion.at(situation.iteration), situation, region)
    safe = inside & state.is_safe(points) if len(state.failures) else inside
    safe = safe if safe.any() else inside
    inner = points[safe] if safe.any() else points
    two_step = torch.cat(
        [plans.criterion.values(*plans.moments(part, inner)) for part in points.split(512)]
    )

    unit = state.surrogate.warp.unit
    estimate = (
        _masked(t, inside).reshape(shape) for t in campaign.estimate(outcome, points, LEVEL)
    )
    first, second = (_masked(unit * t, safe).reshape(shape) for t in (one_step, two_step))
    return Grid(axes, Estimate(*estimate), first, second)


def _axis(parameter: Parameter, count: int) -> list[Any]:
    """Return every value of a parameter, or about `count` of them if it has more."""
    if isinstance(parameter, Categorical):
        return list(parameter.choices)
    if parameter.size <= count or not parameter.is_numeric:
        return parameter.levels()
    units = torch.linspace(0, 1, count, dtype=torch.float64, device="cpu")
    return list(dict.fromkeys(parameter.decode(units[:, None])))


def _masked(values: Tensor, keep: Tensor) -> np.ndarray:
    return values.where(keep, math.nan).cpu().numpy()
