"""The space that a study's trials reveal, as its objective defines it call by call.

A choice is held as its index, since Optuna's choices may be None, NaN, or both 1 and True.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from torchopt.bayes.space import Categorical, Conditional, Integer, Parameter, Point, Real, Space

Distributions = dict[str, BaseDistribution]


def as_parameter(distribution: Any) -> Parameter:
    """Convert an Optuna distribution."""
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
    """Return middling values, which stand in for parameters that a trial never suggested."""
    halves = torch.full((1, space.width), 0.5, dtype=torch.float64, device="cpu")
    return {name: p.decode(halves[:, : p.width])[0] for name, p in space.parameters.items()}


def reaching(parameter: Any, value: float) -> Any:
    """Widen a range to hold a value, since Optuna lets a user fix one outside it."""
    if isinstance(parameter, Conditional):
        return replace(parameter, parameter=reaching(parameter.parameter, value))
    if isinstance(parameter, Categorical):
        return parameter
    return replace(parameter, low=min(parameter.low, value), high=max(parameter.high, value))


def is_whole(trial: FrozenTrial) -> bool:
    """Return whether a trial got far enough to have suggested all its parameters."""
    return trial.state == TrialState.COMPLETE or bool(trial.intermediate_values)


def infer_space(distributions: Distributions, trials: Sequence[FrozenTrial]) -> dict[str, Any]:
    """Return each parameter, conditional if earlier ones explain which `trials` lack it.

    If nothing explains that, the objective was edited, and the latest trial shows what it uses now.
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
    """Return the fewest conditions that hold for all `having` and no `lacking`, if any do."""
    when: dict[str, Any] = {}
    options: dict[str, Any] = {}
    for other, parameter in earlier.items():
        if all(other in point for point in having):
            values = sorted({point[other] for point in having})
            options[other] = (
                values if isinstance(parameter, Categorical) else (values[0], values[-1])
            )

    def holds(other: str, point: Point) -> bool:
        if other not in point:
            return False
        allowed, value = options[other], point[other]
        return value in allowed if isinstance(allowed, list) else allowed[0] <= value <= allowed[1]

    def rank(other: str) -> tuple[bool, int, bool]:
        # With few trials, some real number separates them by accident, so those come last.
        explained = sum(not holds(other, point) for point in lacking)
        is_discrete = isinstance(earlier[other], Categorical | Integer)
        return explained > 0 and is_discrete, explained, isinstance(earlier[other], Categorical)

    while lacking and options and rank(parent := max(options, key=rank))[1]:
        if isinstance(allowed := options[parent], tuple):
            allowed = _widened(allowed, [point[parent] for point in lacking if parent in point])
        when[parent], lacking = allowed, [point for point in lacking if holds(parent, point)]
        if lacking and not isinstance(earlier[parent], Categorical | Integer):
            return None
    return None if lacking else when


def _widened(span: tuple[float, float], outside: list[float]) -> tuple[float, float]:
    """Stretch a span halfway to the nearest value outside it on each side, or without end."""
    below = max((value for value in outside if value < span[0]), default=-1e300)
    above = min((value for value in outside if value > span[1]), default=1e300)
    return (below + span[0]) / 2, (above + span[1]) / 2
