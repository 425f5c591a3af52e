"""The one adapter between BoTorch's models and the criteria.

The model supplies the prior, the data and the noise. Its own `posterior` is not called, because a
look-ahead needs the covariance between two sets of points, and variances as small as 1e-12.
Points are [..., m, d], where `...` ends with the model's batch shape.
"""

from copy import copy, deepcopy
from functools import cached_property
from typing import Any, NamedTuple

import torch
from botorch.exceptions import UnsupportedError
from botorch.models import MultiTaskGP, SingleTaskGP
from botorch.models.gpytorch import GPyTorchModel
from botorch.models.model import Model
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, GaussianLikelihood
from gpytorch.means import ConstantMean
from gpytorch.models import ExactGP
from torch import Tensor
from torch.linalg import solve_triangular, vecdot

from torchopt.runtime.errors import InputError


class UnsupportedModelError(InputError, UnsupportedError):
    def __init__(self, model: object, reason: str) -> None:
        super().__init__(
            f"{type(model).__name__} is not supported: {reason}. The criteria need an exact "
            "Gaussian process with one output, such as SingleTaskGP"
        )


class Prediction(NamedTuple):
    """`whitened` [..., m, n] is the covariance with the data, in the basis that makes it white."""

    mean: Tensor
    variance: Tensor
    inputs: Tensor
    whitened: Tensor

    def part(self, rows: slice) -> "Prediction":
        mean, variance, inputs, whitened = self
        return Prediction(
            mean[..., rows], variance[..., rows], inputs[..., rows, :], whitened[..., rows, :]
        )


class Posterior:
    """A snapshot of `model` in float64. With a `box` (low, width), points are shares of it.

    It has seen `y` [..., n] at `x` [..., n, d] with noise variances `noises`, and expects `noise`
    [...] of the next observation. The model's outcome times `sign` is `shift + scale × y`.
    """

    def __init__(
        self, model: Any, box: tuple[Tensor, Tensor] | None = None, sign: float = 1.0
    ) -> None:
        _check_kind(model)
        self.model: Any = deepcopy(model).eval().double().requires_grad_(False)
        self._box, self._sign, model = box, sign, self.model
        y, x = sign * model.train_targets.double(), _original_inputs(model).double()
        if box is not None and x.shape[-1] != len(box[0]):
            raise InputError(f"bounds has {len(box[0])} columns, the model {x.shape[-1]} inputs")
        x = (x if box is None else (x - box[0]) / box[1]).expand(*y.shape, -1)
        inputs = model.train_inputs[0].double().expand(*y.shape, -1)
        self._constants = _constant_moments(model, inputs)
        self._condition(x, inputs, y, model.likelihood.noise.double().expand_as(y))
        self.noise = self.noises.mean(-1)

        ends = y.new_tensor([[0.0], [1.0]]).expand(*y.shape[:-1], 2, 1)
        if transform := getattr(model, "outcome_transform", None):
            ends = transform.untransform(ends)[0]
        self.shift, self.scale = sign * ends[..., 0, 0], ends[..., 1, 0] - ends[..., 0, 0]
        if hasattr(transform, "stdvs"):
            self.scale = model.outcome_transform.stdvs[..., 0, 0]  # a difference can lose digits
        if type(model) is not SingleTaskGP:
            self._check_agreement()

    def at(self, points: Tensor) -> Prediction:
        inputs = self.model.transform_inputs(self._unscaled(points))
        if inputs.shape[-2] != points.shape[-2]:
            raise UnsupportedModelError(self.model, "its input transform turns a point into many")
        mean, variance = self._prior_moments(inputs)
        whitened = self._whiten(self._prior_covariance(inputs, self._inputs))
        left = torch.maximum(variance - vecdot(whitened, whitened), 1e-15 * variance)
        return Prediction(mean + vecdot(whitened, self._residual), left, inputs, whitened)

    def marginals(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance [..., m] at any number of points, in bounded memory."""
        chunks = points.split((1 << 21) // self.y.numel() + 1, -2)
        means, variances = zip(*(self.at(chunk)[:2] for chunk in chunks), strict=True)
        return torch.cat(means, -1), torch.cat(variances, -1)

    def covariance(self, a: Prediction, b: Prediction) -> Tensor:
        return self._prior_covariance(a.inputs, b.inputs) - a.whitened @ b.whitened.mT

    @cached_property
    def stretch(self) -> Tensor:
        """The prior's length scales [..., 1, d] over the shortest, found from any kernel."""
        here = self.x[..., :1, :]
        beside = here + 0.01 * torch.eye(here.shape[-1], dtype=here.dtype, device=here.device)
        a, b = (self.model.transform_inputs(self._unscaled(points)) for points in (here, beside))
        gaps = self._prior_moments(a)[1] + self._prior_moments(b)[1]
        gaps = (gaps[..., None, :] - 2 * self._prior_covariance(a, b)).clamp_min(1e-100)
        return (gaps.amax(-1, keepdim=True) / gaps).sqrt().clamp_max(10)

    def fitted(self) -> Tensor:
        """The mean [..., n] at the observed points."""
        return self.y - self.noises * self._weights()

    def leave_one_out(self) -> tuple[Tensor, Tensor]:
        """The mean and variance [..., n] of each observation, given the others."""
        variance = 1 / torch.cholesky_inverse(self._upper, upper=True).diagonal(0, -2, -1)
        return self.y - variance * self._weights(), variance

    def believing(self, points: Tensor) -> "Posterior":
        """The kriging believer: the posterior, had `points` given exactly what is predicted."""
        mean, _, inputs, _ = self.at(points)
        noises = 1e-10 * self._prior_moments(inputs)[1].expand_as(mean)
        believer = copy(self)
        believer._condition(
            torch.cat([self.x, points], -2),
            torch.cat([self._inputs, inputs], -2),
            torch.cat([self.y, mean], -1),
            torch.cat([self.noises, noises], -1),
        )
        return believer

    def _condition(self, x: Tensor, inputs: Tensor, y: Tensor, noises: Tensor) -> None:
        """`retries` [...] counts the jitters that it took to factor the covariance."""
        self.x, self._inputs, self.y, self.noises = x, inputs, y, noises
        covariance = self._prior_covariance(inputs, inputs) + noises.diag_embed()
        self.retries = torch.zeros_like(y[..., 0], dtype=torch.int8)
        for jitter in (1e-12, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2):
            factor, failed = torch.linalg.cholesky_ex(covariance)
            if not failed.any():
                break
            self.retries += failed > 0
            covariance.diagonal(0, -2, -1).mul_(1 + jitter * (failed > 0)[..., None].double())
        self._upper = factor.mT
        self._residual = self._whiten((y - self._prior_moments(inputs)[0])[..., None, :])

    def _prior_moments(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        if self._constants:
            return self._sign * self._constants[0], self._constants[1]
        law = self.model.forward(inputs)
        return self._sign * law.mean, law.lazy_covariance_matrix.diagonal(dim1=-2, dim2=-1)

    def _prior_covariance(self, a: Tensor, b: Tensor) -> Tensor:
        if self._constants:
            if a.ndim > 2 and b.ndim == 2:  # or the kernel would make a copy of b for each
                return self._prior_covariance(a.flatten(end_dim=-2), b).view(*a.shape[:-1], -1)
            return self.model.covar_module.forward(a, b)
        batch, count = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2]
        both = torch.cat([a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)], -2)
        return self.model.forward(both).lazy_covariance_matrix[..., :count, count:].to_dense()

    def _unscaled(self, points: Tensor) -> Tensor:
        return points if self._box is None else torch.addcmul(*self._box, points)

    def _weights(self) -> Tensor:
        return solve_triangular(self._upper, self._residual.mT, upper=True)[..., 0]

    def _whiten(self, rows: Tensor) -> Tensor:
        # Solving, not multiplying by an inverse, keeps variances of 1e-12 meaningful. Without a
        # batch, all rows go into one solve, since broadcasting would copy the factor.
        stacked = rows.flatten(end_dim=-2) if self._upper.ndim == 2 else rows
        solved = solve_triangular(self._upper, stacked, upper=True, left=False)
        return solved.contiguous().view(rows.shape) if self._upper.ndim == 2 else solved

    def _check_agreement(self) -> None:
        """A subclass may compute its posterior in some way of its own."""
        points = self.x[..., :3, :].lerp(self.x.mean(-2, keepdim=True), 0.3)
        theirs = self._sign * self.model.posterior(self._unscaled(points)).mean[..., 0]
        error = self.at(points).mean - (theirs - self.shift[..., None]) / self.scale[..., None]
        if not error.abs().max() <= 0.01 * self.y.abs().max() + 1e-6:
            raise UnsupportedModelError(self.model, "its posterior is not its prior given its data")


