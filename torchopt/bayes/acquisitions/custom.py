"""Any `Criterion` as an acquisition."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.base import Acquisition, Landmarks
from torchopt.bayes.acquisitions.criterion import Criterion
from torchopt.bayes.acquisitions.improvement import ExpectedImprovement
from torchopt.bayes.acquisitions.step import Iteration, ModelStep


@dataclass(frozen=True)
class CriterionScores(Acquisition):
    """The scores that a `criterion` gives when it is shown the posterior of an `improvement`.

    What kind of function the criterion is, is found by calling it on two points.
    """

    criterion: Criterion
    improvement: ExpectedImprovement
    iteration: Iteration

    def score(self, points: Tensor) -> Tensor:
        step = ModelStep(self.improvement, self.iteration, points)
        return self.criterion.score(step).reshape(points.shape[:-1])

    @property
    def landmarks(self) -> Landmarks:
        return self.improvement.landmarks

    @cached_property
    def is_pointwise(self) -> bool:
        self.score(self.improvement.posterior.x[..., :2, :])
        return self.iteration.is_pointwise

    @cached_property
    def has_gradient(self) -> bool:
        points = self.improvement.posterior.x[..., :2, :].clone()
        try:
            with torch.enable_grad():
                return self.score(points.requires_grad_()).requires_grad
        except RuntimeError:  # `is_pointwise` has run it without gradients, so they are the cause
            return False
