"""Building the acquisition for the next point from the models, the goal and a criterion."""

from dataclasses import replace
from functools import cached_property

import torch
from botorch.utils.multi_objective.pareto import is_non_dominated
from torch import Tensor

from torchopt.bayes.acquisitions.base import Acquisition
from torchopt.bayes.acquisitions.builtin import ei, lookahead, two_step_ei, widened_ei
from torchopt.bayes.acquisitions.criterion import Criterion
from torchopt.bayes.acquisitions.custom import CriterionScores
from torchopt.bayes.acquisitions.horizon import Horizon, horizon
from torchopt.bayes.acquisitions.hypervolume import HypervolumeImprovement, Objective, open_cells
from torchopt.bayes.acquisitions.improvement import ExpectedImprovement
from torchopt.bayes.acquisitions.limits import CONFIDENCE, Feasibility, is_confident
from torchopt.bayes.acquisitions.lookahead import Lookahead
from torchopt.bayes.acquisitions.step import Iteration
from torchopt.bayes.acquisitions.two_step import REWARDS, TwoStep
from torchopt.bayes.models import ModelSet
from torchopt.bayes.models.adapters import known_posterior
from torchopt.bayes.models.fantasies import draw_fantasies
from torchopt.bayes.models.intervals import Limit
from torchopt.bayes.models.kernels import nearest
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.models.processes import cat_points
from torchopt.bayes.models.warps import Warp
from torchopt.bayes.space.domain import Domain

# From this many feasible runs on, two choices in three fill the gaps of a front, and the third
# seeks its ends.
_RUNS_BEFORE_FILLING = 11


def acquisition_for(
    models: ModelSet,
    domain: Domain,
    pending: Tensor,
    spacing: float,
    criterion: Criterion,
    iteration: Iteration,
) -> Acquisition | None:
    """Return what the next point should maximise, or None if nothing points the way yet.

    Improvement is weighted by the chance of meeting the limits (Gardner et al., 2014), and until
    some run has met them, that chance is all that counts. The point will be sought at least
    `spacing` away from the `pending` ones.
    """
    builder = _Builder(models, domain, pending)
    objectives = [o.name for o in models.goal.objectives if builder.can_predict(o.name)]
    if builder.has_hopeless_limit:
        return None
    if builder.feasibility and not builder.has_met_limits:
        return builder.feasibility
    if not objectives:
        return None
    if len(objectives) > 1 or models[objectives[0]].outcome.target is not None:
        return builder.hypervolume_improvement(objectives, iteration)
    improvement = builder.improvement(objectives[0], spacing)
    return apply_criterion(criterion.at(iteration), improvement, domain, iteration)


def improvement_of(
    models: ModelSet, domain: Domain, pending: Tensor, name: str | None = None
) -> ExpectedImprovement:
    """Return the expected improvement of the named outcome, by default the first objective."""
    return _Builder(models, domain, pending).improvement(name or models.goal.objectives[0].name)


def apply_criterion(
    criterion: Criterion, improvement: ExpectedImprovement, domain: Domain, iteration: Iteration
) -> Acquisition:
    """Return the acquisition that scores points as `criterion` does, given one-step EI."""
    function, options = criterion.function, criterion.options
    if function not in (ei, widened_ei, two_step_ei, lookahead):
        return CriterionScores(criterion, improvement, iteration)
    reach = Horizon()
    if function in (widened_ei, lookahead):
        reach = horizon(iteration, domain.dimensions if domain.pool is None else None)
    improvement = replace(improvement, widening=reach.widening)
    if function in (ei, widened_ei):
        return improvement
    fantasies = draw_fantasies(options["num_fantasies"], device=domain.low.device)
    reward = REWARDS[options.get("reward", "total")]
    return Lookahead(improvement, TwoStep(fantasies, reward, reach.second_weight))


