"""Two-step expected improvement of a posterior.

The point to evaluate is the *outer* one, and the best next point after a fantasy an *inner* one.
A *plan* [..., 1 + k, d] is an outer point followed by an inner point for each of k fantasies.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.base import Acquisition, SearchHints
from torchopt.bayes.acquisitions.improvement import ExpectedImprovement, Gain, log_mean_exp
from torchopt.bayes.acquisitions.normal import log_expected_improvement
from torchopt.bayes.acquisitions.two_step import Belief, TwoStep


@dataclass(frozen=True)
class Lookahead(Acquisition):
    """The expected improvement of one evaluation, plus that of the best one after it.

    `score` takes the inner points from the same finite set as the outer ones. On a continuous
    domain the search moves them too, and maximises `log_value`.
    """

    improvement: ExpectedImprovement
    two_step: TwoStep

    def score(self, points: Tensor) -> Tensor:
        gain = self.improvement.at(points)
        covariance, m = self.improvement.covariance(gain, gain), points.shape[-2]
        belief = Belief(*(moment.reshape(-1, m) for moment in gain.belief))
        noise, allowed = self.improvement.posterior.noise.reshape(-1, 1), belief.variance >= 0
        values = self.two_step.best_values(belief, covariance.reshape(-1, m, m), noise, allowed)
        # Where every value underflows, EI still ranks the points.
        tiny = log_expected_improvement(belief.gain, belief.sd).clamp_max(0) - 1e3
        return values.log().where(values > 0, tiny).view_as(gain.belief.gain)

    @property
    def hints(self) -> SearchHints:
        return self.improvement.hints

    @property
    def is_pointwise(self) -> bool:
        return False

    def moments(self, outer: Gain, inner: Gain) -> tuple[Belief, Belief, Tensor, Tensor]:
        """Return the arguments of `TwoStep.values`: both builder, their covariance, the noise."""
        noise = self.improvement.posterior.noise[..., None]
        return outer.belief, inner.belief, self.improvement.covariance(outer, inner), noise

    def log_value(self, plans: Tensor) -> Tensor:
        """Return the logarithm [...] of the expected improvement that following a plan gives."""
        if members := self.improvement.members:
            each = replace(self, improvement=members).log_value(plans[..., None, :, :])
            return log_mean_exp(each, -1)
        gain = self.improvement.at(plans)
        parts = gain.part(slice(1)), gain.part(slice(1, None))
        first, second, covariance, noise = self.moments(*parts)
        outer = Belief(*(moment[..., 0] for moment in first))
        steps = self.two_step.after(outer, second, covariance[..., 0, :], noise[..., 0])
        weights = self.two_step.second_weight * self.two_step.fantasies.weights
        if self.two_step.reward.counts_first_step:
            steps = Belief(*(torch.cat(both, -1) for both in zip(first, steps, strict=True)))
            weights = torch.nn.functional.pad(weights, (1, 0), value=1.0)
        return (log_expected_improvement(steps.gain, steps.sd) + weights.log()).logsumexp(-1)
