"""Two-step expected improvement, from posterior moments alone.

Observing y = mean(x) + spread z at an *outer* point x is a rank-one update: at an *inner* point,
the mean moves by slope × z and the variance falls by slope², where slope = covariance / spread.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.normal import expected_improvement, log_expected_improvement
from torchopt.bayes.acquisitions.scan import LEAST_SHARE, scan
from torchopt.bayes.models.fantasies import Fantasies

_CONTENDERS = 32  # outer points that are scanned, where the first step weighs more than the second
_SHORTLIST = 4  # outer points whose values are then computed exactly


class Reward(NamedTuple):
    """One way to value two steps: whether the first one's gain counts, and raises the incumbent."""

    counts_first_step: bool
    raises_incumbent: bool


REWARDS = {
    "total": Reward(counts_first_step=True, raises_incumbent=True),
    "fixed_incumbent": Reward(counts_first_step=False, raises_incumbent=False),
    "second_step": Reward(counts_first_step=False, raises_incumbent=True),
}


class Belief(NamedTuple):
    """The mean `gain` over the incumbent at some points, and its `variance`, which is positive."""

    gain: Tensor
    variance: Tensor

    @property
    def sd(self) -> Tensor:
        return self.variance.sqrt()


def rank_one_update(before: Belief, slope: Tensor, z: Tensor) -> Belief:
    """Return the belief once an observation has come out `z` deviations above its mean."""
    variance = torch.maximum(before.variance - slope * slope, LEAST_SHARE * before.variance)
    return Belief(torch.addcmul(before.gain, slope, z), variance)


@dataclass(frozen=True)
class TwoStep:
    """Two-step EI with given `fantasies`, in which the second step has `second_weight`.

    On finite sets, `outer` is [..., outer], `inner` [..., inner] and `covariance` [..., outer,
    inner]. `noise`, the variance of an observation, broadcasts against [..., outer].
    """

    fantasies: Fantasies
    reward: Reward = REWARDS["total"]
    second_weight: float = 1.0

    def best_values(
        self, belief: Belief, covariance: Tensor, noise: Tensor, allowed: Tensor
    ) -> Tensor:
        """Return the two-step values [rows, m] of a finite set that also has the second points.

        Only the few `allowed` points that could be the best are valued. The others get -inf.
        """

        def moments(rows: Tensor) -> tuple[Belief, Belief, Tensor, Tensor]:
            outer = Belief(*(moment.gather(1, rows) for moment in belief))
            return outer, belief, covariance.take_along_dim(rows[..., None], 1), noise

        greedy = log_expected_improvement(belief.gain, belief.sd).where(allowed, -torch.inf)
        nothing = torch.full_like(greedy, -torch.inf)
        if self.second_weight < 1:
            rows = greedy.argsort(descending=True, stable=True)[:, :_CONTENDERS]
            rough = nothing.scatter(1, rows, self.rough_values(*moments(rows)))
        else:
            rough = self.rough_values(belief, belief, covariance, noise)
        # EI's own choice always passes: it is the best when every value is too small for float32.
        rough = rough.scatter_(1, greedy.argmax(1, True), torch.inf).where(allowed, -torch.inf)
        rows = rough.argsort(descending=True, stable=True)[:, :_SHORTLIST]
        return nothing.scatter_(1, rows, self.values(*moments(rows)))

    def values(self, outer: Belief, inner: Belief, covariance: Tensor, noise: Tensor) -> Tensor:
        """Return the value [..., outer] of each outer point."""
        winners = self.winners(outer, inner, covariance, noise)
        chosen = Belief(*(t.gather(-1, winners.flatten(-2)).view(winners.shape) for t in inner))
        after = self.after(outer, chosen, covariance.gather(-1, winners), noise)
        return self._total(outer, expected_improvement(after.gain, after.sd))

    def rough_values(
        self, outer: Belief, inner: Belief, covariance: Tensor, noise: Tensor
    ) -> Tensor:
        """Return `values` to about five digits, in less than half the time."""
        moments = *inner, covariance, *self.observe(outer, noise), self.fantasies.nodes
        return self._total(outer, scan(*moments, rank=False))

    def winners(self, outer: Belief, inner: Belief, covariance: Tensor, noise: Tensor) -> Tensor:
        """Return the index [..., outer, k] of the best inner point after each fantasy."""
        moments = *inner, covariance, *self.observe(outer, noise), self.fantasies.nodes
        return scan(*moments, rank=True)

    def after(self, outer: Belief, inner: Belief, covariance: Tensor, noise: Tensor) -> Belief:
        """Return the belief [..., k] at each fantasy's inner point after observing that fantasy."""
        spread, rise = self.observe(outer, noise)
        before = Belief(inner.gain - rise, inner.variance)
        return rank_one_update(before, covariance / spread[..., None], self.fantasies.nodes)

    def observe(self, outer: Belief, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the deviation [...] of the observation and the rise [..., k] of the incumbent."""
        nodes = self.fantasies.nodes
        spread = (outer.variance + noise).sqrt()
        if not self.reward.raises_incumbent:
            return spread, torch.zeros_like(spread[..., None] * nodes)
        slope = outer.variance / spread
        return spread, torch.addcmul(outer.gain[..., None], slope[..., None], nodes).relu()

    def _total(self, outer: Belief, second: Tensor) -> Tensor:
        value = self.second_weight * (second * self.fantasies.weights).sum(-1)
        if self.reward.counts_first_step:
            value = value + expected_improvement(outer.gain, outer.sd)
        return value
