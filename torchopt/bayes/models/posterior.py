"""The posterior that every acquisition reads: a Gaussian process, conditioned on data.

Points are [..., m, d] in the unit cube, where `...` ends with the model's batch shape.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import solve_triangular, vecdot

from torchopt.bayes.models.kernels import distances
from torchopt.bayes.models.processes import Process, cat_points

_JITTERS = (1e-12, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2)  # tried in turn on a matrix that will not factor
_BELIEVED_NOISE = 1e-10  # of the variance, for an outcome that is taken to be the predicted one
_EXACT = 1e-9  # a noise variance below this share of the prior's is only the fit's nugget


class Prediction(NamedTuple):
    """The posterior at some points, with what `Posterior.covariance` needs to know of them.

    `whitened` [..., m, n] is their covariance with the data, in the basis that makes the data
    independent.
    """

    mean: Tensor
    variance: Tensor
    inputs: Tensor
    whitened: Tensor

    def part(self, rows: slice) -> "Prediction":
        """Return the prediction at some of the points."""
        mean, variance, inputs, whitened = self
        return Prediction(
            mean[..., rows], variance[..., rows], inputs[..., rows, :], whitened[..., rows, :]
        )


class Data(NamedTuple):
    """Outcomes `y` [..., n] at a process's `inputs`, with noise variances `noises` [..., n]."""

    inputs: Tensor
    y: Tensor
    noises: Tensor


