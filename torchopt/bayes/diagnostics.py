"""Views of an optimiser's model, in the user's units, for plots."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.bayes.criteria.step import Situation
from torchopt.bayes.maximize.search import plans_of
from torchopt.bayes.optimizer import BayesOptimizer, Estimate
from torchopt.bayes.space import Point
from torchopt.runtime.errors import InputError

LEVEL = 0.95


class Effect(NamedTuple):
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


def centre(optimizer: BayesOptimizer) -> Point:
    """The recommended point or, while no trial meets the limits, the best that was seen."""
    if any(optimizer.goal.is_met(trial.outcomes) for trial in optimizer.trials):
        return optimizer.recommend().point
    return max(optimizer.observations()[0], key=lambda t: optimizer.outcome.utility(t.value)).point


def effect(optimizer: BayesOptimizer, name: str) -> Effect:
    """The prediction as one parameter moves away from the recommended point.

    The others stay, except as far as a constraint makes them give way.
    """
    space, region = optimizer.space, optimizer.region
    values, point = _axis(optimizer, name, 60), centre(optimizer)
    points = space.encode([point | {name: value} for value in values]).to(optimizer.device)
    points = space.canonical(points)
    if space.constraints:
        points = region.settle(points, held=space.columns[name])
    estimate = optimizer.estimate(points, LEVEL)
    return Effect(values, Estimate(*(_masked(t, region.contains(points)) for t in estimate)))


def cross_validate(optimizer: BayesOptimizer) -> tuple[np.ndarray, Estimate]:
    """Each outcome, and its prediction from all the others with the same hyperparameters."""
    trials, state = optimizer.observations()
    estimate = optimizer.signed(*state.ensemble.leave_one_out(LEVEL))
    observed = np.array([trial.value for trial in trials])
    return observed, Estimate(*(t.cpu().numpy() for t in estimate))


def grid_view(optimizer: BayesOptimizer) -> Grid:
    """The prediction and both criteria on a grid over one or two parameters."""
    space, state, region = optimizer.space, optimizer.observations()[1], optimizer.region
    if space.conditions:
        raise InputError('this plot cannot show conditional parameters; try "effects"')
    axes = {
        name: _axis(optimizer, name, 400 if len(space.columns) == 1 else 45)
        for name in space.columns
    }
    shape, fixed = tuple(map(len, axes.values())), centre(optimizer)
    grid = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    points = space.encode([fixed | point for point in grid]).to(optimizer.device)
    inside = region.contains(points)

    pending = space.encode(optimizer.pending).to(points)
    situation = Situation(*state.believer(pending), optimizer.iteration())
    one_step = situation.log_ei(points).exp()
    plans = plans_of(optimizer.criterion.at(situation.iteration), situation, region)
    safe = inside & state.is_safe(points) if len(state.failures) else inside
    safe = safe if safe.any() else inside
    inner = points[safe] if safe.any() else points
    two_step = torch.cat(
        [plans.criterion.values(*plans.moments(part, inner)) for part in points.split(512)]
    )

    unit = state.surrogate.warp.unit
    estimate = (_masked(t, inside).reshape(shape) for t in optimizer.estimate(points, LEVEL))
    first, second = (_masked(unit * t, safe).reshape(shape) for t in (one_step, two_step))
    return Grid(axes, Estimate(*estimate), first, second)


def _axis(optimizer: BayesOptimizer, name: str, count: int) -> list[Any]:
    parameter = optimizer.space.parameters[name]
    if parameter.size <= count or parameter.width > 1:
        return parameter.levels()
    units = torch.linspace(0, 1, count, dtype=torch.float64, device="cpu")
    return list(dict.fromkeys(parameter.decode(unit) for unit in units[:, None]))


def _masked(values: Tensor, keep: Tensor) -> np.ndarray:
    return values.where(keep, math.nan).cpu().numpy()
