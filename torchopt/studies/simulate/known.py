"""Kriging on a finite set with a fixed kernel, by one rank-one update for each observation."""

from copy import copy

import torch
from botorch.models.model import Model
from torch import Tensor

from torchopt.bayes.acquisitions import Iteration, Step
from torchopt.bayes.acquisitions.two_step import Belief, rank_one_update
from torchopt.bayes.models.kernels import Hyperparameters, build_model
from torchopt.studies.objectives.process import Process

_LEAST_VARIANCE = 1e-12  # at observed points, where rounding would leave it either side of zero
_LEAST_NOISE = 1e-8  # a variance that keeps BoTorch's factorisations stable


class KnownKernel:
    """The posterior of every replicate under a kernel that is never fitted.

    Its covariance is the prior's less `slopes`ᵀ`slopes`, with a row of `slopes` for each
    observation.
    """

    def __init__(self, process: Process, replicates: int, budget: int, noise: float = 0.0) -> None:
        self.process, self.noise, size = process, noise**2, len(process.points)
        self.mean = process.points.new_zeros(replicates, size)
        self.variance = process.covariance.diagonal().expand(replicates, size)
        self.slopes = process.points.new_empty(replicates, budget, size)
        self.seen: list[Tensor] = []
        self.spreads: list[Tensor] = []
        # Room for a covariance: fresh pages at every step would cost more than filling them.
        self.scratch = process.points.new_empty(0)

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
        self.seen, self.spreads = [*self.seen, at], [*self.spreads, sd]

    def with_pending(self, pending: Tensor) -> "KnownKernel":
        """Return the model after the `pending` points [replicates, p] have given their means.

        The two share their buffers, so the new one is good only until this one observes again.
        """
        believer = copy(self)
        for index in pending.unbind(1):
            believer.observe(index, believer.mean.gather(1, index[:, None])[:, 0])
        return believer

    def botorch_model(self, x: Tensor, y: Tensor) -> Model:
        """Return the same process as a BoTorch model of one replicate's values `y` [n] at `x`."""
        noises = torch.full_like(y, max(self.noise, _LEAST_NOISE))
        lengths, one = y.new_tensor(self.process.lengthscale), y.new_ones(())
        return build_model(
            self.process.kernel, x, y, Hyperparameters(lengths, one, 0 * one, noises)
        )


class KnownStep(Step):
    """The step of a `KnownKernel`, at all of its points."""

    def __init__(
        self,
        iteration: Iteration,
        model: KnownKernel,
        best: Tensor,
        x: Tensor,
        y: Tensor,
        unseen: Tensor | None,
    ) -> None:
        points = model.process.points.expand(len(best), -1, -1)
        noise = torch.full_like(best, model.noise)
        super().__init__(iteration, points, model.mean, model.variance, best, noise, x, y, unseen)
        self._model, self._slopes = model, model.slopes[:, : len(model.seen)]

    def borrow_covariance(self) -> Tensor:
        return self._covariance(self._model.scratch.resize_(*self.mean.shape, self.mean.shape[-1]))

    def _covariance(self, out: Tensor | None = None) -> Tensor:
        prior = self._model.process.covariance
        return torch.baddbmm(prior, self._slopes.mT, self._slopes, alpha=-1, out=out)

    def _paths(self, normals: Tensor) -> Tensor:
        """Draw posterior paths: prior paths, corrected by kriging at the observed points."""
        model, count = self._model, normals.shape[1]
        paths = model.process.paths(normals)
        for at, sd, slope in zip(model.seen, model.spreads, self._slopes.unbind(1), strict=True):
            observed = paths.take_along_dim(at[:, None], 2)
            if model.noise:
                observed += model.noise**0.5 * self.normal(count, 1)
            paths.addcmul_(observed, (slope / sd)[:, None], value=-1)
        return paths.add_(self.mean[:, None])
