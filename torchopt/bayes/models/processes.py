"""The two ways of reading a BoTorch model as a Gaussian process.

`KernelProcess` calls an exact model's mean and kernel, and leaves the conditioning to `Posterior`.
That is several times faster than the model's own `posterior`, and keeps variances as small as
1e-12 meaningful. `ModelProcess` calls `posterior`, so it serves any model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from botorch.exceptions import UnsupportedError
from botorch.models import SingleTaskGP
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel
from gpytorch.means import ConstantMean
from torch import Tensor
from torch.distributions import MultivariateNormal

from torchopt.bayes.models.kernels import distances
from torchopt.runtime.errors import InputError

Box = tuple[Tensor, Tensor]  # the lows and the widths of a model's inputs

GROUP = 32  # a joint posterior costs the square of its points, so it is asked for in groups
_KNOWN_VARIANCE = 1e-12  # not zero, so that the logarithm of EI still ranks the points


class UnsupportedModelError(InputError, UnsupportedError):
    """The model's posterior is not that of one Gaussian outcome."""

    def __init__(self, model: object, reason: str) -> None:
        super().__init__(
            f"{type(model).__name__} is not supported: {reason}. The criteria need a model whose "
            "posterior is Gaussian and has one output"
        )


class Process(Protocol):
    """A Gaussian process on the unit cube, of an outcome for which larger is better."""

    def inputs(self, points: Tensor) -> Tensor:
        """Return `points` [..., m, d] in the form that the other two methods take."""

    def moments(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance, which broadcast against [..., m]."""

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        """Return the covariance [..., a, b] between two sets of inputs."""


class KernelProcess:
    """The prior of an exact `model`, read from its mean and kernel, and multiplied by `sign`."""

    def __init__(self, model: Any, box: Box | None, sign: float) -> None:
        self.model, self._box, self._sign, self._constants = model, box, sign, None
        if _is_stationary(model):
            first = model.train_inputs[0][..., :1, :].double()
            self._constants = sign * model.mean_module(first), model.covar_module(first, diag=True)

    def inputs(self, points: Tensor) -> Tensor:
        inputs = self.model.transform_inputs(_from_unit_cube(points, self._box))
        if inputs.shape[-2] != points.shape[-2]:
            raise UnsupportedModelError(self.model, "its input transform turns a point into many")
        return inputs

    def moments(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        if self._constants:
            return self._constants
        law = self.model.forward(inputs)
        return self._sign * law.mean, law.lazy_covariance_matrix.diagonal(dim1=-2, dim2=-1)

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        if not self._constants:
            count, law = a.shape[-2], self.model.forward(cat_points(a, b))
            return law.lazy_covariance_matrix[..., :count, count:].to_dense()
        if a.ndim > 2 and b.ndim == 2:  # or the kernel would make a copy of b for each
            return self.covariance(a.flatten(end_dim=-2), b).view(*a.shape[:-1], -1)
        return self.model.covar_module.forward(a, b)


@dataclass(frozen=True)
class ModelProcess:
    """The posterior of any `model`, as (`sign` × outcome - `shift`) / `scale`.

    An ensemble, such as a fully Bayesian model, is read as the one Gaussian process that has its
    mean and covariance. With `by_member`, its members are the last batch dimension instead.
    """

    model: Any
    box: Box | None
    sign: float
    shift: Tensor
    scale: Tensor
    dtype: torch.dtype
    by_member: bool = False

    def inputs(self, points: Tensor) -> Tensor:
        return _from_unit_cube(points, self.box)

    def moments(self, inputs: Tensor, observation_noise: bool = False) -> tuple[Tensor, Tensor]:
        mean, covariance = self.law(self._grouped(inputs, GROUP), observation_noise)
        variance = covariance.diagonal(0, -2, -1).clamp_min(100 * torch.finfo(self.dtype).eps)
        return _ungrouped(mean, inputs), _ungrouped(variance, inputs)

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        if (count := a.shape[-2]) > b.shape[-2]:
            return self.covariance(b, a).mT
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        groups = self._grouped(b.expand(*batch, -1, -1), max(count, GROUP))
        return _ungrouped(self.law(cat_points(a, groups))[1][..., :count, count:], b)

    def law(self, inputs: Tensor, observation_noise: bool = False) -> tuple[Tensor, Tensor]:
        """Return the mean [..., m] and the covariance [..., m, m]."""
        inputs = inputs[..., 0, :, :] if self.by_member else inputs
        # The model's parameters need gradients too, which would build a graph for nothing.
        with torch.set_grad_enabled(torch.is_grad_enabled() and inputs.requires_grad):
            options = {"observation_noise": True} if observation_noise else {}
            law = _gaussian(self.model, self.model.posterior(inputs.to(self.dtype), **options))
            mean, covariance = law.mean.double(), law.covariance_matrix.double()
            if mean.shape[-1] != inputs.shape[-2]:
                raise UnsupportedModelError(self.model, "it turns a point into many")
            if not self.model._is_ensemble:
                mean, covariance = mean[..., None, :], covariance[..., None, :, :]
            mean = (self.sign * mean - self.shift[..., None, None]) / self.scale[..., None, None]
            covariance = covariance / self.scale[..., None, None, None] ** 2
            if self.by_member:
                return mean, covariance
            offsets = mean - mean.mean(-2, keepdim=True)
            return mean.mean(-2), covariance.mean(-3) + offsets.mT @ offsets / mean.shape[-2]

    def _grouped(self, inputs: Tensor, size: int) -> Tensor:
        """Split points [..., m, d] into groups [groups, ..., size, d], padding the last one."""
        count, own = inputs.shape[-2], (*self.shift.shape, *[1] * self.by_member)
        size = min(size, count)
        rows = torch.arange(count + -count % size, device=inputs.device).clamp_max(count - 1)
        inputs = inputs.expand(*torch.broadcast_shapes(inputs.shape[:-2], own), -1, -1)
        return inputs[..., rows, :].unflatten(-2, (-1, size)).movedim(-3, 0)


@dataclass(frozen=True)
class KnownProcess:
    """An outcome that needs no model, because `function` gives it exactly."""

    function: Callable[[Tensor], Tensor]

    def inputs(self, points: Tensor) -> Tensor:
        return points

    def moments(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.function(inputs), torch.full_like(inputs[..., 0], _KNOWN_VARIANCE)

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        return _KNOWN_VARIANCE * (distances(a, b) == 0).to(a)


def cat_points(*sets: Tensor) -> Tensor:
    """Concatenate sets of points [..., m, d] whose batch shapes broadcast."""
    batch = torch.broadcast_shapes(*(points.shape[:-2] for points in sets))
    return torch.cat([points.expand(*batch, -1, -1) for points in sets], -2)


def _ungrouped(values: Tensor, points: Tensor) -> Tensor:
    """Join values [groups, ..., size] into one [..., m] for each of the `points` [..., m, d]."""
    return values.movedim(0, -2).flatten(-2)[..., : points.shape[-2]]


def _from_unit_cube(points: Tensor, box: Box | None) -> Tensor:
    return points if box is None else torch.addcmul(*box, points)


def _gaussian(model: Any, posterior: Any) -> MultivariateNormal:
    """Return the normal law of a BoTorch posterior, or refuse the model."""
    law = getattr(posterior, "distribution", None)
    if not isinstance(law, MultivariateNormal):
        transform = getattr(model, "outcome_transform", None)
        raise UnsupportedModelError(
            model,
            f"its posterior is a {type(posterior).__name__}"
            if transform is None or transform._is_linear
            else f"its outcome transform {type(transform).__name__} is not linear (transform the "
            "outcomes before you build the model)",
        )
    if len(law.event_shape) > 1:
        raise UnsupportedModelError(
            model, "it has several outputs (for a multi-task model, name one in output_tasks)"
        )
    return law


def _is_stationary(model: Any) -> bool:
    """Tell whether the model is the usual kind, whose prior mean and variance are constant."""
    if type(model) is not SingleTaskGP or type(model.mean_module) is not ConstantMean:
        return False
    kernel = model.covar_module
    base = kernel.base_kernel if type(kernel) is ScaleKernel else kernel
    uses_all_inputs = base.active_dims is kernel.active_dims is None
    return isinstance(base, MaternKernel | RBFKernel) and uses_all_inputs
