"""The criteria that a study compares. Each is one function from a `Step` to scores.

The scores are [replicates, m], and the highest wins. Further arguments are the options.
"""

import inspect
import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchopt.bayes.two_step import REWARDS
from torchopt.runtime.errors import InputError, choose
from torchopt.studies.checks import check_keys, flag, whole
from torchopt.studies.iago import iago
from torchopt.studies.improvement import ei, three_step_ei, two_step_ei
from torchopt.studies.steps import Step
from torchopt.studies.user_code import fingerprint, name_of


def random(step: Step) -> Tensor:
    return step.uniform(step.mean.shape[-1])


CRITERIA: dict[str, Callable[..., Tensor]] = {
    function.__name__: function for function in (ei, two_step_ei, three_step_ei, iago, random)
}


class Criterion:
    """A criterion, by `name` or as a function of your own, with its options.

    `last_step_ei` gives the last evaluation to EI; by default, only two- and three-step EI do.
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
        defaults["last_step_ei"] = self.function in (two_step_ei, three_step_ei)
        self.last_step_ei = flag(
            "last_step_ei", defaults["last_step_ei"] if last_step_ei is None else last_step_ei
        )
        settings = self.options | {"last_step_ei": self.last_step_ei}
        self.label = _label(self.name, settings, defaults) if label is None else label
        if not (isinstance(self.label, str) and self.label.strip() and self.label.isprintable()):
            raise InputError(f"a label must be one line of text, not {label!r}")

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

    def describe(self) -> dict[str, Any]:
        own = {} if self.is_built_in else {"fingerprint": fingerprint(self.function)}
        names = {"label": self.label, "name": self.name, "last_step_ei": self.last_step_ei}
        return names | json.loads(json.dumps(self.options, default=repr)) | own

    def __repr__(self) -> str:
        return f"<Criterion {self.label}>"


def _checked(option: str, value: Any) -> Any:
    if option == "reward":
        choose("reward", value, REWARDS)
        return value
    return whole(option, value, 1, 100_000)


def _label(name: str, settings: dict[str, Any], defaults: dict[str, Any]) -> str:
    """The name, and whatever sets this criterion apart from its default."""
    changed = [
        f"{key}={str(value).lower() if isinstance(value, bool) else value}"
        for key, value in settings.items()
        if key not in defaults or value != defaults[key]
    ]
    return f"{name}({' '.join(changed)})" if changed else name


EI = Criterion(ei)
