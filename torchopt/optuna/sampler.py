"""The Optuna sampler. It keeps no state: each choice is made from the trials in the study."""

import logging
import math
import zlib
from collections.abc import Sequence
from statistics import median
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, PartialFixedSampler, RandomSampler
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from torchopt.bayes import BayesOptimizer, SpaceExhaustedError
from torchopt.bayes.models import QUICK_OBSERVATIONS
from torchopt.bayes.space import Point, Space
from torchopt.bayes.trials import Trial
from torchopt.optuna.plans import read_plan, turn_to_plan, write_plan
from torchopt.optuna.spaces import Distributions, including, infer_space, middle_of, point_of
from torchopt.runtime.errors import whole_number
from torchopt.runtime.seeds import derive_seed, resolve_seed

logger = logging.getLogger("optuna.torchopt")  # it follows Optuna's verbosity

_LIMIT = "constraint "


class LookaheadSampler(BaseSampler):
    """An Optuna sampler that chooses a study's trials as `BayesOptimizer` would.

    It learns the space from the trials, including which parameters depend on others. A value held
    by `enqueue_trial` or `PartialFixedSampler` is kept, and the other parameters suit it. A trial
    with `set_user_attr("lost", True)` is an accident that says nothing about its parameters.

    Args:
        seed: The root of every random draw; by default, a fresh one.
        budget: The number of trials that the study will have in all, if that is known. The
            sampler plans for it, and logs which criterion it uses.

    Example:
        >>> import optuna
        >>> from torchopt.optuna import LookaheadSampler
        >>> study = optuna.create_study(sampler=LookaheadSampler(seed=0, budget=8))
        >>> study.optimize(lambda trial: (trial.suggest_float("x", 0, 1) - 0.3) ** 2, n_trials=8)
        >>> round(study.best_params["x"], 1)
        0.3
    """

    def __init__(self, seed: int | None = None, budget: int | None = None) -> None:
        self.seed = resolve_seed(seed)
        self.budget = None if budget is None else whole_number("budget", budget, 1)
        self._announced: str | None = None

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        """Return every parameter that any trial has used, with its latest range."""
        trials = study.get_trials(deepcopy=False)
        return {name: each for other in trials for name, each in other.distributions.items()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        """Plan all of a trial's parameters together."""
        if not search_space:
            return {}
        # A sampler that wraps this one leaves out the parameters that it holds.
        known = self.infer_relative_search_space(study, trial) | search_space
        with turn_to_plan(study, trial):  # the others see this point before any of them chooses
            point = self._choose(study, trial, known)
            write_plan(study, trial, point)
        return {n: search_space[n].to_external_repr(point[n]) for n in search_space if n in point}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Choose a parameter that the plan lacks, or whose range is not the last trial's."""
        known = self.infer_relative_search_space(study, trial)
        if param_name in known and param_name in read_plan(trial):
            point = self._choose(study, trial, known | {param_name: param_distribution})
            if param_name in point:
                return param_distribution.to_external_repr(point[param_name])
        return self._draw(study, trial, param_name, param_distribution)

    def _draw(self, study: Study, trial: FrozenTrial, name: str, law: BaseDistribution) -> Any:
        seed = derive_seed(self.seed, trial.number, zlib.crc32(name.encode())) % 2**32
        return RandomSampler(seed).sample_independent(study, trial, name, law)

    def _choose(self, study: Study, trial: FrozenTrial, distributions: Distributions) -> Point:
        """Choose the trial's point, in Optuna's internal representation, given all the others."""
        # Not `study.get_trials`, which may answer from a cache that lacks other workers' plans.
        trials = study._storage.get_all_trials(study._study_id, deepcopy=False)
        others = [t for t in trials if t.number != trial.number and t.state != TrialState.WAITING]
        if not (space := infer_space(distributions, others)):
            return {}
        given = _held_values(study, trial)
        held = {n: distributions[n].to_internal_repr(given[n]) for n in given if n in space}
        space |= {name: including(space[name], value) for name, value in held.items()}
        optimizer = self._optimizer(study, space, others, trial.number)
        if optimizer.criterion != self._announced:
            self._announced = optimizer.criterion
            logger.info("torchopt chooses trials by %s.", optimizer.criterion)
        try:
            return _ask_holding(optimizer, held, Space(space))
        except SpaceExhaustedError:
            # Optuna must be given something, so the trial is a random repeat.
            drawn = {name: self._draw(study, trial, name, distributions[name]) for name in space}
            return {n: distributions[n].to_internal_repr(drawn[n]) for n in space} | held

    def _optimizer(
        self, study: Study, space: dict[str, Any], others: Sequence[FrozenTrial], number: int
    ) -> BayesOptimizer:
        """Make an optimiser that knows the other trials, of which `number` came before this one."""
        aims = {f"objective {i}": way.name.lower() for i, way in enumerate(study.directions)}
        limits = {_LIMIT + name: (None, 0) for t in others for name in t.constraints}
        told = [other for other in others if other.params or read_plan(other)]
        optimizer = BayesOptimizer(
            space,
            direction=aims,
            require=limits,
            budget=self.budget and max(self.budget - number + len(told), 0),
            seed=self.seed,
            device="cpu",
            max_observations=QUICK_OBSERVATIONS,
        )
        values = [t.values[0] for t in others if t.state == TrialState.COMPLETE]
        completed = sorted(filter(math.isfinite, values), reverse=aims["objective 0"] == "maximize")
        middle, trials = middle_of(Space(space)), []
        for other in told:
            point = middle | read_plan(other) | point_of(other)
            trials.append(_trial({name: point[name] for name in space}, other, completed))
        optimizer.tell_trials(trials)
        return optimizer


def _held_values(study: Study, trial: FrozenTrial) -> dict[str, Any]:
    """Return the values that `PartialFixedSampler`, `enqueue_trial` or a suggestion has fixed."""
    held: dict[str, Any] = {}
    sampler = study.sampler
    while isinstance(sampler, PartialFixedSampler):
        held, sampler = sampler._fixed_params | held, sampler._base_sampler
    return held | trial.system_attrs.get("fixed_params", {}) | trial.params


def _ask_holding(optimizer: BayesOptimizer, held: Point, space: Space) -> Point:
    """Ask for a point with the held values. A conditional one counts only if the point has it."""
    fixed = {name: value for name, value in held.items() if name not in space.conditions}
    while True:
        point = optimizer.ask(fixed=fixed)
        if not (met := {name: held[name] for name in point if name in held and name not in fixed}):
            return point
        optimizer.cancel(point)
        fixed |= met


def _trial(point: Point, trial: FrozenTrial, completed: Sequence[float]) -> Trial:
    """Convert an Optuna trial, given the `completed` trials' first objectives, best first.

    A pruned trial's last report is from an earlier stage than theirs, so it only places the trial
    somewhere in their worse half.
    """
    if not trial.state.is_finished():
        return Trial(point)
    if trial.user_attrs.get("lost") is True:
        return Trial(point, status="lost")
    values = trial.values if trial.state == TrialState.COMPLETE else None
    last = trial.intermediate_values.get(trial.last_step or 0, math.nan)
    if trial.state == TrialState.PRUNED and completed and math.isfinite(last):
        values = [median([completed[len(completed) // 2], last, completed[-1]])]
    limits = {_LIMIT + name: value for name, value in trial.constraints.items()}
    if values is None or not all(map(math.isfinite, [*values, *limits.values()])):
        return Trial(point, status="failed")
    objectives = {f"objective {i}": value for i, value in enumerate(values)}
    return Trial(point, status="done", outcomes=objectives | limits)
