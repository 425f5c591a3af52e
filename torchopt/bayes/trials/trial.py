"""One evaluation: its point, and what came of it."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from torchopt.bayes.space import Point
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.space.parameters import as_number
from torchopt.runtime.errors import InputError


@dataclass(frozen=True)
class Trial:
    """One evaluation of the function, finished or not.

    Attributes:
        point: The value of each parameter.
        value: The objective. It is NaN unless the trial is done and there is only one objective.
        status: "pending", "done", "failed", or "lost" for a run that says nothing of its point.
        noise: The outcome's standard deviation if it is known, or a dict of them by outcome.
        error: The cause of a failure.
        outcomes: Every outcome that was measured, by name.
        notes: Whatever was told with the result.
        duration: How long the run took, in seconds.
    """

    point: Point
    value: float = math.nan
    status: Literal["pending", "done", "failed", "lost"] = "pending"
    noise: Any = None
    error: str | None = None
    outcomes: dict[str, float] = field(default_factory=dict)
    notes: Any = None
    duration: float | None = field(default=None, compare=False)


def noise_of(trial: Trial, name: str) -> float | None:
    """Return the standard deviation of one of a trial's outcomes, if it is known."""
    return trial.noise.get(name) if isinstance(trial.noise, dict) else trial.noise


def finished_trial(
    goal: Goal, point: Point, told: Any, noise: Any = None, notes: Any = None
) -> Trial:
    """Make a trial from what was told: a number, a dict of them, an error, "failed" or "lost"."""
    if isinstance(told, BaseException):
        return Trial(point, status="failed", error=f"{type(told).__name__}: {told}", notes=notes)
    results = dict(told) if hasattr(told, "keys") else dict.fromkeys(goal.outcomes, told)
    words = {n: r for n, r in results.items() if isinstance(r, str) and r in ("failed", "lost")}
    if words:
        told = results | dict.fromkeys(words)
    if outcomes := {} if told is None else goal.read(told):
        return _done_trial(goal, point, outcomes, read_noise(goal, noise), notes)
    if "lost" in words.values():
        return Trial(point, status="lost", notes=notes)
    shown = results if goal.is_named and hasattr(told, "keys") else results.get("value")
    return Trial(point, status="failed", error=f"the outcome was {shown}", notes=notes)


def _done_trial(
    goal: Goal, point: Point, outcomes: dict[str, float], noises: dict[str, float], notes: Any
) -> Trial:
    first, *others = goal.objectives
    value = math.nan if others else outcomes.get(first.name, math.nan)
    noise = (noises or None) if goal.is_named else noises.get(first.name)
    return Trial(point, value, "done", noise, None, outcomes, notes)


def read_noise(goal: Goal, noise: Any) -> dict[str, float]:
    """Return the standard deviation of each outcome for which `noise` gives one."""
    if noise is None or (isinstance(noise, float) and math.isnan(noise)):
        return {}
    if hasattr(noise, "keys"):
        return {name: as_deviation(sd) for name, sd in goal.read(noise, "noise").items()}
    return goal.read(as_deviation(noise), "noise")


def as_deviation(noise: Any) -> float:
    """Convert a standard deviation to a float, refusing one that is negative or not finite."""
    if isinstance(noise, bool | str) or not 0 <= as_number(noise, "noise") < math.inf:
        raise InputError(f"noise must be a standard deviation of 0 or more, not {noise!r}")
    return float(noise)
