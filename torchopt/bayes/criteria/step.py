"""What a criterion is shown before an evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.bayes.criteria.draws import Draws, Stream
from torchopt.bayes.criteria.improvement import log_expected_improvement
from torchopt.bayes.criteria.two_step import Belief
from torchopt.bayes.models.posterior import Posterior, Prediction
from torchopt.bayes.models.weighted import WeightedGain
from torchopt.runtime.errors import InputError


@dataclass
class Iteration:
    """The next evaluation, counted from 1, and what its criterion has used.

    `root` has the random numbers of the whole run.
    """

    evaluation: int
    budget: int | None
    root: Draws
    budget_was_read: bool = False
    is_pointwise: bool = True  # until a criterion uses the candidates as a set

    @cached_property
    def draws(self) -> Draws:
        return self.root.branch(Stream.CRITERION, self.evaluation - 1)

    @property
    def is_last(self) -> bool:
        return self.budget is not None and self.evaluation >= self.budget

    @property
    def remaining(self) -> int:
        """The evaluations left, this one included. Reading it ties a criterion to its budget."""
        if self.budget is None:
            raise InputError("this criterion reads step.remaining, so it needs a budget")
        self.budget_was_read = True
        return max(self.budget - self.evaluation + 1, 1)


class Situation(NamedTuple):
    """All that a choice depends on: improvement is measured from the `incumbent` [...]."""

    posterior: Posterior
    incumbent: Tensor
    iteration: Iteration
    widening: float = 1.0

    def belief(self, prediction: Prediction) -> Belief:
        """Narrower gains rank points as wider deviations would, and leave covariances alone."""
        gain = prediction.mean - self.incumbent[..., None]
        return Belief(gain / self.widening, prediction.variance)

    def weighted(self, log_weight: Callable[[Tensor], Tensor]) -> "Situation":
        """Each point's improvement times a weight, such as its chance of being feasible.

        `log_weight` is a differentiable map from points [..., m, d] to [..., m], at most 0.
        """
        posterior = WeightedGain(self.posterior, self.incumbent, log_weight)
        return Situation(posterior, torch.zeros_like(self.incumbent), self.iteration)

    def log_ei(self, points: Tensor) -> Tensor:
        belief = self.belief(self.posterior.at(points))
        return log_expected_improvement(belief.gain, belief.sd)


class Step(ABC):
    """The posterior of every replicate at m candidate points. An optimiser has one replicate.

    points [replicates, m, d]: in the unit cube.
    mean, variance [replicates, m]; unseen [replicates, m]: which points may be chosen.
    best, noise [replicates, 1]: the incumbent, and the variance of an observation.
    """

    def __init__(
        self,
        iteration: Iteration,
        points: Tensor,
        mean: Tensor,
        variance: Tensor,
        best: Tensor,
        noise: Tensor,
        unseen: Tensor | None = None,
    ) -> None:
        self.points, self.mean, self.variance = points, mean, variance
        self.best, self.noise, self.evaluation = best, noise, iteration.evaluation
        self.unseen = torch.ones_like(mean, dtype=torch.bool) if unseen is None else unseen
        self.iteration, self._draws_taken = iteration, 0

    @property
    def gain(self) -> Tensor:
        return self.mean - self.best

    @property
    def sd(self) -> Tensor:
        return self.variance.sqrt()

    @cached_property
    def log_ei(self) -> Tensor:
        return log_expected_improvement(self.gain, self.sd)

    @property
    def remaining(self) -> int:
        """The evaluations left, this one included."""
        return self.iteration.remaining

    def covariance(self) -> Tensor:
        """The posterior covariance [replicates, m, m]."""
        self.iteration.is_pointwise = False
        return self._covariance()

    def borrow_covariance(self) -> Tensor:
        """`covariance`, in memory that the next step may reuse."""
        return self.covariance()

    def sample(self, count: int) -> Tensor:
        """Paths [replicates, count, m] conditioned on the data."""
        return self._paths(self.normal(count, self.mean.shape[-1]))

    def uniform(self, *shape: int) -> Tensor:
        """Draws [replicates, *shape] on (0, 1), each replicate from a stream of its own."""
        self.iteration.is_pointwise = False
        self._draws_taken += 1
        return self.iteration.draws.branch(self._draws_taken).uniform(*shape)

    def normal(self, *shape: int) -> Tensor:
        return torch.special.ndtri(self.uniform(*shape))

    def copy(self) -> "Step":
        """A step whose tensors can be edited without harm to the model."""
        twin = copy(self)
        vars(twin).update({k: v.clone() for k, v in vars(self).items() if isinstance(v, Tensor)})
        return twin

    @abstractmethod
    def _covariance(self) -> Tensor: ...

    @abstractmethod
    def _paths(self, normals: Tensor) -> Tensor: ...


class ModelStep(Step):
    """A situation at `points` [replicates, m, d], or [m, d] if its model has no batch."""

    def __init__(self, situation: Situation, points: Tensor, unseen: Tensor | None = None) -> None:
        posterior, best, iteration, _ = situation
        points = points.reshape(-1, *points.shape[-2:])
        self._posterior, self._prediction = posterior, posterior.at(points)
        mean, variance, noise = *self._prediction[:2], posterior.noise.reshape(-1, 1)
        super().__init__(iteration, points, mean, variance, best.reshape(-1, 1), noise, unseen)

    def _covariance(self) -> Tensor:
        return self._posterior.covariance(self._prediction, self._prediction)

    def _paths(self, normals: Tensor) -> Tensor:
        # Rounding leaves some eigenvalues below zero, by amounts that no one jitter would suit.
        values, vectors = torch.linalg.eigh(self._covariance())
        return self.mean[:, None] + (normals * values.clamp_min(0).sqrt()[:, None]) @ vectors.mT
