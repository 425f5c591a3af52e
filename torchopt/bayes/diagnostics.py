"""Views of an optimiser's model, in the user's units, for plots."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.bayes.campaign import Campaign
from torchopt.bayes.models.outcome import NO_MODEL
from torchopt.bayes.results import Estimate
from torchopt.bayes.search import acquisition_values, recommend
from torchopt.bayes.space import Categorical, Parameter, Point
from torchopt.runtime.errors import InputError

LEVEL = 0.95


class Effect(NamedTuple):
    """The values of one parameter, and the prediction at each."""

    values: list[Any]
    estimate: Estimate


class Grid(NamedTuple):
    """The prediction and both criteria on a grid, as arrays with an axis for each parameter.

    All are NaN where the constraints are broken, and the criteria also where runs are expected to
    fail. The criteria are in the units that the outcome has near its best value.
    """

    axes: dict[str, list[Any]]
    estimate: Estimate
    one_step: np.ndarray
    two_step: np.ndarray


def centre(campaign: Campaign, outcome: str) -> Point:
    """Return the recommended point or, while no trial meets the limits, the best that was seen."""
    models = campaign.models()
    if not (model := models[outcome]).has_model:
        raise InputError(NO_MODEL)
    found = recommend(models, outcome, campaign.region.repeatable(models.x), campaign.region.known)
    best = model.rows[model.outcome.utility(model.outcome.sign * model.data.y).argmax()]
    return campaign.store.with_status("done")[int(best) if found is None else found[0]].point


def effect(campaign: Campaign, outcome: str, name: str) -> Effect:
    """Predict an outcome as one parameter moves away from the recommended point.

    The others stay, except as far as a constraint makes them give way.
    """
    point, space, region = centre(campaign, outcome), campaign.space, campaign.region
    values = _axis(space.parameters[name], 60)
    points = space.encode([point | {name: value} for value in values]).to(campaign.device)
    points = space.canonical(points)
    if region.is_constrained:
        points = region.repair(points, held=space.mask([name]).to(campaign.device))
    estimate, inside = campaign.estimate(outcome, points, LEVEL), region.contains(points)
    return Effect(values, Estimate(*(_masked(t, inside) for t in estimate)))


def cross_validate(campaign: Campaign, outcome: str) -> tuple[np.ndarray, Estimate]:
    """Return each result, and its prediction from all the others with the same hyperparameters."""
    model = campaign.models()[outcome]
    observed, estimate = model.outcome.sign * model.data.y, model.leave_one_out(LEVEL)
    return observed.cpu().numpy(), Estimate(*(t.cpu().numpy() for t in estimate))


def grid_view(campaign: Campaign, outcome: str) -> Grid:
    """Compute the prediction and both criteria on a grid over one or two parameters."""
    models, space, region = campaign.models(), campaign.space, campaign.region
    if space.conditions:
        raise InputError('this plot cannot show conditional parameters; try "effects"')
    count = 400 if len(space.columns) == 1 else 45
    axes = {name: _axis(space.parameters[name], count) for name in space.columns}
    shape, fixed = tuple(map(len, axes.values())), centre(campaign, outcome)
    grid = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    points = space.encode([fixed | point for point in grid]).to(campaign.device)
    inside = region.contains(points) & region.within_bounds(points)

    choice = campaign.encode("pending"), campaign.criterion, campaign.iteration()
    values = acquisition_values(models, outcome, region, points, inside, *choice)
    predicted = campaign.estimate(outcome, points, LEVEL)
    estimate = (_masked(t, inside).reshape(shape) for t in predicted)
    first, second = (t.cpu().numpy().reshape(shape) for t in values)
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
