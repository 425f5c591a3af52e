"""The sampler. It keeps nothing: each choice is made afresh from the trials in the study."""

import json
import math
import threading
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, takewhile
from statistics import median
from textwrap import wrap
from typing import Any

import torch
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from torchopt.bayes.optimizer import BayesOptimizer
from torchopt.bayes.outcomes.models import QUICK
from torchopt.bayes.proposal import SpaceExhaustedError
from torchopt.bayes.space import Categorical, Conditional, Point, Space
from torchopt.optuna.spaces import Distributions, infer_space, point_of
from torchopt.runtime.errors import whole_number
from torchopt.runtime.seeds import derive_seed, resolve_seed

_PLAN = "torchopt:plan"  # a running trial's point, for other workers to see before it is suggested
_LONGEST = 2000  # characters that Optuna's databases keep in an attribute
_LIMIT = "constraint "
_ONE_AT_A_TIME = threading.RLock()


class LookaheadSampler(BaseSampler):
    """Chooses an Optuna study's trials as `BayesOptimizer` would.

    `budget` is the number of trials that the study will have in all, if that is known.
    """

    def __init__(self, seed: int | None = None, budget: int | None = None) -> None:
        self.seed = resolve_seed(seed)
        self.budget = None if budget is None else whole_number("budget", budget, 1)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        """Every parameter that any trial has used, with its latest range."""
        trials = study.get_trials(deepcopy=False)
        return {name: each for other in trials for name, each in other.distributions.items()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        with _ONE_AT_A_TIME:
            point = self._choose(study, trial, search_space)
            for part, text in enumerate(wrap(json.dumps(point), _LONGEST, drop_whitespace=False)):
                study._storage.set_trial_system_attr(trial._trial_id, f"{_PLAN}:{part}", text)
        return {name: search_space[name].to_external_repr(value) for name, value in point.items()}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """For a parameter that the plan lacks, or whose range has changed since the last trial."""
        known = self.infer_relative_search_space(study, trial)
        if param_name in known and param_name in _plan(trial):
            point = self._choose(study, trial, known | {param_name: param_distribution})
            if param_name in point:
                return param_distribution.to_external_repr(point[param_name])
        return self._draw(study, trial, param_name, param_distribution)

    def _draw(self, study: Study, trial: FrozenTrial, name: str, law: BaseDistribution) -> Any:
        seed = derive_seed(self.seed, trial.number, zlib.crc32(name.encode())) % 2**32
        return RandomSampler(seed).sample_independent(study, trial, name, law)

    def _choose(self, study: Study, trial: FrozenTrial, distributions: Distributions) -> Point:
        # Not `study.get_trials`, which may answer from a cache that lacks other workers' plans.
        trials = study._storage.get_all_trials(study._study_id, deepcopy=False)
        others = [t for t in trials if t.number != trial.number and t.state != TrialState.WAITING]
        if not (space := infer_space(distributions, others)):
            return {}
        for name, value in (trial.system_attrs.get("fixed_params", {}) | trial.params).items():
            if name in space and isinstance(each := distributions[name], CategoricalDistribution):
                space[name] = _settled(space[name], each.to_internal_repr(value))

        aims = {f"objective {i}": way.name.lower() for i, way in enumerate(study.directions)}
        limits = {_LIMIT + name: (None, 0) for t in others for name in _constraints(t)}
        optimizer = BayesOptimizer(
            space,
            direction=aims,
            require=limits,
            budget=self.budget,
            seed=self.seed,
            device="cpu",
            max_observations=QUICK,
        )
        values = [t.values[0] for t in others if t.state == TrialState.COMPLETE]
        completed = sorted(filter(math.isfinite, values), reverse=aims["objective 0"] == "maximize")
        unmeasured = dict.fromkeys(limits)
        optimizer.tell_table(
            unmeasured | _row(other, optimizer.space) | _results(other, completed, aims)
            for other in others
            if other.params or _plan(other)
        )
        try:
            return optimizer.next_point(replace(optimizer.iteration(), evaluation=trial.number + 1))
        except SpaceExhaustedError:
            # Optuna must be given something, so the trial is a random repeat.
            drawn = {name: self._draw(study, trial, name, distributions[name]) for name in space}
            return {name: distributions[name].to_internal_repr(drawn[name]) for name in space}


def _row(trial: FrozenTrial, space: Space) -> Point:
    """A trial's point. A middling value stands in for a parameter that it never suggested."""
    middling = {name: p.decode(torch.full((p.width,), 0.5)) for name, p in space.parameters.items()}
    return middling | _plan(trial) | point_of(trial)


def _results(trial: FrozenTrial, completed: Sequence[float], aims: dict[str, str]) -> Point:
    """A trial's outcomes, given the `completed` trials' first objectives, best first.

    A pruned trial's last report is from an earlier stage than theirs, so it only places the trial
    somewhere in their worse half.
    """
    values = trial.values if trial.state == TrialState.COMPLETE else None
    last = trial.intermediate_values.get(trial.last_step or 0, math.nan)
    if trial.state == TrialState.PRUNED and completed and math.isfinite(last):
        values = [median([completed[len(completed) // 2], last, completed[-1]])]
    limits = {_LIMIT + name: value for name, value in _constraints(trial).items()}
    if values is None or not all(map(math.isfinite, [*values, *limits.values()])):
        return {"status_": "failed" if trial.state.is_finished() else "pending"}
    return dict(zip(aims, values, strict=True)) | limits


def _plan(trial: FrozenTrial) -> Point:
    parts = (trial.system_attrs.get(f"{_PLAN}:{part}", "") for part in count())
    with suppress(ValueError):  # there is none, or another worker is still writing it
        return json.loads("".join(takewhile(bool, parts)))
    return {}


def _constraints(trial: FrozenTrial) -> dict[str, float]:
    return getattr(trial, "constraints", {})  # from Optuna 5


def _settled(parameter: Any, index: float) -> Any:
    """A categorical `parameter` with every choice but one retired."""
    if isinstance(parameter, Conditional):
        return replace(parameter, parameter=_settled(parameter.parameter, index))
    return Categorical(parameter.choices, [other for other in parameter.choices if other != index])
