"""The criteria of optimisers and studies: functions from a `Step` to scores.

The scores are [replicates, m], and the highest wins. Further arguments are the options.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchopt.bayes.criteria.builtin import ei, lookahead, random, three_step_ei, two_step_ei
from torchopt.bayes.criteria.iago import iago
from torchopt.bayes.criteria.step import Iteration, Step
from torchopt.bayes.criteria.two_step import REWARDS
from torchopt.formats.settings import check_keys
from torchopt.runtime.errors import InputError, choose, whole_number

CRITERIA: dict[str, Callable[..., Tensor]] = {
    function.__name__: function
    for function in (ei, two_step_ei, lookahead, three_step_ei, iago, random)
}


class Criterion:
    """A criterion, by `name` or as a function of your own, with its options.

    `last_step_ei` gives the last evaluation to EI; by default, only those that look ahead do.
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
        check_keys(f"option of {self.name}", options, self.function, skip=1)
        defaults: dict[str, Any] = {}
        if self.is_built_in:
            _, *parameters = inspect.signature(self.function).parameters.values()
            defaults = {parameter.name: parameter.default for parameter in parameters}
            options = {key: _checked(key, value) for key, value in options.items()}
        self.options = defaults | options
        defaults["last_step_ei"] = self.function in (two_step_ei, lookahead, three_step_ei)
        self.last_step_ei = flag(
            "last_step_ei", defaults["last_step_ei"] if last_step_ei is None else last_step_ei
        )
        settings = self.options | {"last_step_ei": self.last_step_ei}
        self.label = _label(self.name, settings, defaults) if label is None else label
        if not (isinstance(self.label, str) and self.label.strip() and self.label.isprintable()):
            raise InputError(f"a label must be one line of text, not {label!r}")

    def at(self, iteration: Iteration) -> "Criterion":
        """The criterion that makes this choice."""
        return EI if self.last_step_ei and iteration.is_last else self

    def score(self, step: Step) -> Tensor:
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


def optimizers_criterion(given: Any, budget: Any, reward: str, num_fantasies: int) -> Criterion:
    """The criterion that `BayesOptimizer`'s arguments describe."""
    two_step = Criterion("two_step_ei", reward=reward, num_fantasies=num_fantasies)
    if given is None:
        given = "two_step_ei" if reward != "total" else "ei" if budget is None else "lookahead"
    if given == "two_step_ei":
        return two_step
    if reward != "total" and given != "ei":
        raise InputError('reward applies only to criterion="two_step_ei"')
    if given == "lookahead":
        return Criterion(given, num_fantasies=num_fantasies)
    return given if isinstance(given, Criterion) else Criterion(given)


def name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, partial):
        return name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return value


def _checked(option: str, value: Any) -> Any:
    if option == "reward":
        choose("reward", value, REWARDS)
        return value
    return whole_number(option, value, 1, 100_000)


def _label(name: str, settings: dict[str, Any], defaults: dict[str, Any]) -> str:
    """The name, and whatever sets this criterion apart from its default."""
    changed = [
        f"{key}={str(value).lower() if isinstance(value, bool) else value}"
        for key, value in settings.items()
        if key not in defaults or value != defaults[key]
    ]
    return f"{name}({' '.join(changed)})" if changed else name


EI = Criterion(ei)