class _Builder:
    """Builds acquisitions from the outcomes' posteriors and the runs that are to be beaten.

    A run whose outcome is pending, missing or failed is taken to give what is predicted, which
    leaves nothing to learn at its point. `runs` are moved to the nearest points of the domain, so
    that a search with a parameter held fixed competes with what can be had at that value.
    """

    def __init__(self, models: ModelSet, domain: Domain, pending: Tensor) -> None:
        self._models, self._domain, self._pending = models, domain, pending
        self._believers: dict[str, tuple[Posterior, Warp]] = {}
        self.runs = domain.repair(cat_points(models.x, pending))
        modelled = [o.name for o in models.goal.limited if o.name not in domain.known]
        limits = [
            Limit(*self._believer(name), *models[name].limits)
            for name in modelled
            if models[name].has_model
        ]
        self.feasibility = Feasibility(limits) if limits else None
        self._log_weight = self.feasibility.score if self.feasibility else None
        # A limit that every run has broken by the same amount gives no direction to follow.
        constant = [models[name] for name in modelled if not models[name].has_model]
        self.has_hopeless_limit = not all(
            model.outcome.allows(model.outcome.sign * model.data.y).all() for model in constant
        )

    def can_predict(self, name: str) -> bool:
        """Tell whether the outcome is known, or has a model."""
        if name in self._domain.known:
            return bool(self.runs.shape[-2])
        return self._models[name].has_model

    @property
    def has_met_limits(self) -> bool:
        """Whether some run is likely to meet the limits, or was at least measured to."""
        limited = self._models.goal.limited
        seen = torch.stack([o.allows(self._models.measured(o.name)) for o in limited]).all(0)
        is_met = (self._chances > 0.5) | (self._extended(seen, False) & self._valid)
        return bool(is_met.any())

    def improvement(self, name: str, spacing: float = 0.0) -> ExpectedImprovement:
        """Return the outcome's improvement over its best posterior mean at a feasible run.

        While no run is sure enough to be feasible, any feasible point improves on the worst run.
        Runs within `spacing` of a pending point do not count, since the search may not go there:
        against them nothing would promise a gain, and a batch would only try the far corners.
        """
        posterior = self._believer(name)[0]
        means = posterior.marginals(self.runs)[0]
        counts = self._chances >= CONFIDENCE
        if spacing:
            counts &= nearest(self.runs, self._pending) > spacing
        means = means.where(counts, means.amin(-1, keepdim=True))
        return ExpectedImprovement(posterior, means.amax(-1), self._log_weight)

    def hypervolume_improvement(self, names: list[str], iteration: Iteration) -> Acquisition:
        """Return the improvement of the named objectives over the front of the feasible runs."""
        outcomes = [self._models[name].outcome for name in names]
        objectives = [
            Objective(*self._believer(o.name), o.target, o.least_utility) for o in outcomes
        ]
        runs = self.runs[self._is_feasible]
        utilities = torch.stack([objective.utility(runs) for objective in objectives], -1)
        fills_front = len(runs) >= _RUNS_BEFORE_FILLING and iteration.evaluation % 3 > 0
        merit = torch.zeros_like(self.runs[:, 0])  # a few random points of the front lead
        draws = self._domain.uniform(iteration.draws.branch(0).shared(), len(runs))
        merit[self._is_feasible] = is_non_dominated(utilities) * draws
        cells = open_cells(objectives, utilities, fills_front)
        return HypervolumeImprovement(objectives, cells, self.runs, merit, self._log_weight)

    def _believer(self, name: str) -> tuple[Posterior, Warp]:
        """Return an outcome's posterior, with unmeasured runs taken as predicted, and its warp."""
        models, model = self._models, self._models[name]
        if name in self._believers:
            return self._believers[name]
        if function := self._domain.known.get(name):
            posterior = known_posterior(lambda x: model.outcome.sign * function(x), self.runs)
            return posterior, Warp.linear(posterior.shift, posterior.scale)
        is_missing = torch.atleast_2d(models.measured(name)).isnan().any(0)
        unknown = cat_points(self._pending, models.x[..., is_missing, :], models.bad_points)
        self._believers[name] = model.posterior.with_pending(unknown), model.surrogate.warp
        return self._believers[name]

    @cached_property
    def _valid(self) -> Tensor:
        """Which runs [..., n] lie in the domain and are not saturated. If none is, all count."""
        valid = self._domain.contains(self.runs) & self._extended(~self._models.is_saturated, True)
        for outcome in self._models.goal.limited:
            if outcome.name in self._domain.known:
                values = self._models.measured(outcome.name)
                valid &= self._extended(outcome.allows(values) | values.isnan(), True)
        return valid | ~valid.any(-1, keepdim=True)

    @cached_property
    def _chances(self) -> Tensor:
        """The probability [..., n] that each run meets the limits, or -1 if it is not valid."""
        chances = torch.ones_like(self._valid, dtype=self.runs.dtype)
        for limit in self.feasibility.limits if self.feasibility else ():
            chances = chances * limit.chance_at_runs(self.runs)
        return chances.where(self._valid, -1)

    @property
    def _is_feasible(self) -> Tensor:
        return is_confident(self._chances)

    def _extended(self, flags: Tensor, value: bool) -> Tensor:
        """Extend flags [..., n] of the runs that are done with one value for the pending ones."""
        return torch.nn.functional.pad(flags, (0, self._pending.shape[-2]), value=value)
