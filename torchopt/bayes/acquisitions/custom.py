"""The acquisition for a criterion that has no search of its own, such as a user's function."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.base import Acquisition, SearchHints
from torchopt.bayes.acquisitions.criterion import Criterion
from torchopt.bayes.acquisitions.improvement import ExpectedImprovement
from torchopt.bayes.acquisitions.step import Iteration, ModelStep


@dataclass(frozen=True)
class CriterionScores(Acquisition):
    """Scores points by calling `criterion` on a `Step` that shows the posterior at them.

    A trial call on two points finds out whether the criterion is pointwise and has gradients.
    """

    criterion: Criterion
    improvement: ExpectedImprovement
    iteration: Iteration

    def score(self, points: Tensor) -> Tensor:
        step = ModelStep(self.improvement, self.iteration, points)
        return self.criterion.score(step).reshape(points.shape[:-1])

    @property
    def hints(self) -> SearchHints:
        return self.improvement.hints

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
