"""The evaluations of an optimisation, built up from events that can be stored and replayed."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from torchopt.bayes.space import Point, Space
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.space.parameters import as_number
from torchopt.runtime.errors import InputError

Event = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    """`value` is the objective: NaN unless the status is "done" and there is just one.

    `outcomes` has all that were measured, by name. `noise` is the standard deviation, if known; a
    dict of them, for named outcomes. `duration` is in seconds.
    """

    point: Point
    value: float = math.nan
    status: Literal["pending", "done", "failed"] = "pending"
    noise: Any = None
    error: str | None = None
    outcomes: dict[str, float] = field(default_factory=dict)
    notes: Any = None
    duration: float | None = field(default=None, compare=False)

    @staticmethod
    def of(goal: Goal, point: Point, told: Any, noise: Any = None, notes: Any = None) -> "Trial":
        """The finished trial that the result `told` makes of `point`."""
        if isinstance(told, BaseException):
            return Trial(
                point, status="failed", error=f"{type(told).__name__}: {told}", notes=notes
            )
        if told is None or not (outcomes := goal.read(told)):
            told = told["value"] if isinstance(told, dict) and not goal.is_named else told
            return Trial(point, status="failed", error=f"the outcome was {told}", notes=notes)
        noises = read_noise(goal, noise)
        name = goal.objectives[0].name if len(goal.objectives) == 1 else ""
        noise = (noises or None) if goal.is_named else noises.get(name)
        return Trial(point, outcomes.get(name, math.nan), "done", noise, None, outcomes, notes)

    def only(self, name: str) -> "Trial":
        """The trial as if it had the one outcome."""
        noise = self.noise.get(name) if isinstance(self.noise, dict) else self.noise
        value = self.outcomes.get(name, math.nan)
        return replace(self, value=value, noise=noise)

    def as_event(self, goal: Goal, usual_noise: dict[str, float]) -> Event:
        if self.status == "pending":
            return {"event": "ask", "point": self.point}
        event: Event = {"event": "tell", "point": self.point}
        if self.status == "failed":
            event |= {"value": None, "error": self.error}
        elif goal.is_named:
            event |= {"value": self.outcomes, "noise": usual_noise | (self.noise or {})}
        else:
            noise = usual_noise.get("value") if self.noise is None else self.noise
            event |= {"value": self.value, "noise": noise}
        extras = {"notes": self.notes, "duration": self.duration}
        return event | {name: each for name, each in extras.items() if each is not None}


def read_noise(goal: Goal, noise: Any) -> dict[str, float]:
    """The standard deviation of each outcome for which `noise` gives one."""
    if noise is None or (isinstance(noise, float) and math.isnan(noise)):
        return {}
    if hasattr(noise, "keys"):
        return {name: as_deviation(sd) for name, sd in goal.read(noise, "noise").items()}
    return goal.read(as_deviation(noise), "noise")


def as_deviation(noise: Any) -> float:
    if isinstance(noise, bool | str) or not 0 <= as_number(noise, "noise") < math.inf:
        raise InputError(f"noise must be a standard deviation of 0 or more, not {noise!r}")
    return float(noise)


@dataclass
class Ledger:
    """`fits` has the latest hyperparameters, under the number of finished trials that they saw.

    `waiting` has the time at which each pending trial was asked for, under its index.
    """

    space: Space
    goal: Goal
    trials: list[Trial] = field(default_factory=list)
    waiting: dict[int, float | None] = field(default_factory=dict)
    fits: dict[int, Any] = field(default_factory=dict)

    @property
    def finished(self) -> int:
        return len(self.trials) - len(self.waiting)

    def having(self, status: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.status == status]

    def earlier_fit(self) -> dict[str, Any]:
        """The warm start. It is the same for every fit to the same data, reopened or not."""
        fit = self.fits.get(max((n for n in self.fits if n < self.finished), default=-1))
        return fit if isinstance(fit, dict) else {"value": fit}  # a list, in version 1

    def apply(self, event: Event) -> None:
        point = self.space.check(event["point"])
        match event["event"]:
            case "ask":
                if "fit" in event:
                    self.fits = dict(
                        sorted((self.fits | {self.finished: event["fit"]}).items())[-2:]
                    )
                self.waiting[len(self.trials)] = event.get("time")
                self.trials.append(Trial(point))
            case "tell":
                trial = Trial(point, status="failed", error=event.get("error"))
                if event["value"] is not None:
                    trial = Trial.of(self.goal, point, event["value"], event.get("noise"))
                self._finish(
                    replace(trial, notes=event.get("notes"), duration=event.get("duration"))
                )
            case "cancel" if (index := self.find_pending(point)) is not None:
                del self.trials[index]
                self.waiting = {i - (i > index): t for i, t in self.waiting.items() if i != index}
            case other:
                raise InputError(f"cannot apply the event {other!r}")

    def find_pending(self, point: Point) -> int | None:
        """The pending trial that `point` answers: the nearest one within rounding."""
        gaps = ((self.space.rounding(point, self.trials[i].point), i) for i in self.waiting)
        gap, index = min(gaps, default=(math.inf, 0))
        return index if gap < math.inf else None

    def _finish(self, trial: Trial) -> None:
        if (index := self.find_pending(trial.point)) is None:
            self.trials.append(trial)
        else:
            del self.waiting[index]
            self.trials[index] = trial
