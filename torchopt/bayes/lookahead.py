"""Two-step expected improvement of a posterior over a domain: its value and its maximiser.

Outer points whose fantasies each have an inner point of their own are stacked in front, as
[outer, ..., 1 + k, d], so that they broadcast against the posterior's batch.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchopt.bayes.ascent import ascend, climb, with_gradient
from torchopt.bayes.box import Box
from torchopt.bayes.improvement import log_expected_improvement
from torchopt.bayes.posterior import Posterior, Prediction
from torchopt.bayes.search import Scored, clearance, survey_improvement, take
from torchopt.bayes.two_step import Belief, TwoStep

_STARTS = 4  # plans that climb
_CLIMBS = 10  # their steps, with up to as many again in many dimensions


@dataclass(frozen=True)
class Lookahead:
    posterior: Posterior
    incumbent: Tensor
    criterion: TwoStep
    domain: Box

    def maximize(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The best point [..., d] and the logarithm of its value [...].

        A scan pairs the likeliest outer points with inner ones; then they all climb together.
        """
        plans = self._promising_plans(*self.candidates(generator))
        d = plans.shape[-1]
        steps = clearance(plans, self.posterior)[..., None] * (0.15 / d**0.5)

        def allowed(plans: Tensor) -> Tensor:
            return self.domain.restrict(plans[..., 0, :], self.log_value(plans))

        plans, values = climb(
            with_gradient(allowed), plans, self.domain, steps, _CLIMBS + min(d, 10)
        )
        return Scored(plans[..., 0, :].movedim(0, -2), values.movedim(0, -1)).best()

    def candidates(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Outer and inner candidates [..., m, d]: EI's peaks, their environs and the next best."""
        posterior, domain = self.posterior, self.domain
        found = survey_improvement(posterior, self.incumbent, domain, generator, roughly=True)
        peaks = found.peaks.top(8).points
        clouds = domain.scatter(peaks, 1.5 * clearance(peaks, posterior), 32, generator)
        clouds[..., 0, :] = peaks
        others = found.candidates.best_of_groups(4).top(256).points
        outer = [clouds[..., :10, :].flatten(-3, -2), others[..., :48, :]]
        return torch.cat(outer, -2), torch.cat([clouds.flatten(-3, -2), others], -2)

    def scan(self, outer: Tensor, inner: Tensor) -> tuple[Tensor, Tensor]:
        """`TwoStep.on_finite_set` at points [..., outer, d] and [..., inner, d]."""
        first, second = self.posterior.at(outer), self.posterior.at(inner)
        covariance = self.posterior.covariance(first, second)
        noise = self.posterior.noise[..., None]
        return self.criterion.on_finite_set(
            self._belief(first), self._belief(second), covariance, noise
        )

    def follow_ups(self, outer: Tensor, inner: Tensor, generator: torch.Generator) -> Tensor:
        """The best inner point [outer, ..., k, d] after each fantasy at `outer` [outer, ..., d].

        Each fantasy ascends from the best of `inner` [..., m, d], and from the best point close
        to the outer one, where a good outcome raises a new peak.
        """
        first = outer[..., None, :]
        reach = 2 * clearance(first, self.posterior)[..., 0]
        near = self.domain.scatter(outer, reach, 96, generator)
        near[..., 0, :] = outer
        shared = self.scan(outer.movedim(0, -2), inner)[1].movedim(-2, 0)
        local = self.scan(first, near)[1][..., 0, :]
        inner = inner.expand(len(outer), *inner.shape)
        starts = torch.stack([take(inner, shared), take(near, local)])
        seen = self.posterior.at(first)

        def score(points: Tensor) -> Tensor:
            return log_expected_improvement(*self._after(seen, self.posterior.at(points)))

        # A fantasy that adds little to the value needs less precision.
        shares = (score(starts).amax(0) + self.criterion.fantasies.weights.log()).softmax(-1)
        tolerance = (1e-10 / shares).clamp_max(1e-2)
        radius = 0.2 * clearance(starts, self.posterior)
        found, values = ascend(with_gradient(score), starts, self.domain, radius, 40, tolerance)
        return torch.where((values[0] >= values[1])[..., None], found[0], found[1])

    def log_value(self, plans: Tensor) -> Tensor:
        """The logarithm [...] of the value of an outer point and its inner ones [..., 1 + k, d]."""
        prediction = self.posterior.at(plans)
        first = prediction.part(slice(1))
        gain, sd = self._after(first, prediction.part(slice(1, None)))
        weights = self.criterion.fantasies.weights
        if self.criterion.reward.counts_first_step:
            gain = torch.cat([self._belief(first).gain, gain], -1)
            sd = torch.cat([first.variance.sqrt(), sd], -1)
            weights = torch.nn.functional.pad(weights, (1, 0), value=1.0)
        return (log_expected_improvement(gain, sd) + weights.log()).logsumexp(-1)

    def _promising_plans(self, outer: Tensor, inner: Tensor) -> Tensor:
        """The best few outer points that are well apart, each with its best inner ones."""
        values, winners = self.scan(outer, inner)
        values = self.domain.restrict(outer, values)
        is_near = torch.cdist(outer, outer) < 0.4 * clearance(outer, self.posterior)[..., None]
        is_beaten = (is_near & (values[..., None] < values[..., None, :])).any(-1)
        order = values.where(~is_beaten, values / 1e3).argsort(descending=True, stable=True)
        rows = order[..., :_STARTS]
        winners = take(winners, rows)
        followers = take(inner, winners.flatten(-2)).unflatten(-2, winners.shape[-2:])
        return torch.cat([take(outer, rows)[..., None, :], followers], -2).movedim(-3, 0)

    def _after(self, first: Prediction, second: Prediction) -> tuple[Tensor, Tensor]:
        outer = Belief(*(moment[..., 0] for moment in self._belief(first)))
        covariance = self.posterior.covariance(first, second)[..., 0, :]
        return self.criterion.after(outer, self._belief(second), covariance, self.posterior.noise)

    def _belief(self, prediction: Prediction) -> Belief:
        return Belief(prediction.mean - self.incumbent[..., None], prediction.variance)
