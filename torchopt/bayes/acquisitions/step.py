"""What a criterion is shown before an evaluation."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.draws import Draws, Stream
from torchopt.bayes.acquisitions.improvement import ExpectedImprovement
from torchopt.bayes.acquisitions.normal import log_expected_improvement
from torchopt.runtime.errors import InputError


@dataclass
class Iteration:
    """The place of the next evaluation in its run, and a record of what the criterion looked at.

    Attributes:
        evaluation: Its number, counted from 1.
        budget: The number of evaluations in all, if it is known.
        root: The random numbers of the whole run.
        budget_was_read: Whether the criterion has read `remaining`.
        is_pointwise: False once the criterion has used a covariance or random draws.
    """

    evaluation: int
    budget: int | None
    root: Draws
    budget_was_read: bool = False
    is_pointwise: bool = True

    @cached_property
    def draws(self) -> Draws:
        """The random numbers of this evaluation."""
        return self.root.branch(Stream.CRITERION, self.evaluation - 1)

    @property
    def is_last(self) -> bool:
        """Whether this evaluation ends the budget, or lies beyond it."""
        return self.budget is not None and self.evaluation >= self.budget

    @property
    def remaining(self) -> int:
        """The number of evaluations left, this one included. Reading it sets `budget_was_read`."""
        if self.budget is None:
            raise InputError("this criterion reads step.remaining, so it needs a budget")
        self.budget_was_read = True
        return max(self.budget - self.evaluation + 1, 1)


class Step(ABC):
    """What a criterion is shown: the posterior of every replicate at m candidate points.

    An optimiser has one replicate. Outcomes are on the model's scale, on which larger is better.

    Attributes:
        points: The candidates [replicates, m, d], in the unit cube.
        mean: The posterior mean [replicates, m].
        variance: The posterior variance [replicates, m], without the noise.
        unseen: Which candidates [replicates, m] may be chosen.
        best: The incumbent [replicates, 1]: the best posterior mean at an observed point.
        noise: The variance [replicates, 1] of an observation's noise.
        x: The observed points [replicates, n, d].
        y: Their outcomes [replicates, n].
        evaluation: The number of this evaluation, counted from 1.
        iteration: Where the search stands in its budget.

    Example:
        >>> def upper_bound(step, beta=2.0):
        ...     return step.mean + beta * step.sd
        >>> opt = to.BayesOptimizer({"x": (0, 1)}, criterion=upper_bound, budget=8, seed=0)
        >>> round(opt.run(lambda x: (x - 0.3) ** 2).point["x"], 1)
        0.3
    """

    def __init__(
        self,
        iteration: Iteration,
        points: Tensor,
        mean: Tensor,
        variance: Tensor,
        best: Tensor,
        noise: Tensor,
        x: Tensor,
        y: Tensor,
        unseen: Tensor | None = None,
    ) -> None:
        self.points, self.mean, self.variance, self.x, self.y = points, mean, variance, x, y
        self.best, self.noise, self.evaluation = best, noise, iteration.evaluation
        self.unseen = torch.ones_like(mean, dtype=torch.bool) if unseen is None else unseen
        self.iteration, self._draws_taken = iteration, 0

    @property
    def gain(self) -> Tensor:
        """The mean less the incumbent [replicates, m]."""
        return self.mean - self.best

    @property
    def sd(self) -> Tensor:
        """The posterior standard deviation [replicates, m]."""
        return self.variance.sqrt()

    @cached_property
    def log_ei(self) -> Tensor:
        """The logarithm of the expected improvement [replicates, m]."""
        return log_expected_improvement(self.gain, self.sd)

    @property
    def remaining(self) -> int:
        """The evaluations left, this one included."""
        return self.iteration.remaining

    def covariance(self) -> Tensor:
        """Return the posterior covariance [replicates, m, m]."""
        self.iteration.is_pointwise = False
        return self._covariance()

    def borrow_covariance(self) -> Tensor:
        """Return the posterior covariance in a buffer that the next step may overwrite."""
        return self.covariance()

    def sample(self, count: int) -> Tensor:
        """Draw paths from the posterior.

        Args:
            count: The number of paths for each replicate.

        Returns:
            Their values [replicates, count, m] at the candidates.
        """
        return self._paths(self.normal(count, self.mean.shape[-1]))

    def uniform(self, *shape: int) -> Tensor:
        """Draw numbers on (0, 1) that depend on the replicate, and not on its chunk or rank.

        Args:
            *shape: The shape of one replicate's draws.

        Returns:
            The draws, with the replicates as a first dimension.
        """
        self.iteration.is_pointwise = False
        self._draws_taken += 1
        return self.iteration.draws.branch(self._draws_taken).uniform(*shape)

    def normal(self, *shape: int) -> Tensor:
        """Draw standard normal numbers, as `uniform` draws its own.

        Args:
            *shape: The shape of one replicate's draws.

        Returns:
            The draws, with the replicates as a first dimension.
        """
        return torch.special.ndtri(self.uniform(*shape))

    def copy(self) -> "Step":
        """Return a step whose tensors can be edited without harm to the model."""
        twin = copy(self)
        vars(twin).update({k: v.clone() for k, v in vars(self).items() if isinstance(v, Tensor)})
        return twin

    @abstractmethod
    def _covariance(self) -> Tensor: ...

    @abstractmethod
    def _paths(self, normals: Tensor) -> Tensor: ...


class ModelStep(Step):
    """A `Step` that shows a fitted model at `points` [replicates, m, d], or at [m, d] for one.

    Under limits, `mean` is the gain over the incumbent times the chance of meeting them.
    """

    def __init__(
        self,
        improvement: ExpectedImprovement,
        iteration: Iteration,
        points: Tensor,
        unseen: Tensor | None = None,
    ) -> None:
        points, posterior = points.reshape(-1, *points.shape[-2:]), improvement.posterior
        self._improvement, self._gain = improvement, improvement.at(points)
        best = improvement.incumbent.reshape(-1, 1)
        count = posterior.y.shape[-1] - posterior.believed
        x = posterior.x[..., :count, :].reshape(-1, count, points.shape[-1])
        y = posterior.y[..., :count].reshape(-1, count)
        mean, variance = self._gain.prediction.mean, self._gain.belief.variance
        if improvement.log_weight is not None:  # a tiny weighted gain would vanish in a sum
            mean, y, best = self._gain.belief.gain, y - best, torch.zeros_like(best)
        noise = posterior.noise.reshape(-1, 1)
        super().__init__(iteration, points, mean, variance, best, noise, x, y, unseen)

    def _covariance(self) -> Tensor:
        return self._improvement.covariance(self._gain, self._gain)

    def _paths(self, normals: Tensor) -> Tensor:
        # Rounding leaves some eigenvalues below zero, by amounts that no one jitter would suit.
        values, vectors = torch.linalg.eigh(self._covariance())
        return self.mean[:, None] + (normals * values.clamp_min(0).sqrt()[:, None]) @ vectors.mT
