"""The model of one outcome, and its predictions in the user's units."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from botorch.models.model import Model
from torch import Tensor

from torchopt.bayes.models.assumptions import Assumptions
from torchopt.bayes.models.boundary import Boundary
from torchopt.bayes.models.fit import SUBSET, random_rows
from torchopt.bayes.models.intervals import Ensemble, Interval, fit_ensemble
from torchopt.bayes.models.kernels import Hyperparameters, build_model
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.models.surrogate import Observations, Surrogate, fit_surrogate
from torchopt.bayes.models.warps import WarpOptions
from torchopt.bayes.space.goal import Outcome
from torchopt.runtime.errors import InputError

QUICK_OBSERVATIONS = 400  # observations with which a choice still takes well under a second
_RANDOM_SHARE = 0.4  # of the observations that a subsampled model keeps; the rest are the best ones
_UNSURE = 2.5  # within this ratio of distances to a cliff's two sides, a point may be on either

NO_MODEL = "there is no model yet: it needs two points with different outcomes"


@dataclass
class OutcomeModel:
    """What the runs say about one outcome. Models are fitted when they are first needed.

    Attributes:
        outcome: The outcome's aim and limits.
        data: Its observations, signed so that larger is better.
        rows: Their indices [n] among all the runs that are done.
        assumptions: What the user fixed about the model.
        start: The hyperparameters of an earlier fit.
        floor: The signed value from which on a result is of use, however far below the best it is.
        is_sole_objective: Whether the goal is to raise or lower this outcome and no other.
    """

    outcome: Outcome
    data: Observations
    rows: Tensor
    assumptions: Assumptions
    start: Tensor | None = None
    floor: float = math.inf
    is_sole_objective: bool = False

    @cached_property
    def has_model(self) -> bool:
        """Whether two points have given different outcomes."""
        return bool(varies(self.data.x).all() and varies(self.data.y[..., None]).all())

    @cached_property
    @torch.inference_mode(False)
    def surrogate(self) -> Surrogate:
        """The likeliest model, which the search uses."""
        if self.data.y.ndim == 1 and not self.has_model:  # a study fits a batch from one point on
            raise InputError(NO_MODEL)
        return fit_surrogate(self.data, self.assumptions, self._warp_options, self.start)

    @property
    def posterior(self) -> Posterior:
        """The posterior of the likeliest model, on its warped scale."""
        return self.surrogate.posterior

    @property
    def limits(self) -> tuple[float, float]:
        """The outcome's limits, signed as the data are."""
        low, high = sorted(self.outcome.sign * end for end in (self.outcome.low, self.outcome.high))
        return low, high

    def denoised(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the posterior mean, signed as the data are, of runs at `x` that measured `y`.

        A saturated or damped outcome is not in the model as it was measured, so it is kept.
        """
        warp = self.surrogate.warp
        is_kept = warp.damps(y) | ((y < warp.low) & self.surrogate.is_saturated.any(-1, True))
        return y.where(is_kept, warp.undo(self.posterior.marginals(x)[0]))

    def botorch_model(self, member: int | None = None) -> Model:
        """Return the user's BoTorch model, or a copy of ours. `member` picks one from a batch."""
        model = self.surrogate.model
        if self.assumptions.build is not None:
            return model
        if member is None:
            return deepcopy(model).requires_grad_()
        kernel, noises = model.covar_module, model.likelihood.noise
        lengths = kernel.base_kernel.lengthscale[..., 0, :]
        every = lengths, kernel.outputscale, model.mean_module.constant, noises
        x, y = self.posterior.x[member], self.posterior.y[member]
        own = Hyperparameters(*(each[member] for each in every))
        return build_model(self.assumptions.kernel, x, y, own)

    def predict(self, points: Tensor, level: float) -> Interval:
        """Return the mean outcome at `points` [m, d], and an interval that holds it at `level`.

        The interval is unbounded while there is no model.
        """
        return self._in_users_sign(self._predict(points, level))

    def leave_one_out(self, level: float) -> Interval:
        """Predict each observation from the others, with the same hyperparameters."""
        if not self.has_model:
            raise InputError(NO_MODEL)
        return self._in_users_sign(self._leave_one_out(level))

    def chance_at_runs(self, points: Tensor) -> Tensor:
        """Return the probability [m] that the mean outcome at evaluated points meets the limits."""
        if not self.has_model:
            is_met = self.outcome.allows(self.outcome.sign * self.data.y.mean())
            return is_met.to(points).expand(len(points))
        if self._sides is None:
            return self._ensemble.chance_at_runs(points, *self.limits)
        above, _, boundary = self._sides
        return above.chance_at_runs(points) * (boundary.risk(points) < 1)

    def subsampled(self, most: int) -> "OutcomeModel":
        """Return a model of at most `most` runs: a random sample, and the most promising others.

        A model of the sample says which are promising. A run's own outcome counts only as far as
        noise cannot explain it, or lucky runs would be kept and bias the model.
        """
        (x, y, _), start = self.data, self.start
        if len(y) <= most:
            return self
        promise, sample = y, random_rows(y, int(_RANDOM_SHARE * most))
        if (pilot := self._part(sample)).has_model:
            _, posterior, warp, _, start = pilot.surrogate
            mean, variance = posterior.marginals(x)
            promise = (mean + variance.sqrt()).maximum(warp.apply(y) - 3 * posterior.noise.sqrt())
        rows = promise.index_fill(0, sample, math.inf).topk(most).indices.sort().values
        return replace(self._part(rows), start=start)

    @property
    def _warp_options(self) -> WarpOptions:
        """The kinds of warp that suit this outcome's aim and limits."""
        outcome, (low, high) = self.outcome, self.limits
        target = outcome.target
        is_curved = target is None and math.isnan(self.assumptions.signal)
        if outcome.aim is None:
            ends = [end for end in (low, high) if math.isfinite(end)]
            return WarpOptions(is_curved, sum(ends) / len(ends), floor=low)
        floor = min(self.floor, math.inf if target is None else target)
        # Beyond `SUBSET` runs, the warp is chosen on a sample that may lack the best one.
        may_damp = is_curved and self.is_sole_objective and self.data.y.shape[-1] <= SUBSET
        return WarpOptions(is_curved, None, floor, may_damp)

    @cached_property
    @torch.inference_mode(False)
    def _ensemble(self) -> Ensemble:
        return fit_ensemble(self.data, self.assumptions, self._warp_options, self.surrogate)

    @cached_property
    @torch.inference_mode(False)
    def _sides(self) -> "tuple[OutcomeModel, OutcomeModel, Boundary] | None":
        """If the outcomes have a cliff, a model of each side of it and the boundary between."""
        if not (self.has_model and (is_below := self.surrogate.is_saturated).any()):
            return None
        return self._part(~is_below), self._part(is_below), Boundary(self.data.x, is_below)

    def _predict(self, points: Tensor, level: float) -> Interval:
        if not self.has_model:
            mean = (self.data.y / len(self.data.y)).sum() if len(self.data.y) else math.nan
            means = points.new_ones(len(points)) * mean
            return Interval(means, means - math.inf, means + math.inf)
        if self._sides is None:
            return self._ensemble.predict(points, level)
        above, below, boundary = self._sides
        sides = above._predict(points, level), below._predict(points, level)
        return self._choose_side(*sides, boundary.risk(points))

    def _leave_one_out(self, level: float) -> Interval:
        if not self.has_model:
            return self._predict(self.data.x, level)
        if self._sides is not None:
            return self._leave_one_out_by_side(*self._sides, level)
        if self.assumptions.build is None:
            moments = [posterior.leave_one_out() for posterior, _ in self._ensemble.members]
            return self._ensemble.summarize(moments, level)
        # A model of any kind allows this: divide the posterior by the run's own likelihood.
        (x, y, noise), warp = self.data, self.surrogate.warp
        mean, variance = self.posterior.marginals(x)
        noises = (noise * warp.slope(y)).square().where(noise > 0, self.posterior.noise)
        others_share, seen = (1 - variance / noises).clamp_min(1e-9), warp.apply(y)
        left_out = seen - (seen - mean) / others_share, noises / others_share
        return self._ensemble.summarize([left_out], level)

    def _leave_one_out_by_side(
        self, above: "OutcomeModel", below: "OutcomeModel", boundary: Boundary, level: float
    ) -> Interval:
        """Predict each run with both sides' models, leaving it out of the one that has seen it."""
        is_below, sides = self.surrogate.is_saturated, []
        for model, is_own in (above, ~is_below), (below, is_below):
            sides.append(side := model._predict(self.data.x, level))
            for column, left_out in zip(side, model._leave_one_out(level), strict=True):
                column[is_own] = left_out
        return self._choose_side(sides[0], sides[1], boundary.risk_without_each())

    def _choose_side(self, above: Interval, below: Interval, risk: Tensor) -> Interval:
        """Take each prediction from the nearer side of the cliff.

        Where `risk` leaves the side in doubt, the interval spans both.
        """
        edge = self.surrogate.warp.low
        deepest = (2 * below.mean - edge).minimum(below.mean)  # for a side too plain to model
        low, high = below.low.where(below.low > -math.inf, deepest), below.high.minimum(edge)
        return Interval(
            above.mean.where(risk < 1, below.mean),
            above.low.where(risk < 1 / _UNSURE, low),
            above.high.where(risk < _UNSURE, high.maximum(below.mean)),
        )

    def _in_users_sign(self, found: Interval) -> Interval:
        return found if self.outcome.sign > 0 else Interval(-found.mean, -found.high, -found.low)

    def _part(self, rows: Tensor) -> "OutcomeModel":
        return replace(self, data=self.data.part(rows), rows=self.rows[rows])


def varies(rows: Tensor) -> Tensor:
    """Return, for each member of a batch, whether its `rows` [..., n, d] are not all equal."""
    return (rows != rows[..., :1, :]).flatten(-2).any(-1)
