"""A model for each outcome, and the search that they make together."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from botorch.utils.multi_objective.pareto import is_non_dominated
from botorch.utils.probability.utils import log_ndtr, log_prob_normal_in
from torch import Tensor

from torchopt.bayes.criteria.criterion import Criterion
from torchopt.bayes.criteria.step import Iteration, Situation
from torchopt.bayes.maximize.ascent import Score
from torchopt.bayes.maximize.multistart import multistart
from torchopt.bayes.maximize.search import maximize
from torchopt.bayes.models.fit import some_rows
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.models.state import SurrogateState
from torchopt.bayes.models.surrogate import Assumptions, find_failures
from torchopt.bayes.outcomes.hypervolume import HypervolumeImprovement, ObjectiveModel
from torchopt.bayes.outcomes.limits import centred_on_limit
from torchopt.bayes.proposal import Search, observe
from torchopt.bayes.space.domain import Domain
from torchopt.bayes.space.goal import Goal, Outcome
from torchopt.bayes.space.region import Region
from torchopt.bayes.trials import Trial

QUICK = 400  # observations with which a choice still takes well under a second


class OutcomeModels:
    """`states` has each outcome's model, and `seen` the trials that measured it.

    `starts` are what `next_starts` gave for earlier trials. No model sees over `most` trials.
    """

    def __init__(
        self,
        region: Region,
        goal: Goal,
        trials: Sequence[Trial],
        assumptions: Assumptions,
        starts: Mapping[str, Any],
        most: float = math.inf,
    ) -> None:
        self._region, self._goal = region, goal
        self._done = [trial for trial in trials if trial.status == "done"]
        self.seen: dict[str, list[Trial]] = {}
        self.states: dict[str, SurrogateState] = {}
        for name, outcome in goal.outcomes.items():
            told = [t.only(name) for t in trials if t.status == "failed" or name in t.outcomes]
            assumed = replace(assumptions, is_warped=outcome.target is None)
            is_descended = outcome in goal.objectives and not goal.uses_hypervolume
            rule = find_failures if is_descended else _find_gross_failures
            found = observe(region, told, outcome.sign, assumed, starts.get(name), rule)
            self.seen[name], self.states[name] = _most_relevant(*found, most)
        self._searched = {n: centred_on_limit(s, goal.outcomes[n]) for n, s in self.states.items()}
        self._is_thinned = len(self._done) > most

    def next_starts(self) -> dict[str, Any]:
        starts = {name: s.next_start() for name, s in self._searched.items() if s.has_model}
        return {name: start.tolist() for name, start in starts.items() if start is not None}

    def overall(self) -> SurrogateState:
        """Where runs have succeeded or failed, and whether they are noisy, in any outcome."""
        first, *others = states = list(self.states.values())
        if not (others or self._is_thinned):
            return first
        noisy = any((state.noise > 0).any() for state in states)
        y = first.y.new_tensor([sum(trial.outcomes.values()) for trial in self._done])
        failures = torch.cat([state.failures for state in states]).unique(dim=0)
        x = self._encode(self._done)
        return replace(first, x=x, y=y, noise=torch.full_like(y, noisy), failures=failures)

    def search(
        self, region: Region, criterion: Criterion, pending: Sequence[Trial], iteration: Iteration
    ) -> Search | None:
        """How to choose a point, unless `criterion` on the only outcome does it.

        Improvement is weighted by the chance of meeting the limits (Gardner et al., 2014), and
        until they have been met, that chance is all that counts.
        """
        has_retired = any(getattr(p, "retired", ()) for p in region.space.parameters.values())
        is_narrowed = self._is_thinned or region.held or has_retired
        if not (self._goal.uses_hypervolume or self._goal.limited or is_narrowed):
            return None
        first, *others = self.seen.values()
        trials = [*(self._done if others else first), *pending]
        x, posteriors = self._encode(trials), self._believers(trials)
        if not posteriors:
            return lambda domain: domain.low * math.nan
        limits = [outcome for outcome in self._goal.limited if outcome.name in posteriors]
        objectives = [outcome for outcome in self._goal.objectives if outcome.name in posteriors]
        compared = [*limits, *objectives] if self._goal.uses_hypervolume else limits
        means = {o.name: self._means(o.name, posteriors[o.name], x) for o in compared}
        is_feasible = self._region.spans(x)
        is_feasible = is_feasible | ~is_feasible.any()
        for outcome in self._goal.limited:
            measured = x.new_tensor([t.outcomes.get(outcome.name, math.nan) for t in trials])
            values = measured.where(~measured.isnan(), means.get(outcome.name, math.nan))
            is_feasible &= outcome.allows(values) | values.isnan()

        def log_feasible(points: Tensor) -> Tensor:
            chances = (self._log_within(o, posteriors[o.name], points) for o in limits)
            return sum(chances, torch.zeros_like(points[..., 0]))

        guide, stream = copy(next(iter(posteriors.values()))), iteration.draws.shared()
        if not (objectives and is_feasible.any()):
            if not limits or is_feasible.any() or len(limits) < len(self._violated()):
                return lambda domain: domain.low * math.nan  # nothing points the way: explore
            guide.x, guide.y = x, log_feasible(x)
            return partial(_best_point, log_feasible, guide, stream)
        if len(objectives) == 1 and objectives[0].target is None:
            posterior = posteriors[objectives[0].name]
            incumbent = posterior.marginals(region.incumbents(x[is_feasible]))[0].max()
            situation = Situation(posterior, incumbent, iteration)
            situation = situation.weighted(log_feasible) if limits else situation
            return partial(maximize, criterion.at(iteration), situation)

        utilities = torch.stack([o.utility(means[o.name]) for o in objectives], -1)[is_feasible]
        parts = [
            ObjectiveModel(
                posteriors[o.name], self.states[o.name].surrogate.warp, o.target, o.least_utility
            )
            for o in objectives
        ]
        # Unless limits say which trade-offs matter, every third choice seeks the front's ends.
        fills_front = len(utilities) > 10 and iteration.evaluation % 3 > 0
        improvement = HypervolumeImprovement(parts, utilities, fills_front)
        guide.x = x  # the search also looks closely around a few points of the front
        guide.y = torch.zeros_like(x[:, 0])
        draws = self._region.uniform(stream, len(utilities))
        guide.y[is_feasible] = is_non_dominated(utilities) * draws
        return partial(_best_point, lambda p: improvement(p) + log_feasible(p), guide, stream)

    def _believers(self, trials: Sequence[Trial]) -> dict[str, Posterior]:
        """The posteriors, had each run that lacks an outcome given what is predicted of it."""
        posteriors = {}
        for name, state in self._searched.items():
            if state.has_model:
                lacking = self._encode([trial for trial in trials if name not in trial.outcomes])
                posterior, points = state.surrogate.posterior, torch.cat([lacking, state.failures])
                posteriors[name] = posterior.believing(points) if len(points) else posterior
        return posteriors

    def _violated(self) -> list[Outcome]:
        """The limits that have a model, or that every measurement has broken."""
        states = [(outcome, self.states[outcome.name]) for outcome in self._goal.limited]
        return [o for o, s in states if s.has_model or not o.allows(o.sign * s.y).all()]

    def _means(self, name: str, posterior: Posterior, x: Tensor) -> Tensor:
        warp = self._searched[name].surrogate.warp
        return self._goal.outcomes[name].sign * warp.undo(posterior.marginals(x)[0])

    def _log_within(self, outcome: Outcome, posterior: Posterior, points: Tensor) -> Tensor:
        mean, variance = posterior.at(points)[:2]
        ends = sorted(outcome.sign * end for end in (outcome.low, outcome.high))
        low, high = self._searched[outcome.name].surrogate.warp.apply(mean.new_tensor(ends))
        if math.isinf(ends[0]) or math.isinf(ends[1]):
            return log_ndtr((high - mean if math.isinf(ends[0]) else mean - low) / variance.sqrt())
        return log_prob_normal_in((low - mean) / variance.sqrt(), (high - mean) / variance.sqrt())

    def _encode(self, trials: Sequence[Trial]) -> Tensor:
        return self._region.space.encode([trial.point for trial in trials]).to(self._region.low)


def _find_gross_failures(x: Tensor, y: Tensor) -> Tensor:
    """Only rare outcomes can be penalties: at one end of a front, many runs tie for the best."""
    failed = find_failures(x, y)
    return failed if (failed & ~y.isnan()).sum() <= 0.1 * len(y) + 1 else y.isnan()


def _most_relevant(
    trials: list[Trial], state: SurrogateState, most: float
) -> tuple[list[Trial], SurrogateState]:
    """A random sample for the overall shape, and the rows that a model of it finds most promising.

    A row's own outcome counts only as far as noise cannot explain it, or the lucky would be kept.
    """

    def part(rows: Tensor) -> SurrogateState:
        return replace(state, x=state.x[rows], y=state.y[rows], noise=state.noise[rows])

    if len(trials) <= most:
        return trials, state
    promise, sample = state.y.clone(), some_rows(state.y, int(0.4 * most))
    if (pilot := part(sample)).has_model:
        posterior, warp, _ = pilot.surrogate
        mean, variance = posterior.marginals(state.x)
        promise = (mean + variance.sqrt()).maximum(warp.apply(state.y) - 3 * posterior.noise.sqrt())
        state = replace(state, start=pilot.surrogate.start)
    rows = promise.index_fill(0, sample, math.inf).topk(int(most)).indices.sort().values
    return [trials[row] for row in rows.tolist()], part(rows)


def _best_point(score: Score, guide: Posterior, stream: torch.Generator, domain: Domain) -> Tensor:
    """The maximiser of `score`, or NaN. The search looks hardest near the best of `guide`."""
    if domain.pool is None:
        point = multistart(score, guide, domain, stream).peaks.best()[0]
    else:
        scores = torch.cat([domain.restrict(part, score(part)) for part in domain.pool.split(1024)])
        point = domain.pool[scores.nan_to_num(-math.inf).argmax()]
    return point.where(domain.allows(point[None]), math.nan)
