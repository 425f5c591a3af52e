"""The chance that a point meets the limits on the outcomes, as the posterior judges it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.base import Acquisition, SearchHints
from torchopt.bayes.models.intervals import Limit

CONFIDENCE = 0.95  # the chance with which a run must meet the limits to count as meeting them


@dataclass(frozen=True)
class Feasibility(Acquisition):
    """The probability that a point meets all the `limits`, which are taken to be independent."""

    limits: Sequence[Limit]

    def score(self, points: Tensor) -> Tensor:
        return torch.stack([limit.log_chance(points) for limit in self.limits]).sum(0)

    @property
    def hints(self) -> SearchHints:
        posterior = self.limits[0].posterior
        return SearchHints(posterior.x, self.score(posterior.x), posterior.anisotropy)


def is_confident(chances: Tensor) -> Tensor:
    """Tell which runs count as feasible, given the `chances` [..., n] that they are.

    The bar is relative to the likeliest run, since noise may leave no run sure of a narrow window.
    """
    return chances >= CONFIDENCE * chances.amax(-1, keepdim=True)