@dataclass(frozen=True)
class Posterior:
    """A `process` conditioned on `data`.

    Attributes:
        process: A model's prior, or its own posterior.
        data: The observations that the process does not know yet, if there are any.
        x: All the points [..., n, d] that were observed or are believed.
        y: Their outcomes [..., n].
        noise: The variance [...] of the next observation's noise.
        shift: With `scale` [...], the map from this outcome to the model's, signed so that larger
            is better: `shift + scale × y`.
        members: For an ensemble, the same posterior with its members as a last batch dimension.
        believed: How many of the last points are only believed.
    """

    process: Process
    data: Data | None
    x: Tensor
    y: Tensor
    noise: Tensor
    shift: Tensor
    scale: Tensor
    members: "Posterior | None" = None
    believed: int = 0

    def at(self, points: Tensor) -> Prediction:
        """Return the prediction at `points`."""
        inputs = self.process.inputs(points)
        mean, variance = self.process.moments(inputs)
        if self.data is None:
            return Prediction(mean, variance, inputs, mean[..., None][..., :0])
        whitened = self._whiten(self.process.covariance(inputs, self.data.inputs))
        left = torch.maximum(variance - vecdot(whitened, whitened), 1e-15 * variance)
        return Prediction(mean + vecdot(whitened, self._residual), left, inputs, whitened)

    def covariance(self, a: Prediction, b: Prediction) -> Tensor:
        """Return the covariance [..., a, b] between the points of two predictions."""
        return self.process.covariance(a.inputs, b.inputs) - a.whitened @ b.whitened.mT

    def marginals(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and variance [..., m] at any number of points, in bounded memory."""
        chunks = points.split((1 << 21) // self.y.numel() + 1, -2)
        means, variances = zip(*(self.at(chunk)[:2] for chunk in chunks), strict=True)
        return torch.cat(means, -1), torch.cat(variances, -1)

    def measured(self, points: Tensor) -> Tensor:
        """Return the outcome [..., m] at points that were observed without noise, or else NaN.

        The posterior itself is never quite certain there, because of its nugget.
        """
        if self.data is None or self.data.y.shape != self.y.shape:
            return torch.full_like(points[..., 0], torch.nan)
        is_exact = self.data.noises < _EXACT * self.process.moments(self.data.inputs)[1]
        gaps, rows = distances(points, self.x).min(-1)
        return self.y.where(is_exact, torch.nan).gather(-1, rows).where(gaps < 1e-14, torch.nan)

    def fitted(self) -> Tensor:
        """Return the mean [..., n] at the observed points."""
        return self.marginals(self.x)[0]

    def leave_one_out(self) -> tuple[Tensor, Tensor]:
        """Return the mean and variance [..., n] of each observation in `data`, given the others."""
        assert self.data is not None
        upper = self._factor[0]
        weights = solve_triangular(upper, self._residual.mT, upper=True)[..., 0]
        variance = 1 / torch.cholesky_inverse(upper, upper=True).diagonal(0, -2, -1)
        return self.data.y - variance * weights, variance

    def with_pending(self, points: Tensor) -> "Posterior":
        """Return the posterior as it would be if each of `points` had given its predicted mean.

        This is the kriging believer, which keeps the mean and removes the uncertainty there.
        """
        if not points.shape[-2]:
            return self
        mean, _, inputs, _ = self.at(points)
        noises = _BELIEVED_NOISE * self.process.moments(inputs)[1].expand_as(mean)
        data = Data(inputs, mean, noises)
        if old := self.data:
            outcomes = (torch.cat(both, -1) for both in zip(old[1:], data[1:], strict=True))
            data = Data(cat_points(old.inputs, inputs), *outcomes)
        members = self.members and self.members.with_pending(points[..., None, :, :])
        x, y = cat_points(self.x, points), torch.cat([self.y, mean], -1)
        believed = self.believed + points.shape[-2]
        return replace(self, data=data, x=x, y=y, members=members, believed=believed)

    @property
    def retries(self) -> Tensor:
        """How many times [...] a jitter had to be added before the covariance could be factored."""
        return self._factor[1] if self.data else torch.zeros_like(self.noise, dtype=torch.int8)

    @cached_property
    def anisotropy(self) -> Tensor:
        """Each axis's length scale [..., 1, d] over the shortest, by finite differences."""
        here = self.x[..., :1, :]
        beside = here + 0.01 * torch.eye(here.shape[-1], dtype=here.dtype, device=here.device)
        a, b = self.process.inputs(here), self.process.inputs(beside)
        gaps = self.process.moments(a)[1] + self.process.moments(b)[1]
        gaps = (gaps[..., None, :] - 2 * self.process.covariance(a, b)).clamp_min(1e-100)
        return (gaps.amax(-1, keepdim=True) / gaps).sqrt().clamp_max(10)

    @cached_property
    @torch.inference_mode(False)
    def _factor(self) -> tuple[Tensor, Tensor]:
        """The upper Cholesky factor of the data's covariance, and the `retries`."""
        assert self.data is not None
        inputs, y, noises = self.data
        covariance = self.process.covariance(inputs, inputs) + noises.diag_embed()
        retries = torch.zeros_like(y[..., 0], dtype=torch.int8)
        for jitter in _JITTERS:
            factor, failed = torch.linalg.cholesky_ex(covariance)
            if not failed.any():
                break
            retries += failed > 0
            covariance.diagonal(0, -2, -1).mul_(1 + jitter * (failed > 0)[..., None].double())
        return factor.mT, retries

    @cached_property
    @torch.inference_mode(False)
    def _residual(self) -> Tensor:
        """The data less the process's mean [..., 1, n], whitened."""
        assert self.data is not None
        return self._whiten((self.data.y - self.process.moments(self.data.inputs)[0])[..., None, :])

    def _whiten(self, rows: Tensor) -> Tensor:
        """Multiply `rows` [..., m, n] by the inverse of the Cholesky factor."""
        # Solving, not multiplying by an inverse, keeps variances of 1e-12 meaningful. Without a
        # batch, all rows go into one solve, since broadcasting would copy the factor.
        upper = self._factor[0]
        stacked = rows.flatten(end_dim=-2) if upper.ndim == 2 else rows
        solved = solve_triangular(upper, stacked, upper=True, left=False)
        return solved.contiguous().view(rows.shape) if upper.ndim == 2 else solved
