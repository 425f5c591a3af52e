"""Two-step expected improvement, from posterior moments alone.

Observing y = mean(x) + spread z at an *outer* point x is a rank-one update: at an *inner* point,
the mean moves by slope × z and the variance falls by slope², where slope = covariance / spread.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.bayes.criteria.fantasies import Fantasies
from torchopt.bayes.criteria.improvement import expected_improvement
from torchopt.bayes.criteria.scan import LEAST_SHARE, scan


class Reward(NamedTuple):
    counts_first_step: bool
    raises_incumbent: bool


REWARDS = {
    "total": Reward(counts_first_step=True, raises_incumbent=True),
    "fixed_incumbent": Reward(counts_first_step=False, raises_incumbent=False),
    "second_step": Reward(counts_first_step=False, raises_incumbent=True),
}


class Belief(NamedTuple):
    """The gain and the variance, which must be positive, of the function at some points."""

    gain: Tensor
    variance: Tensor

    @property
    def sd(self) -> Tensor:
        return self.variance.sqrt()


def rank_one_update(before: Belief, slope: Tensor, z: Tensor) -> Belief:
    """The belief once an observation has come out `z` deviations above its mean."""
    variance = torch.maximum(before.variance - slope * slope, LEAST_SHARE * before.variance)
    return Belief(torch.addcmul(before.gain, slope, z), variance)


@dataclass(frozen=True)
class TwoStep:
    """The criterion: which outcomes are imagined, and what counts as the reward.

    On finite sets, `outer` is [..., outer], `inner` [..., inner] and `covariance` [..., outer,
    inner]. `noise`, the variance of an observation, broadcasts against [..., outer].
    """

    fantasies: Fantasies
    reward: Reward = REWARDS["total"]
    second_weight: float = 1.0

    def values(self, outer: Belief, inner: Belief, covariance: Tensor, noise: Tensor) -> Tensor:
        """The value [..., outer] of each outer point."""
        winners = self.winners(outer, inner, covariance, noise)
        chosen = Belief(*(t.gather(-1, winners.flatten(-2)).view(winners.shape) for t in inner))
        after = self.after(outer, chosen, covariance.gather(-1, winners), noise)
        return self._total(outer, expected_improvement(after.gain, after.sd))

    def rough_values(
        self, outer: Belief, inner: Belief, covariance: Tensor, noise: Tensor
    ) -> Tensor:
        """`values` to about five digits, in less than half the time."""
        moments = *inner, covariance, *self.observe(outer, noise), self.fantasies.nodes
        return self._total(outer, scan(*moments, rank=False))

    def winners(self, outer: Belief, inner: Belief, covariance: Tensor, noise: Tensor) -> Tensor:
        """The index [..., outer, k] of the best inner point after each fantasy."""
        moments = *inner, covariance, *self.observe(outer, noise), self.fantasies.nodes
        return scan(*moments, rank=True)

    def after(self, outer: Belief, inner: Belief, covariance: Tensor, noise: Tensor) -> Belief:
        """The belief [..., k] at one inner point a fantasy, once `outer` [...] is seen."""
        spread, lift = self.observe(outer, noise)
        lifted = Belief(inner.gain - lift, inner.variance)
        return rank_one_update(lifted, covariance / spread[..., None], self.fantasies.nodes)

    def observe(self, outer: Belief, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The deviation [...] of the observation, and the rise [..., k] of the incumbent."""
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
