"""A classifier that separates the region where runs succeed from the region where they fail."""

import math

import torch
from torch import Tensor

from torchopt.bayes.models.fit import SUBSET, fit_hyperparameters, random_rows
from torchopt.bayes.models.kernels import nearest

_LABEL_NOISE = 0.02  # the noise variance with which the length scales are fitted to the labels
_FAR = 1e6  # a shift that takes a point out of reach of all the others


class Boundary:
    """A nearest-neighbour classifier of the points `x` [..., n, d], some of which are `is_bad`.

    Neighbours work at every scale, and do not forget a bad region as a process that returns to
    its mean would. Distances are long along the parameters that separate the two classes.
    """

    def __init__(self, x: Tensor, is_bad: Tensor) -> None:
        labels = (~is_bad).to(x.dtype)
        rows = random_rows(labels, SUBSET)
        fit = fit_hyperparameters(x[..., rows, :], labels[..., rows], noise=_LABEL_NOISE)
        self._scale = fit.hyperparameters.lengthscale[..., None, :]
        shifts = _FAR * labels[..., None]
        self._good, self._bad = x / self._scale + (_FAR - shifts), x / self._scale + shifts

    def risk(self, points: Tensor) -> Tensor:
        """Return each point's distance to the nearest good run over that to the nearest bad one."""
        scaled = points / self._scale
        return (nearest(scaled, self._good) / nearest(scaled, self._bad)).nan_to_num(1, math.inf)

    def risk_without_each(self) -> Tensor:
        """Return the `risk` [n] at each run when that run is left out."""
        scaled = torch.minimum(self._good, self._bad)
        good, bad = (
            torch.cdist(scaled, runs).fill_diagonal_(math.inf).amin(-1)
            for runs in (self._good, self._bad)
        )
        return (good / bad).nan_to_num(1, math.inf)
