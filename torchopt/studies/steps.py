"""What a criterion is shown before an evaluation."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchopt.bayes.improvement import log_expected_improvement
from torchopt.studies.draws import Draws


@dataclass
class Turn:
    """The next evaluation, counted from 1: its random numbers, and what its criterion has used."""

    evaluation: int
    budget: int
    draws: Draws
    budget_was_read: bool = False
    is_pointwise: bool = True  # until a criterion uses the candidates as a set

    @property
    def is_last(self) -> bool:
        return self.evaluation == self.budget


class Step(ABC):
    """The posterior of every replicate at m candidate points.

    points [replicates, m, d]: in the unit cube.
    mean, variance [replicates, m]; unseen [replicates, m]: which points may be chosen.
    best, noise [replicates, 1]: the incumbent, and the variance of an observation.
    """

    def __init__(
        self,
        turn: Turn,
        points: Tensor,
        mean: Tensor,
        variance: Tensor,
        best: Tensor,
        noise: Tensor,
        unseen: Tensor | None = None,
    ) -> None:
        self.points, self.mean, self.variance = points, mean, variance
        self.best, self.noise, self.evaluation = best, noise, turn.evaluation
        self.unseen = torch.ones_like(mean, dtype=torch.bool) if unseen is None else unseen
        self._turn, self._draws_taken = turn, 0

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
        """The evaluations left, this one included. Reading it ties a criterion to its budget."""
        self._turn.budget_was_read = True
        return self._turn.budget - self.evaluation + 1

    def covariance(self) -> Tensor:
        """The posterior covariance [replicates, m, m]."""
        self._turn.is_pointwise = False
        return self._covariance()

    def borrow_covariance(self) -> Tensor:
        """`covariance`, in memory that the next step may reuse."""
        return self.covariance()

    def sample(self, count: int) -> Tensor:
        """Paths [replicates, count, m] conditioned on the data."""
        return self._paths(self.normal(count, self.mean.shape[-1]))

    def uniform(self, *shape: int) -> Tensor:
        """Draws [replicates, *shape] on (0, 1), each replicate from a stream of its own."""
        self._turn.is_pointwise = False
        self._draws_taken += 1
        return self._turn.draws.branch(self._draws_taken).uniform(*shape)

    def normal(self, *shape: int) -> Tensor:
        return torch.special.ndtri(self.uniform(*shape))

    def generator(self) -> torch.Generator:
        """A CPU generator for draws that all replicates share."""
        return self._turn.draws.shared()

    def copy(self) -> "Step":
        """A step whose tensors can be edited without harm to the model."""
        twin = copy(self)
        vars(twin).update({k: v.clone() for k, v in vars(self).items() if isinstance(v, Tensor)})
        return twin

    @abstractmethod
    def _covariance(self) -> Tensor: ...

    @abstractmethod
    def _paths(self, normals: Tensor) -> Tensor: ...
