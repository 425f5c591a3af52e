"""Two-step expected improvement, from posterior moments alone.

Observing y = mean(x) + spread z at an *outer* point x is a rank-one update: at an *inner* point,
the mean moves by slope × z and the variance falls by slope², where slope = covariance / spread.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.bayes.fantasies import Fantasies
from torchopt.bayes.improvement import expected_improvement
from torchopt.bayes.scan import best_inner, deviation_after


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


@dataclass(frozen=True)
class TwoStep:
    """The criterion: which outcomes are imagined, and what counts as the reward."""

    fantasies: Fantasies
    reward: Reward = REWARDS["total"]

    def on_finite_set(
        self, outer: Belief, inner: Belief, covariance: Tensor, noise: Tensor | float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """The value [..., outer], and the best inner point [..., outer, k] after each fantasy.

        outer: [..., outer]; inner: [..., inner]; covariance: [..., outer, inner]; noise: the
        variance of an observation, which broadcasts against [..., outer].
        """
        spread, lift = self.observe(outer, noise)
        winners = best_inner(*inner, covariance, spread, self.fantasies.nodes, lift)
        chosen = Belief(*(t.gather(-1, winners.flatten(-2)).view(winners.shape) for t in inner))
        after = self.after(outer, chosen, covariance.gather(-1, winners), noise)
        value = (expected_improvement(*after) * self.fantasies.weights).sum(-1)
        if self.reward.counts_first_step:
            value = value + expected_improvement(outer.gain, outer.variance.sqrt())
        return value, winners

    def after(
        self, outer: Belief, inner: Belief, covariance: Tensor, noise: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """The gain and deviation [..., k] of one inner point a fantasy, once `outer` is seen."""
        spread, lift = self.observe(outer, noise)
        slope = covariance / spread[..., None]
        gain = torch.addcmul(inner.gain - lift, slope, self.fantasies.nodes)
        return gain, deviation_after(inner.variance, slope)

    def observe(self, outer: Belief, noise: Tensor | float) -> tuple[Tensor, Tensor]:
        """The deviation [...] of the observation, and the rise [..., k] of the incumbent."""
        nodes = self.fantasies.nodes
        spread = (outer.variance + noise).sqrt()
        if not self.reward.raises_incumbent:
            return spread, spread.new_zeros(*spread.shape, len(nodes))
        slope = outer.variance / spread
        return spread, torch.addcmul(outer.gain[..., None], slope[..., None], nodes).relu()
