"""The state behind an optimiser: its trials, the models fitted to them, and its next points."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from torchopt.bayes.acquisitions import Criterion, Draws, Iteration
from torchopt.bayes.models import Assumptions, ModelSet, choose_device
from torchopt.bayes.models.outcome import NO_MODEL
from torchopt.bayes.results import Estimate, Recommendation
from torchopt.bayes.search import next_point, recommend
from torchopt.bayes.space import Point, Space
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.space.region import Region
from torchopt.bayes.trials.store import TrialStore
from torchopt.bayes.trials.trial import Trial, finished_trial, noise_of
from torchopt.runtime.devices import Device
from torchopt.runtime.errors import InputError, choose

UNMET = "no trial has met the limits with all its outcomes measured"


class SpaceExhaustedError(InputError):
    """Every point of the space has been tried or is pending."""


@dataclass(eq=False)
class Campaign:
    """The state that a `BayesOptimizer` and its views share. Its points carry no labels.

    Attributes:
        region: The points that may be proposed.
        goal: The outcomes, with their aims and limits.
        store: The trials.
        criterion: How a point is chosen once there is a model.
        assumptions: What the user fixed about the models.
        budget: The number of trials in all, if it is known.
        initial: The number of trials before the criterion takes over.
        seed: The root of every random draw.
        noise: The standard deviation of each outcome, for results that state none.
        is_noisy: Whether the user has said that a repeat may give another outcome.
        max_observations: The most trials that one model sees.
        given_device: The device that the user named, or "auto".
    """

    region: Region
    goal: Goal
    store: TrialStore
    criterion: Criterion
    assumptions: Assumptions
    budget: int | None
    initial: int
    seed: int
    noise: dict[str, float]
    is_noisy: bool
    max_observations: int | None
    given_device: Device
    _models: tuple[int, ModelSet] | None = field(default=None, init=False)

    @property
    def space(self) -> Space:
        """The parameters and their constraints."""
        return self.region.space

    @property
    def device(self) -> torch.device:
        """Where the models and the search work."""
        return self.region.low.device

    @property
    def trials(self) -> list[Trial]:
        """A copy of the list of trials, up to date."""
        with self.store.reading() as trials:
            return list(trials)

    # Recording results

    @property
    def measured(self) -> list[str]:
        """The outcomes that a run must measure, since the candidates do not list them."""
        return [name for name in self.goal.outcomes if name not in self.region.known]

    def finish(self, point: Point, told: Any, noise: Any = None, notes: Any = None) -> Trial:
        """Make a trial from a told result, adding the default noise and any known outcomes."""
        if (candidates := self.region.candidates) is not None and candidates.known:
            told, noise = self._by_name(told), self._by_name(noise)
        trial = finished_trial(self.goal, point, told, noise, notes)
        if trial.status != "done":
            return trial
        if not trial.outcomes.keys() & self.measured:
            return finished_trial(self.goal, point, {n: told.get(n) for n in self.measured})
        known = {} if candidates is None else candidates.known_at(point)
        stated = {name: noise_of(trial, name) for name in self.goal.outcomes}
        noise = self.noise | {name: sd for name, sd in stated.items() if sd is not None}
        return finished_trial(self.goal, point, known | trial.outcomes, noise, notes)

    def _by_name(self, told: Any) -> Any:
        """Turn a bare number into a dict by name, if only one outcome has to be measured."""
        is_bare = not (told is None or hasattr(told, "keys") or isinstance(told, BaseException))
        return {self.measured[0]: told} if is_bare and len(self.measured) == 1 else told

    def front(self) -> list[int]:
        """Return the indices of the trials that meet the limits and that no other beats."""
        return self.goal.front([trial.outcomes for trial in self.trials])

    def best(self) -> Trial:
        """Return the trial that meets the limits and is best in the first objective."""
        with self.store.reading() as trials:
            if not (front := self.front()):
                cause = UNMET if self.store.with_status("done") else "no evaluation has succeeded"
                raise InputError(f"there is no best point yet: {cause}")
            return trials[front[0]]

    # Choosing points

    def ask(self, count: int, fixed: Mapping[str, Any], shared: Iterable[str]) -> Iterator[Point]:
        """Record and yield `count` new points, one by one.

        All have the `fixed` values, and one value of each `shared` parameter, which is chosen
        with the first point that has the parameter.
        """
        held = self.space.check_fixed(fixed)
        shared = [shared] if isinstance(shared, str) else list(shared)
        for name in shared:
            choose("parameter", name, self.space.parameters)
        region = self.region.holding(held)
        for left in range(count, 0, -1):
            undecided = [name for name in shared if name not in held]
            with self.store.writing(), torch.inference_mode(False):
                if region.low.device != self.models().x.device or region.held != held:
                    region = self.region.holding(held)
                tried = [trial.point for trial in self.store.trials if trial.status != "lost"]
                untried = region if self._may_repeat else region.without(tried)
                point = self._ask_within(untried.for_batch(undecided, left))
            yield point
            held = held | {name: point[name] for name in undecided if name in point}

    @property
    def _may_repeat(self) -> bool:
        """Whether a point may be proposed again: only with noise, and never among candidates."""
        return self.region.candidates is None and (self.is_noisy or self.models().shows_noise)

    @property
    def _criterion_now(self) -> Criterion | None:
        """The criterion, or None while the initial design lasts."""
        count = sum(trial.status != "lost" for trial in self.store.trials)
        return self.criterion if count >= self.initial else None

    def _ask_within(self, region: Region) -> Point:
        """Choose a point of the region, and record it as pending."""
        models, criterion, pending = self.models(), self._criterion_now, self.encode("pending")
        may_repeat = self._may_repeat
        # With noise, a batch that has used every point goes on to replicates, the oldest first.
        for released in range(len(pending) + 1 if may_repeat else 1):
            busy = pending[released:]
            chosen = next_point(models, region, busy, criterion, self.iteration(), may_repeat)
            if chosen is not None:
                break
        else:
            raise _exhausted(region, may_repeat)
        point, starts = region.decode(chosen), models.next_starts() if criterion else {}
        self.store.add_pending(point, {name: start.tolist() for name, start in starts.items()})
        return point

    def encode(self, status: str) -> Tensor:
        """Return the points [n, d] of the trials that have this status, in the unit cube."""
        return self.space.encode([t.point for t in self.store.with_status(status)]).to(self.device)

    def iteration(self) -> Iteration:
        """Return the next evaluation's number, with the budget and the random numbers."""
        draws = Draws(self.seed, range(1), self.device)
        return Iteration(len(self.trials) + 1, self.budget, draws)

    # What the models say

    def models(self) -> ModelSet:
        """Return the models of the finished trials. They are fitted when first used."""
        with self.store.reading(), torch.inference_mode(False):
            if self._models is None or self._models[0] != self.store.revision:
                self._models = self.store.revision, self._new_models()
            return self._models[1]

    def _new_models(self) -> ModelSet:
        """Make unfitted models of the finished trials, on the device that suits their number."""
        done, names = self.store.with_status("done"), self.goal.outcomes
        count = min(len(done), self.max_observations or len(done))
        if (device := choose_device(self.given_device, count)) != self.device:
            self.region = Region(self.space, device, self.region.candidates)
        values = [trial.outcomes.get(name, math.nan) for trial in done for name in names]
        noises = [noise_of(trial, name) for trial in done for name in names]
        x = self.encode("done")
        y = x.new_tensor(values).view(-1, len(names))
        noise = x.new_tensor([math.nan if sd is None else sd for sd in noises]).view_as(y)
        settings = self.assumptions, self.store.earlier_fit(), self.max_observations
        return ModelSet(self.goal, x, y, noise, self.encode("failed"), *settings)

    def estimate(self, name: str, units: Tensor, level: float) -> Estimate:
        """Predict an outcome at points [m, d] of the unit cube, as tensors."""
        models = self.models()
        if not (len(models.x) or self.goal.is_named):
            raise InputError(NO_MODEL)
        return Estimate(*models[name].predict(units.to(self.device), level))

    def predict(self, name: str, points: Sequence[Point], level: float) -> Estimate:
        """Predict an outcome at named points, as tensors. A known outcome is looked up."""
        units = self.space.encode(points).to(self.models().x)
        if (candidates := self.region.candidates) is None or name not in candidates.known:
            return self.estimate(name, units, level)
        known = units.new_tensor([candidates.known_at(p).get(name, math.nan) for p in points])
        if not known.isnan().any():
            return Estimate(known, known, known)
        return Estimate(*(t.where(known.isnan(), known) for t in self.estimate(name, units, level)))

    def recommend(self, name: str, level: float) -> Recommendation:
        """Return the evaluated point that is predicted best, of those likely to meet the limits."""
        with self.store.reading():
            models, done = self.models(), self.store.with_status("done")
        found = recommend(models, name, self.region.repeatable(models.x), self.region.known)
        if found is None:
            self.best()  # which names the cause, if no run was even measured to meet the limits
            raise InputError(
                "there is no best point yet: the runs that met the limits are predicted to have "
                "done so by chance. If the outcomes have no noise, say so with noise="
            )
        point, chance = done[found[0]].point, found[1]
        mean, low, high = map(float, self.predict(name, [point], level))
        return Recommendation(point, mean, low, high, chance)


def _exhausted(region: Region, may_repeat: bool) -> SpaceExhaustedError:
    points = f"every point with {region.held}" if region.held else "every point"
    if may_repeat:
        return SpaceExhaustedError(f"the space is exhausted: {points} has failed")
    remedy = "" if region.candidates else '; to repeat noisy runs, pass noise="unknown"'
    cause = f"{points} has been tried or is pending{remedy}"
    return SpaceExhaustedError(f"the space is exhausted: {cause}")
