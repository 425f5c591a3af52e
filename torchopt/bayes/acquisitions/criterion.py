"""The criteria of optimisers and studies: functions from a `Step` to scores.

The scores are [replicates, m], and the highest wins. Further arguments are the options.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.builtin import (
    ei,
    lookahead,
    random,
    three_step_ei,
    two_step_ei,
    widened_ei,
)
from torchopt.bayes.acquisitions.iago import iago
from torchopt.bayes.acquisitions.step import Iteration, Step
from torchopt.bayes.acquisitions.two_step import REWARDS
from torchopt.bayes.space.goal import Goal
from torchopt.formats.settings import check_keys
from torchopt.runtime.errors import InputError, choose, whole_number

CRITERIA: dict[str, Callable[..., Tensor]] = {
    function.__name__: function
    for function in (ei, widened_ei, two_step_ei, lookahead, three_step_ei, iago, random)
}


class Criterion:
    """A rule for choosing the next point, with its options.

    Args:
        name: "ei", "widened_ei", "two_step_ei", "lookahead", "three_step_ei", "iago" or "random";
            or a function from a `Step` to scores [replicates, m].
        label: The name to show in tables and figures. By default it lists the changed options.
        last_step_ei: Whether EI chooses the last evaluation. By default it does for the criteria
            that look ahead.
        **options: The function's further arguments, such as `num_fantasies`.

    Example:
        >>> to.studies.Criterion("two_step_ei", num_fantasies=16)
        <Criterion two_step_ei(num_fantasies=16)>
    """

    def __init__(
        self,
        name: str | Callable[..., Any],
        label: str | None = None,
        last_step_ei: bool | None = None,
        **options: Any,
    ) -> None:
        self.function = name if callable(name) else choose("criterion", name, CRITERIA)
        self.name = name_of(self.function)
        self.is_built_in = self.function in CRITERIA.values()
        self.is_class = isinstance(self.function, type)
        if not self.is_class:  # a study supplies some arguments of a class
            check_keys(f"option of {self.name}", options, self.function, skip=1)

        defaults: dict[str, Any] = {}
        if self.is_built_in:
            _, *parameters = inspect.signature(self.function).parameters.values()
            defaults = {parameter.name: parameter.default for parameter in parameters}
            options = {key: _checked(key, value) for key, value in options.items()}
        self.options = defaults | options

        looks_ahead = self.function in (two_step_ei, lookahead, three_step_ei)
        last_step_ei = looks_ahead if last_step_ei is None else last_step_ei
        self.last_step_ei = flag("last_step_ei", last_step_ei)

        settings = self.options | {"last_step_ei": last_step_ei}
        usual = defaults | {"last_step_ei": looks_ahead}
        self.label = _label(self.name, settings, usual) if label is None else label
        if not (isinstance(self.label, str) and self.label.strip() and self.label.isprintable()):
            raise InputError(f"a label must be one line of text, not {label!r}")

    def at(self, iteration: Iteration) -> "Criterion":
        """Return the criterion to use in that iteration: EI if `last_step_ei` applies, or this."""
        return EI if self.last_step_ei and iteration.is_last else self

    def describe(self, goal: Goal) -> str:
        """Return a few words that say how points are chosen for that goal."""
        if goal.uses_hypervolume:
            return "one-step expected hypervolume improvement"
        names = {ei: "one-step EI", two_step_ei: "two-step EI", lookahead: "the look-ahead"}
        return names.get(self.function, self.label) if self.is_built_in else self.label

    def score(self, step: Step) -> Tensor:
        """Call the function on a step, and refuse scores that have the wrong shape or are NaN."""
        returned = self.function(step if self.is_built_in else step.copy(), **self.options)
        scores = torch.as_tensor(returned, dtype=step.mean.dtype, device=step.mean.device)
        if scores.shape != step.mean.shape:
            raise InputError(
                f"criterion {self.label} must return scores of shape {list(step.mean.shape)} "
                f"(replicates, points), not {list(scores.shape)}"
            )
        if not self.is_built_in and scores.isnan().any():
            raise InputError(
                f"criterion {self.label} gave NaN at evaluation {step.evaluation}; "
                "give -inf to rule a point out"
            )
        return scores

    def __repr__(self) -> str:
        return f"<Criterion {self.label}>"


def optimizers_criterion(
    given: Any, goal: Goal, budget: int | None, reward: str, num_fantasies: int
) -> Criterion:
    """Return the criterion that `BayesOptimizer`'s arguments describe, if the goal can use it."""
    with_options = {
        "two_step_ei": Criterion("two_step_ei", reward=reward, num_fantasies=num_fantasies),
        "lookahead": Criterion("lookahead", num_fantasies=num_fantasies),
    }
    if reward != "total":
        given = "two_step_ei" if given is None else given
        if given not in ("ei", "two_step_ei"):
            raise InputError('reward applies only to criterion="two_step_ei"')
    if given is None:
        given = "ei" if budget is None or goal.uses_hypervolume else "lookahead"
    if isinstance(given, str):
        given = with_options.get(given, given)
    criterion = given if isinstance(given, Criterion) else Criterion(given)
    if criterion.is_class:
        raise InputError(f"criterion {criterion.name} is a class, which only a study can compare")
    if goal.uses_hypervolume and criterion.function is not ei:
        raise InputError(
            f"criterion {criterion.name} needs one outcome to raise or lower; leave it out, and "
            "several objectives or a target get expected hypervolume improvement"
        )
    return criterion


def name_of(function: Callable[..., Any]) -> str:
    """Return the name of a function, a partial function or a callable object."""
    if isinstance(function, partial):
        return name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)


def flag(name: str, value: Any) -> bool:
    """Return `value`, which must be True or False."""
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return value


def _checked(option: str, value: Any) -> Any:
    if option == "reward":
        choose("reward", value, REWARDS)
        return value
    return whole_number(option, value, 1, 100_000)


def _label(name: str, settings: dict[str, Any], defaults: dict[str, Any]) -> str:
    """Return the name, followed by the settings that differ from their defaults."""
    changed = [
        f"{key}={str(value).lower() if isinstance(value, bool) else value}"
        for key, value in settings.items()
        if key not in defaults or value != defaults[key]
    ]
    return f"{name}({' '.join(changed)})" if changed else name


EI = Criterion(ei)
