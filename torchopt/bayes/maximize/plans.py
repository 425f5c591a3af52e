"""Two-step expected improvement of a posterior over a domain: its value and its maximiser.

A *plan* is an outer point, then an inner point for each of its fantasies. Plans are stacked in
front, as [outer, ..., 1 + k, d], so that they broadcast against the posterior's batch.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from torchopt.bayes.criteria.improvement import log_expected_improvement
from torchopt.bayes.criteria.step import Situation
from torchopt.bayes.criteria.two_step import Belief, TwoStep
from torchopt.bayes.maximize.ascent import ascend, climb, with_gradient
from torchopt.bayes.maximize.multistart import Scored, clearance, multistart, take
from torchopt.bayes.models.posterior import Posterior, Prediction
from torchopt.bayes.space.domain import Domain

_STARTS = 4  # plans that climb
_CLIMBS = 10  # their steps, with up to as many again in many dimensions


@dataclass(frozen=True)
class Plans:
    situation: Situation
    criterion: TwoStep
    domain: Domain

    @property
    def posterior(self) -> Posterior:
        return self.situation.posterior

    @property
    def _thrift(self) -> int:
        """Where the second step counts for less than the first, half the search for it will do."""
        return 1 if self.criterion.second_weight == 1 else 2

    def maximize(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The best point [..., d] and the logarithm of its value [...].

        A scan pairs the likeliest outer points with inner ones; then they all climb together.
        """
        plans = self._promising_plans(*self.candidates(generator))
        d = plans.shape[-1]
        steps = clearance(plans, self.posterior)[..., None] * (0.15 / d**0.5)

        def allowed(plans: Tensor) -> Tensor:
            return self.domain.restrict(plans[..., :1, :], self.log_value(plans)[..., None])[..., 0]

        plans, values = climb(allowed, plans, self.domain, steps, _CLIMBS + min(d, 10))
        return Scored(plans[..., 0, :].movedim(0, -2), values.movedim(0, -1)).best()

    def candidates(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Outer and inner candidates [..., m, d]: EI's peaks, their environs and the next best."""
        posterior, domain = self.posterior, self.domain
        found = multistart(self.situation.log_ei, posterior, domain, generator, roughly=True)
        peaks = found.peaks.top(8 // self._thrift).points
        around = domain.scatter(peaks, 1.5 * clearance(peaks, posterior), 32, generator)
        around[..., 0, :] = peaks
        others = found.candidates.best_of_groups(4).top(256 // self._thrift).points
        outer = [around[..., :10, :].flatten(-3, -2), others[..., : 48 // self._thrift, :]]
        return torch.cat(outer, -2), torch.cat([around.flatten(-3, -2), others], -2)

    def moments(self, outer: Tensor, inner: Tensor) -> tuple[Belief, Belief, Tensor, Tensor]:
        """What `TwoStep` needs to know of points [..., outer, d] and [..., inner, d]."""
        first, second = self.posterior.at(outer), self.posterior.at(inner)
        beliefs = self.situation.belief(first), self.situation.belief(second)
        return *beliefs, self.posterior.covariance(first, second), self.posterior.noise[..., None]

    def follow_ups(self, outer: Tensor, inner: Tensor, generator: torch.Generator) -> Tensor:
        """The best inner point [outer, ..., k, d] after each fantasy at `outer` [outer, ..., d].

        Each fantasy ascends from the best of `inner` [..., m, d], and from the best point close
        to the outer one, where a good outcome raises a new peak.
        """
        first = outer[..., None, :]
        reach = 2 * clearance(first, self.posterior)
        near = self.domain.scatter(first, reach, 96, generator)[..., 0, :, :]
        near[..., 0, :] = outer
        shared = self.criterion.winners(*self.moments(outer.movedim(0, -2), inner)).movedim(-2, 0)
        local = self.criterion.winners(*self.moments(first, near))[..., 0, :]
        inner = inner.expand(len(outer), *inner.shape)
        starts = torch.stack([take(inner, shared), take(near, local)])
        seen = self.posterior.at(first)

        def score(points: Tensor, seen: Prediction = seen, nodes: Tensor | None = None) -> Tensor:
            after = self._after(seen, self.posterior.at(points), nodes)
            return log_expected_improvement(after.gain, after.sd)

        def objective(points: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
            if self.posterior.y.ndim > 1:  # a batch must keep its shape
                return with_gradient(score)(points)
            _, rows, fantasies = active.nonzero().T
            own = Prediction(*(part[rows] for part in seen))
            nodes = self.criterion.fantasies.nodes[fantasies, None]
            values, gradient = torch.zeros_like(points[..., 0]), torch.zeros_like(points)
            found = with_gradient(partial(score, seen=own, nodes=nodes))(points[active][:, None])
            values[active], gradient[active] = (each[:, 0] for each in found)
            return values, gradient

        # A fantasy that adds little to the value needs less precision.
        shares = (score(starts).amax(0) + self.criterion.fantasies.weights.log()).softmax(-1)
        tolerance = (1e-8 / shares).clamp_max(1e-2)
        radius = 0.2 * clearance(starts, self.posterior)
        stretch = self.posterior.stretch
        found, values = ascend(objective, starts, self.domain, radius, 40, tolerance, stretch)
        return torch.where((values[0] >= values[1])[..., None], found[0], found[1])

    def log_value(self, plans: Tensor) -> Tensor:
        """The logarithm [...] of the value of an outer point and its inner ones [..., 1 + k, d]."""
        prediction = self.posterior.at(plans)
        first = prediction.part(slice(1))
        steps = self._after(first, prediction.part(slice(1, None)))
        weights = self.criterion.second_weight * self.criterion.fantasies.weights
        if self.criterion.reward.counts_first_step:
            both = zip(self.situation.belief(first), steps, strict=True)
            steps = Belief(*(torch.cat(moments, -1) for moments in both))
            weights = torch.nn.functional.pad(weights, (1, 0), value=1.0)
        return (log_expected_improvement(steps.gain, steps.sd) + weights.log()).logsumexp(-1)

    def _promising_plans(self, outer: Tensor, inner: Tensor) -> Tensor:
        """The best few outer points that are well apart, each with its best inner ones."""
        first, second, covariance, noise = moments = self.moments(outer, inner)
        values = self.domain.restrict(outer, self.criterion.rough_values(*moments))
        is_near = torch.cdist(outer, outer) < 0.4 * clearance(outer, self.posterior)[..., None]
        is_beaten = (is_near & (values[..., None] < values[..., None, :])).any(-1)
        order = values.where(~is_beaten, values / 1e3).argsort(descending=True, stable=True)
        rows = order[..., : _STARTS // self._thrift]
        first = Belief(*(moment.gather(-1, rows) for moment in first))
        winners = self.criterion.winners(first, second, take(covariance, rows), noise)
        followers = take(inner, winners.flatten(-2)).unflatten(-2, winners.shape[-2:])
        return torch.cat([take(outer, rows)[..., None, :], followers], -2).movedim(-3, 0)

    def _after(self, first: Prediction, second: Prediction, nodes: Tensor | None = None) -> Belief:
        """`nodes` [..., 1] give each pair a fantasy of its own."""
        outer = Belief(*(moment[..., 0] for moment in self.situation.belief(first)))
        inner, covariance = self.situation.belief(second), self.posterior.covariance(first, second)
        criterion = self.criterion
        if nodes is not None:
            criterion = replace(criterion, fantasies=criterion.fantasies._replace(nodes=nodes))
        return criterion.after(outer, inner, covariance[..., 0, :], self.posterior.noise)
