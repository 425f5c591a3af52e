"""The evaluations of an optimisation, built up from events that can be stored and replayed."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from torchopt.bayes.space import Point, Space
from torchopt.bayes.space.parameters import as_number
from torchopt.runtime.errors import InputError

Event = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    """`value` is NaN unless the status is "done". `noise` is its standard deviation, if known."""

    point: Point
    value: float = math.nan
    status: Literal["pending", "done", "failed"] = "pending"
    noise: float | None = None
    error: str | None = None

    @staticmethod
    def of(point: Point, outcome: Any, noise: Any = None) -> "Trial":
        """The finished trial that `outcome` makes of `point`."""
        if isinstance(outcome, BaseException):
            return Trial(point, status="failed", error=f"{type(outcome).__name__}: {outcome}")
        if outcome is None or not math.isfinite(outcome := as_number(outcome, "the outcome")):
            return Trial(point, status="failed", error=f"the outcome was {outcome}")
        is_unknown = noise is None or math.isnan(as_number(noise, "noise"))
        return Trial(point, outcome, "done", None if is_unknown else as_deviation(noise))

    def as_event(self, usual_noise: float | None) -> Event:
        if self.status == "pending":
            return {"event": "ask", "point": self.point}
        if self.status == "failed":
            return {"event": "tell", "point": self.point, "value": None, "error": self.error}
        noise = usual_noise if self.noise is None else self.noise
        return {"event": "tell", "point": self.point, "value": self.value, "noise": noise}


def as_deviation(noise: Any) -> float:
    if isinstance(noise, bool | str) or not 0 <= as_number(noise, "noise") < math.inf:
        raise InputError(f"noise must be a standard deviation of 0 or more, not {noise!r}")
    return float(noise)


@dataclass
class Ledger:
    """`fits` has the latest hyperparameters, under the number of finished trials that they saw."""

    space: Space
    trials: list[Trial] = field(default_factory=list)
    waiting: list[int] = field(default_factory=list)
    fits: dict[int, list[list[float]]] = field(default_factory=dict)

    @property
    def finished(self) -> int:
        return len(self.trials) - len(self.waiting)

    def having(self, status: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.status == status]

    def earlier_fit(self) -> list[list[float]] | None:
        """The warm start. It is the same for every fit to the same data, reopened or not."""
        return self.fits.get(max((n for n in self.fits if n < self.finished), default=-1))

    def apply(self, event: Event) -> None:
        point = self.space.check(event["point"])
        match event["event"]:
            case "ask":
                if "fit" in event:
                    self.fits = dict(
                        sorted((self.fits | {self.finished: event["fit"]}).items())[-2:]
                    )
                self.waiting.append(len(self.trials))
                self.trials.append(Trial(point))
            case "tell" if event["value"] is None:
                self._finish(Trial(point, status="failed", error=event.get("error")))
            case "tell":
                self._finish(Trial.of(point, event["value"], event.get("noise")))
            case "cancel" if (index := self.find_pending(point)) is not None:
                del self.trials[index]
                self.waiting = [i - (i > index) for i in self.waiting if i != index]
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
            self.waiting.remove(index)
            self.trials[index] = trial
