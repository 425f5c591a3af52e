"""The optimiser's kriging, fitted anew before every choice, with failed fits retried."""

import math

import torch
from torch import Tensor

from torchopt.bayes.kriging import Kriging, fit_kriging
from torchopt.bayes.posterior import Posterior
from torchopt.studies.steps import Step, Turn


class Refitted:
    def __init__(self, kernel: str, lengthscale: list[float] | None) -> None:
        self._kernel, self._lengthscale = kernel, lengthscale or math.nan
        self._hyperparameters: Tensor | None = None

    def fit(self, x: Tensor, y: Tensor) -> tuple[Posterior, Tensor]:
        """The posterior, and how many retries [replicates] each fit took.

        A failed fit is retried from the default start, and then on the ranks of its values, which
        any kernel can fit. The others repeat their own fit, since members do not interact.
        """
        y, start = _with_failures_as_worst(y), self._hyperparameters
        kriging = self._fit(x, y, start)
        retries = torch.zeros_like(kriging.failed, dtype=torch.int8)
        for on_ranks in (False, True):
            if not kriging.failed.any():
                break
            retries += kriging.failed
            failed = kriging.failed[:, None]
            if start is not None:
                start = start.masked_fill(failed, math.nan)
            if on_ranks:
                y = torch.where(failed, (y[:, :, None] > y[:, None, :]).sum(-1), y)
            kriging = self._fit(x, y, start)
        self._hyperparameters = kriging.hyperparameters
        return kriging.posterior, retries

    def _fit(self, x: Tensor, y: Tensor, start: Tensor | None) -> Kriging:
        lengthscale = x.new_tensor(self._lengthscale)
        return fit_kriging(x, y, self._kernel, lengthscale=lengthscale, start=start)


def _with_failures_as_worst(y: Tensor) -> Tensor:
    """An evaluation that gave no value steers the search away."""
    worst = y.nan_to_num(math.inf).amin(-1, keepdim=True).nan_to_num(posinf=0)
    return torch.where(y.isnan(), worst, y)


class FittedStep(Step):
    def __init__(
        self,
        turn: Turn,
        posterior: Posterior,
        best: Tensor,
        points: Tensor,
        unseen: Tensor | None = None,
    ) -> None:
        self._posterior, self._prediction = posterior, posterior.at(points)
        mean, variance = self._prediction.mean, self._prediction.variance
        super().__init__(
            turn, points, mean, variance, best[:, None], posterior.noise[:, None], unseen
        )

    def _covariance(self) -> Tensor:
        return self._posterior.covariance(self._prediction, self._prediction)

    def _paths(self, normals: Tensor) -> Tensor:
        # Rounding leaves some eigenvalues below zero, by amounts that no one jitter would suit.
        values, vectors = torch.linalg.eigh(self._covariance())
        return self.mean[:, None] + (normals * values.clamp_min(0).sqrt()[:, None]) @ vectors.mT
