"""Kriging on a finite set with a fixed kernel, by one rank-one update an observation."""

from functools import cached_property

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.step import Iteration, Step
from torchopt.bayes.acquisitions.two_step import Belief, rank_one_update
from torchopt.studies.objectives.process import Process

_LEAST_VARIANCE = 1e-12  # at observed points, where rounding would leave it either side of zero


class KnownKernel:
    """The posterior covariance is the prior's less `slopes`ᵀ`slopes`, formed only on demand."""

    def __init__(self, process: Process, replicates: int, budget: int, noise: float = 0.0) -> None:
        self.process, self.noise, size = process, noise**2, len(process.points)
        self.mean = process.points.new_zeros(replicates, size)
        self.variance = process.covariance.diagonal().expand(replicates, size)
        self.slopes = process.points.new_empty(replicates, budget, size)
        self.seen: list[Tensor] = []
        self.spreads: list[Tensor] = []

    @cached_property
    def scratch(self) -> Tensor:
        """Room for a covariance: fresh pages at every step would cost more than filling them."""
        return self.mean.new_empty(*self.mean.shape, self.mean.shape[-1])

    def observe(self, index: Tensor, value: Tensor) -> None:
        """Condition on the `value` [replicates] at each point `index` [replicates]."""
        at = index[:, None]
        column = self.process.covariance[index]
        for slope in self.slopes[:, : len(self.seen)].unbind(1):
            column.addcmul_(slope, slope.gather(1, at), value=-1)
        sd = (column.gather(1, at).clamp_min(_LEAST_VARIANCE) + self.noise).sqrt()
        slope = torch.div(column, sd, out=self.slopes[:, len(self.seen)])
        z = (value[:, None] - self.mean.gather(1, at)) / sd
        self.mean, variance = rank_one_update(Belief(self.mean, self.variance), slope, z)
        self.variance = variance.clamp_min_(_LEAST_VARIANCE)
        self.seen.append(at)
        self.spreads.append(sd)


class KnownStep(Step):
    def __init__(
        self,
        iteration: Iteration,
        model: KnownKernel,
        best: Tensor,
        x: Tensor,
        y: Tensor,
        unseen: Tensor,
    ) -> None:
        points = model.process.points.expand(len(best), -1, -1)
        noise = torch.full_like(best, model.noise)
        super().__init__(iteration, points, model.mean, model.variance, best, noise, x, y, unseen)
        self._model, self._slopes = model, model.slopes[:, : len(model.seen)]

    def borrow_covariance(self) -> Tensor:
        return self._covariance(self._model.scratch)

    def _covariance(self, out: Tensor | None = None) -> Tensor:
        prior = self._model.process.covariance
        return torch.baddbmm(prior, self._slopes.mT, self._slopes, alpha=-1, out=out)

    def _paths(self, normals: Tensor) -> Tensor:
        """Prior paths, each less its own kriging from the observed points."""
        model, count = self._model, normals.shape[1]
        paths = model.process.paths(normals)
        for at, sd, slope in zip(model.seen, model.spreads, self._slopes.unbind(1), strict=True):
            observed = paths.take_along_dim(at[:, None], 2)
            if model.noise:
                observed += model.noise**0.5 * self.normal(count, 1)
            paths.addcmul_(observed, (slope / sd)[:, None], value=-1)
        return paths.add_(self.mean[:, None])
