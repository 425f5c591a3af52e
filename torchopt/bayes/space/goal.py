"""What is wanted of each outcome: more, less or a target value, and any limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from botorch.utils.multi_objective.pareto import is_non_dominated

from torchopt.bayes.space.parameters import as_finite, as_number
from torchopt.runtime.errors import InputError, choose

Direction = str | Mapping[str, str | float]
SIGNS = {"minimize": -1.0, "maximize": 1.0}


@dataclass(frozen=True)
class Outcome:
    """A measured quantity, with its aim and its limits.

    `aim` is "maximize", "minimize", a target value, or None if there are only limits.
    """

    name: str
    aim: str | float | None
    low: float = -math.inf
    high: float = math.inf

    @property
    def target(self) -> float | None:
        """The value to aim for, or None if the outcome has no target."""
        return self.aim if isinstance(self.aim, float) else None

    @property
    def sign(self) -> float:
        """The factor, 1 or -1, that makes larger values the better ones. A target has 1."""
        if isinstance(self.aim, str):
            return SIGNS[self.aim]
        return -1.0 if self.aim is None and self.low == -math.inf else 1.0

    @property
    def least_utility(self) -> float:
        """The utility of the worst value that the limits allow."""
        return min(self.utility(self.low), self.utility(self.high))

    def utility(self, value: Any) -> Any:
        """Score a value of the outcome, or a tensor of them, so that a larger score is better."""
        return self.sign * value if self.target is None else -abs(value - self.target)

    def allows(self, value: Any) -> Any:
        """Return whether a number, or each entry of a tensor, lies within the limits."""
        return (self.low <= value) & (value <= self.high)


class Goal:
    """The outcomes of an optimisation.

    Attributes:
        outcomes: Every outcome by name: the objectives, then those that are only limited.
        objectives: The outcomes that have an aim.
        limited: The outcomes that have a limit.
        is_named: False for a plain direction, such as "maximize", whose outcome is called "value".
    """

    def __init__(self, direction: Direction, require: Mapping[str, Any] | None = None) -> None:
        aims = direction if isinstance(direction, Mapping) else {"value": _word(direction)}
        require = {} if require is None else require
        if not aims or not isinstance(require, Mapping):
            raise InputError(
                "expected direction={name: 'maximize'} and require={name: (low, high)}"
            )
        if wrong := [name for name in [*aims, *require] if not isinstance(name, str)]:
            raise InputError(f"the name of an outcome must be text, not {wrong[0]!r}")
        self.is_named = isinstance(direction, Mapping) or bool(require)
        self.outcomes = {
            name: Outcome(name, _aim(name, aims), *_limits(name, require))
            for name in [*aims, *require]
        }
        self.objectives = [self.outcomes[name] for name in aims]
        self.limited = [self.outcomes[name] for name in require]

    @property
    def uses_hypervolume(self) -> bool:
        """Whether there are several objectives or a target, which plain EI cannot serve."""
        return len(self.objectives) > 1 or self.objectives[0].target is not None

    def describe(self) -> dict[str, Any]:
        """Return the `direction` and `require` of this goal in a form that JSON can hold."""
        aims = {outcome.name: outcome.aim for outcome in self.objectives}
        limits = {
            o.name: [end if math.isfinite(end) else None for end in (o.low, o.high)]
            for o in self.limited
        }
        return {"direction": aims if self.is_named else aims["value"], "require": limits or None}

    def read(self, told: Any, what: str = "outcome") -> dict[str, float]:
        """Return the finite number that the user told for each outcome that has one.

        `told` is a dict by name, or one number if there is one outcome. Errors call it `what`.
        """
        if not hasattr(told, "keys"):
            if len(self.outcomes) > 1:
                names = ", ".join(map(repr, self.outcomes))
                raise InputError(f"expected a dict with the {what} of {names}, not {told!r}")
            told = {self.objectives[0].name: told}
        for name in (told := dict(told)):
            choose("outcome", name, self.outcomes)
        numbers = {
            name: as_number(told[name], f"the {what}" + f" {name!r}" * self.is_named)
            for name in self.outcomes
            if told.get(name) is not None
        }
        return {name: number for name, number in numbers.items() if math.isfinite(number)}

    def is_met(self, outcomes: Mapping[str, float]) -> bool:
        """Return whether every outcome was measured, and lies within its limits."""
        return all(o.allows(outcomes.get(name, math.nan)) for name, o in self.outcomes.items())

    def front(self, measured: Sequence[Mapping[str, float]]) -> list[int]:
        """Return the rows on the Pareto front of those that meet the limits, the best first."""
        utilities = {
            row: [objective.utility(outcomes[objective.name]) for objective in self.objectives]
            for row, outcomes in enumerate(measured)
            if self.is_met(outcomes)
        }
        rows = sorted(utilities, key=utilities.__getitem__, reverse=True)
        table = torch.tensor([utilities[row] for row in rows], dtype=torch.float64, device="cpu")
        is_kept = is_non_dominated(table.view(-1, len(self.objectives)), deduplicate=False)
        return list(compress(rows, is_kept.tolist()))


def _word(direction: Any) -> str:
    choose("direction", direction, SIGNS)
    return direction


def _aim(name: str, aims: Mapping[str, Any]) -> str | float | None:
    if name not in aims:
        return None
    aim = aims[name]
    return _word(aim) if isinstance(aim, str | bool) else as_finite(aim, f"the target of {name!r}")


def _limits(name: str, require: Mapping[str, Any]) -> tuple[float, float]:
    match require.get(name):
        case None if name not in require:
            return -math.inf, math.inf
        case (low, high):
            low = -math.inf if low is None else as_number(low, f"the limit of {name!r}")
            high = math.inf if high is None else as_number(high, f"the limit of {name!r}")
            if low < high and (math.isfinite(low) or math.isfinite(high)):
                return low, high
    raise InputError(
        f"the limits of {name!r} must be (low, high), in order and with None for at most one, "
        f"not {require[name]!r}"
    )