def _constant_moments(model: ExactGP, inputs: Tensor) -> tuple[Tensor, Tensor] | None:
    """The prior mean and variance [..., 1] of the usual models, whose kernel is called directly.

    That is several times faster than going through the lazy distribution of `forward`.
    """
    if type(model) is not SingleTaskGP or type(model.mean_module) is not ConstantMean:
        return None
    kernel = model.covar_module
    base = kernel.base_kernel if type(kernel) is ScaleKernel else kernel
    if (
        isinstance(base, MaternKernel | RBFKernel)
        and base.active_dims is kernel.active_dims is None
    ):
        return model.mean_module(inputs[..., :1, :]), kernel(inputs[..., :1, :], diag=True)
    return None


def _original_inputs(model: ExactGP) -> Tensor:
    """In evaluation mode, `train_inputs` are transformed. Conditioning may extend only those."""
    inputs, original = model.train_inputs[0], getattr(model, "_original_train_inputs", None)
    if original is None:
        return inputs
    if original.shape[-2] == inputs.shape[-2]:
        return original
    return model.input_transform.untransform(inputs)


def _check_kind(model: Model) -> None:
    transform = getattr(model, "outcome_transform", None)
    if not isinstance(model, ExactGP) or not isinstance(model, GPyTorchModel):
        reason = "it is not an exact Gaussian process"
    elif model.num_outputs != 1 or isinstance(model, MultiTaskGP):
        reason = "it has several outputs or tasks"
    elif model._is_ensemble:
        reason = "it is an ensemble of processes"
    elif type(model.likelihood) not in (GaussianLikelihood, FixedNoiseGaussianLikelihood):
        reason = f"its likelihood is {type(model.likelihood).__name__}"
    elif transform is not None and not transform._is_linear:
        reason = (
            f"its outcome transform {type(transform).__name__} makes the posterior non-Gaussian "
            "(transform the outcomes before you build the model)"
        )
    else:
        return
    raise UnsupportedModelError(model, reason)
