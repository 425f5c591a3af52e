"""Cooling schedules: the temperature as a run goes on.

A temperature left as `None` is measured from the problem, and the result holds the one used.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import NDArray

from torchopt.runtime.errors import InputError, choose

Floats = NDArray[np.float64]


class Schedule(ABC):
    """Gives the temperature at each point of a cooling."""

    @abstractmethod
    def __call__(self, progress: Floats, step: Floats) -> Floats:
        """Return the temperatures at `progress` in [0, 1], or `step` steps into the cooling."""

    def fitted(self, hot: float, cold: float) -> Self:
        """Return this schedule with its missing temperatures taken from a problem's range."""
        return self

    def temperatures(self) -> dict[str, float | None]:
        """Return the temperatures that `fitted` may fill in, by the names of their arguments."""
        return {}

    def with_temperatures(self, temperatures: dict[str, float]) -> Self:
        """Return this schedule with the `temperatures()` that a checkpoint kept."""
        return self

    @property
    def is_complete(self) -> bool:
        """Whether none of its temperatures is missing."""
        return None not in vars(self).values()


@dataclass(frozen=True)
class _Parametric(Schedule):
    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None:
                object.__setattr__(self, field.name, _temperature(value))

    def temperatures(self) -> dict[str, float | None]:
        return asdict(self)

    def with_temperatures(self, temperatures: dict[str, float]) -> Self:
        return replace(self, **temperatures) if temperatures.keys() == vars(self).keys() else self


@dataclass(frozen=True)
class _Ramp(_Parametric):
    start: float | None = None
    end: float | None = None

    def fitted(self, hot: float, cold: float) -> Self:
        start = max(hot, self.end or 0.0) if self.start is None else self.start
        return replace(self, start=start, end=min(cold, start) if self.end is None else self.end)


@dataclass(frozen=True)
class Geometric(_Ramp):
    """Cool by a constant factor at each step.

    Args:
        start: The first temperature, in the units of the problem's value. By default, measured.
        end: The last temperature. By default, measured.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if {self.start, self.end} & {0.0, math.inf}:
            raise InputError("a geometric schedule needs temperatures above 0 and finite")

    def __call__(self, progress: Floats, step: Floats) -> Floats:
        assert self.start
        assert self.end
        return self.start * (self.end / self.start) ** progress


@dataclass(frozen=True)
class Linear(_Ramp):
    """Cool by a constant difference at each step.

    Args:
        start: The first temperature, in the units of the problem's value. By default, measured.
        end: The last temperature, which may be 0. By default, measured.
    """

    def __call__(self, progress: Floats, step: Floats) -> Floats:
        return np.interp(progress, [0.0, 1.0], np.array([self.start, self.end]))


@dataclass(frozen=True)
class Logarithmic(_Parametric):
    """Cool as `t0 / ln n` at the steps n = 2, 3, ..., whatever the budget.

    Args:
        t0: The scale of the temperatures. By default, measured.
    """

    t0: float | None = None

    def fitted(self, hot: float, cold: float) -> Self:
        # ln n barely moves over a run, so aim at the cool third of the range, at a million steps.
        default = cold * (hot / cold) ** (1 / 3) * math.log(1e6)
        return replace(self, t0=default if self.t0 is None else self.t0)

    def __call__(self, progress: Floats, step: Floats) -> Floats:
        return np.array(self.t0) / np.log(step + 2.0)


@dataclass(frozen=True)
class Constant(_Parametric):
    """Hold one temperature.

    Args:
        temperature: In the units of the problem's value. By default, a fairly cold one.
    """

    temperature: float | None = None

    def fitted(self, hot: float, cold: float) -> Self:
        default = cold * (hot / cold) ** (1 / 3)
        return replace(self, temperature=default if self.temperature is None else self.temperature)

    def __call__(self, progress: Floats, step: Floats) -> Floats:
        return np.full(len(progress), self.temperature)


@dataclass(frozen=True)
class Custom(Schedule):
    """Follow a user's function from the progress in [0, 1] to a temperature."""

    function: Callable[[float], float]

    def __call__(self, progress: Floats, step: Floats) -> Floats:
        return np.array([_temperature(self.function(p)) for p in progress.tolist()])


def spaced_temperatures(schedule: Schedule, count: int, steps: int | None) -> Floats:
    """Return `count` temperatures, evenly spaced from the schedule's start to its end."""
    progress = np.linspace(1.0, 0.0, count)[::-1]
    temperatures = schedule(progress, progress * (steps or 1e6))
    if not ((temperatures > 0) & (temperatures < math.inf)).all():
        raise InputError(f"this strategy needs temperatures above 0 and finite, not {schedule}")
    return np.ascontiguousarray(temperatures)


ScheduleLike = Schedule | str | float | Callable[[float], float] | None
BY_NAME: dict[str, Callable[[], Schedule]] = {
    "geometric": Geometric,
    "linear": Linear,
    "logarithmic": Logarithmic,
    "constant": Constant,
}


def as_schedule(schedule: ScheduleLike) -> Schedule:
    """Convert anything that `anneal` takes as `schedule`."""
    if isinstance(schedule, Schedule):
        return schedule
    if isinstance(schedule, type):
        return as_schedule(schedule())
    if isinstance(schedule, Real):
        return Constant(float(schedule))
    if callable(schedule):
        return Custom(schedule)
    return choose("schedule", "geometric" if schedule is None else schedule, BY_NAME)()


def _temperature(value: float) -> float:
    try:
        if float(value) >= 0:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise InputError(f"a temperature must be a number, 0 or more, not {value!r}")
