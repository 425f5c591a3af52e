"""Views of an optimiser's model, in the user's units, for plots."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.bayes.improvement import expected_improvement
from torchopt.bayes.lookahead import Lookahead
from torchopt.bayes.optimizer import BayesOptimizer, Estimate
from torchopt.bayes.planner import believe

LEVEL = 0.95


class Effect(NamedTuple):
    values: list[Any]
    estimate: Estimate


class Landscape(NamedTuple):
    """Arrays with an axis for each parameter, NaN where the constraints are broken.

    The criteria are also NaN where runs are expected to fail. They are in the units that the
    outcome has near its best value.
    """

    axes: dict[str, list[Any]]
    estimate: Estimate
    one_step: np.ndarray
    two_step: np.ndarray


def effect(optimizer: BayesOptimizer, name: str) -> Effect:
    """The prediction as one parameter moves away from the recommended point.

    The others stay, except as far as a constraint makes them give way.
    """
    space, region = optimizer.space, optimizer.planner.region
    values, centre = _axis(optimizer, name, 60), optimizer.recommend().point
    points = space.encode([centre | {name: value} for value in values]).to(optimizer.device)
    if space.constraints:
        points = region.settle(points, held=space.columns[name])
    estimate = optimizer.knowledge.predict(points, LEVEL)
    return Effect(values, Estimate(*(_masked(t, region.contains(points)) for t in estimate)))


def cross_validate(optimizer: BayesOptimizer) -> tuple[np.ndarray, Estimate]:
    """Each outcome, and its prediction from all the others with the same hyperparameters."""
    knowledge = optimizer.knowledge
    estimate = knowledge.in_outcome_units(*knowledge.fitted().posterior.leave_one_out(), LEVEL)
    observed = np.array([trial.value for trial in knowledge.trials])
    return observed, Estimate(*(t.cpu().numpy() for t in estimate))


def landscape(optimizer: BayesOptimizer) -> Landscape:
    """The prediction and both criteria on a grid over one or two parameters."""
    space, knowledge, region = optimizer.space, optimizer.knowledge, optimizer.planner.region
    axes = {
        name: _axis(optimizer, name, 400 if len(space.columns) == 1 else 45)
        for name in space.columns
    }
    shape, centre = tuple(map(len, axes.values())), optimizer.best.point
    grid = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    points = space.encode([centre | point for point in grid]).to(optimizer.device)
    inside = region.contains(points)

    posterior, incumbent = believe(knowledge, space.encode(optimizer.pending).to(points))
    mean, variance = posterior.marginals(points)
    one_step = expected_improvement(mean - incumbent, variance.sqrt())
    lookahead = Lookahead(posterior, incumbent, optimizer.two_step, region)
    safe = inside & knowledge.is_safe(points) if len(knowledge.failures) else inside
    safe = safe if safe.any() else inside
    inner = points[safe] if safe.any() else points
    two_step = torch.cat([lookahead.scan(chunk, inner)[0] for chunk in points.split(512)])

    unit = knowledge.fitted().warp.unit
    estimate = (_masked(t, inside).reshape(shape) for t in knowledge.predict(points, LEVEL))
    first, second = (_masked(unit * t, safe).reshape(shape) for t in (one_step, two_step))
    return Landscape(axes, Estimate(*estimate), first, second)


def _axis(optimizer: BayesOptimizer, name: str, count: int) -> list[Any]:
    parameter = optimizer.space.parameters[name]
    if parameter.size <= count or parameter.width > 1:
        return parameter.levels()
    units = torch.linspace(0, 1, count, dtype=torch.float64, device="cpu")
    return list(dict.fromkeys(parameter.decode(unit) for unit in units[:, None]))


def _masked(values: Tensor, keep: Tensor) -> np.ndarray:
    return values.where(keep, math.nan).cpu().numpy()
