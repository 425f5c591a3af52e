"""Inferring a space from a study's trials, since an Optuna objective declares it as it runs.

A choice is held as its index, since Optuna's choices may be None, NaN, or both 1 and True.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from torchopt.bayes.space import Categorical, Conditional, Integer, Parameter, Point, Real, Space
from torchopt.bayes.space.conditions import Condition

Distributions = dict[str, BaseDistribution]


def as_parameter(distribution: Any) -> Parameter:
    """Return the parameter that an Optuna distribution describes."""
    if isinstance(distribution, CategoricalDistribution):
        return Categorical(range(len(distribution.choices)))
    kind = Integer if isinstance(distribution, IntDistribution) else Real
    return kind(distribution.low, distribution.high, distribution.log, distribution.step)


def point_of(trial: FrozenTrial) -> Point:
    """Return the values that a trial has suggested so far."""
    return {
        name: distribution.to_internal_repr(trial.params[name])
        for name, distribution in trial.distributions.items()
    }


def middle_of(space: Space) -> Point:
    """Return the middle value of each parameter, to stand in for one that a trial lacks."""
    halves = torch.full((1, space.width), 0.5, dtype=torch.float64, device="cpu")
    return {name: p.decode(halves[:, : p.width])[0] for name, p in space.parameters.items()}


def including(parameter: Any, value: float) -> Any:
    """Widen a range to hold a value, since Optuna lets a user fix one outside it."""
    if isinstance(parameter, Conditional):
        return replace(parameter, parameter=including(parameter.parameter, value))
    if isinstance(parameter, Categorical):
        return parameter
    return replace(parameter, low=min(parameter.low, value), high=max(parameter.high, value))


def is_whole(trial: FrozenTrial) -> bool:
    """Return whether a trial got far enough to have suggested all its parameters."""
    return trial.state == TrialState.COMPLETE or bool(trial.intermediate_values)


def infer_space(distributions: Distributions, trials: Sequence[FrozenTrial]) -> dict[str, Any]:
    """Return the parameters of a study, with the conditions under which its trials have them.

    A parameter that some trials lack is conditional if earlier parameters explain which. If they do
    not, the objective was edited, and the parameter is kept only if the latest trial has it.
    """
    points = [(point_of(trial), is_whole(trial)) for trial in trials]
    latest = next((point for point, whole in reversed(points) if whole), {})
    parameters: dict[str, Parameter] = {}
    space: dict[str, Any] = {}
    for name, parameter in ((name, as_parameter(each)) for name, each in distributions.items()):
        having = [point for point, _ in points if name in point]
        lacking = [point for point, whole in points if whole and name not in point]
        when = _conditions(parameters, having, lacking) if having else {}
        if when is not None or name in latest:
            parameters[name] = parameter
            space[name] = Conditional(parameter, when) if when else parameter
    return space


def _conditions(
    earlier: Mapping[str, Parameter], having: list[Point], lacking: list[Point]
) -> dict[str, Any] | None:
    """Return a `when` that holds for all the points `having` a parameter and none `lacking` it.

    It is built greedily from conditions on the `earlier` parameters, and is None if that fails.
    """
    options = {
        name: _tightest_condition(name, parameter, having)
        for name, parameter in earlier.items()
        if all(name in point for point in having)
    }

    def rank(name: str) -> tuple[bool, int, bool]:
        # With few trials, some real number separates them by accident, so those come last.
        explained = sum(not options[name].holds(point) for point in lacking)
        is_discrete = isinstance(earlier[name], Categorical | Integer)
        return explained > 0 and is_discrete, explained, isinstance(earlier[name], Categorical)

    when: dict[str, Any] = {}
    while lacking and options:
        best = options[parent := max(options, key=rank)]
        unexplained = list(filter(best.holds, lacking))
        is_discrete = isinstance(earlier[parent], Categorical | Integer)
        if len(unexplained) == len(lacking) or (unexplained and not is_discrete):
            return None
        outside = [point[parent] for point in lacking if parent in point]
        when[parent] = _widened(best.values, outside) if best.is_range else list(best.values)
        lacking = unexplained
    return None if lacking else when


def _tightest_condition(name: str, parameter: Parameter, points: list[Point]) -> Condition:
    """Return the narrowest condition on one parameter that all the points meet."""
    values = sorted({point[name] for point in points})
    if isinstance(parameter, Categorical):
        return Condition(name, tuple(values), is_range=False)
    return Condition(name, (values[0], values[-1]), is_range=True)


def _widened(span: Sequence[float], outside: list[float]) -> tuple[float, float]:
    """Move each end of a span halfway to the nearest value `outside` it, or far off if none is."""
    below = max((value for value in outside if value < span[0]), default=-1e300)
    above = min((value for value in outside if value > span[1]), default=1e300)
    return (below + span[0]) / 2, (above + span[1]) / 2
