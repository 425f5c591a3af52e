"""The space that a study's trials reveal, as its objective defines it call by call.

A choice is held as its index, since Optuna's choices may be None, NaN, or both 1 and True.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial

from torchopt.bayes.space import Categorical, Conditional, Integer, Parameter, Point, Real

Distributions = dict[str, BaseDistribution]


def as_parameter(distribution: Any) -> Parameter:
    if isinstance(distribution, CategoricalDistribution):
        return Categorical(range(len(distribution.choices)))
    kind = Integer if isinstance(distribution, IntDistribution) else Real
    return kind(distribution.low, distribution.high, distribution.log, distribution.step)


def point_of(trial: FrozenTrial) -> Point:
    return {
        name: distribution.to_internal_repr(trial.params[name])
        for name, distribution in trial.distributions.items()
    }


def infer_space(distributions: Distributions, trials: Sequence[FrozenTrial]) -> dict[str, Any]:
    """Each parameter, conditional if earlier ones explain which of the `trials` lack it."""
    points = [point_of(trial) for trial in trials]
    parameters = {name: as_parameter(each) for name, each in distributions.items()}
    space: dict[str, Any] = {}
    for name, parameter in parameters.items():
        earlier = {other: parameters[other] for other in space}
        when = dict(_conditions(name, earlier, points))
        space[name] = Conditional(parameter, when) if when else parameter
    return space


def _conditions(
    name: str, earlier: Mapping[str, Parameter], points: Sequence[Point]
) -> Iterator[tuple[str, Any]]:
    """The fewest conditions that hold wherever `name` is, and fail wherever it is not."""
    having, lacking = ([p for p in points if (name in p) == has] for has in (True, False))
    if not having:
        return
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
        allowed = options[parent]
        if isinstance(allowed, tuple):
            allowed = _widened(allowed, [point[parent] for point in lacking if parent in point])
            if not isinstance(earlier[parent], Integer) and any(holds(parent, p) for p in lacking):
                return
        yield parent, allowed
        lacking = [point for point in lacking if holds(parent, point)]
        del options[parent]


def _widened(span: tuple[float, float], outside: list[float]) -> tuple[float, float]:
    """`span`, reaching halfway to the nearest value `outside` it on each side, or without end."""
    below = max((value for value in outside if value < span[0]), default=-1e300)
    above = min((value for value in outside if value > span[1]), default=1e300)
    return (below + span[0]) / 2, (above + span[1]) / 2
