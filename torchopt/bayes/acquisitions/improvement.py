"""Expected improvement of a posterior, weighted by the chance of meeting any limits."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.base import Acquisition, SearchHints
from torchopt.bayes.acquisitions.normal import log_expected_improvement
from torchopt.bayes.acquisitions.two_step import Belief
from torchopt.bayes.models.posterior import Posterior, Prediction


class Gain(NamedTuple):
    """The gain over the incumbent at some points.

    Attributes:
        belief: Its mean and variance, weighted by the chance of meeting any limits.
        prediction: The unweighted posterior at the points.
        weight: That chance, or None if there are no limits.
    """

    belief: Belief
    prediction: Prediction
    weight: Tensor | None

    def part(self, rows: slice) -> "Gain":
        """Return the gain at some of the points."""
        belief = Belief(*(moment[..., rows] for moment in self.belief))
        weight = None if self.weight is None else self.weight[..., rows]
        return Gain(belief, self.prediction.part(rows), weight)


@dataclass(frozen=True)
class ExpectedImprovement(Acquisition):
    """The expected positive part of the gain, weight(x) × (f(x) - incumbent).

    That gain is a Gaussian process too. So every criterion that is built on it, the look-ahead
    included, takes the weight into account without knowing of it.

    Attributes:
        posterior: The posterior of f.
        incumbent: The value [...] from which improvement is measured.
        log_weight: A differentiable map from points [..., m, d] to values [..., m] of at most 0.
        widening: The factor on the posterior's deviations. The mean gain is divided by it instead,
            which ranks points alike and leaves the covariances alone.
    """

    posterior: Posterior
    incumbent: Tensor
    log_weight: Callable[[Tensor], Tensor] | None = None
    widening: float = 1.0

    def score(self, points: Tensor) -> Tensor:
        if members := self.members:
            return log_mean_exp(members.score(points[..., None, :, :]), -2)
        belief = self.at(points).belief
        return log_expected_improvement(belief.gain, belief.sd)

    @property
    def hints(self) -> SearchHints:
        x, y = self.posterior.x, self.posterior.y
        if self.log_weight is not None:
            y = y.where(self.log_weight(x) > math.log(0.5), -math.inf)
        return SearchHints(x, y, self.posterior.anisotropy)

    @property
    def members(self) -> "ExpectedImprovement | None":
        """For an ensemble, the improvement under each member, as the last batch dimension."""
        if self.posterior.members is None:
            return None
        return replace(self, posterior=self.posterior.members, incumbent=self.incumbent[..., None])

    def at(self, points: Tensor) -> Gain:
        """Return the gain at `points` [..., m, d]."""
        prediction = self.posterior.at(points)
        gain = (prediction.mean - self.incumbent[..., None]) / self.widening
        if self.log_weight is None:
            return Gain(Belief(gain, prediction.variance), prediction, None)
        log_weight = self.log_weight(points)
        # Far down, a logarithm of the logarithm keeps both the order and the variance in range.
        softened = -100 - (-99 - log_weight).clamp_min(1).log()
        weight = log_weight.where(log_weight > -100, softened).exp()
        belief = Belief(weight * gain, weight * weight * prediction.variance)
        return Gain(belief, prediction, weight)

    def covariance(self, a: Gain, b: Gain) -> Tensor:
        """Return the covariance [..., a, b] between the gains at two sets of points."""
        plain = self.posterior.covariance(a.prediction, b.prediction)
        if a.weight is None or b.weight is None:
            return plain
        return a.weight[..., None] * plain * b.weight[..., None, :]


def log_mean_exp(values: Tensor, dim: int) -> Tensor:
    """Average, along `dim`, values that are given and returned as logarithms."""
    return torch.logsumexp(values, dim) - math.log(values.shape[dim])
