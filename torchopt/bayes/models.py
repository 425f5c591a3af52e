"""BoTorch's models as a `Posterior`, and back."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from botorch.exceptions import UnsupportedError
from botorch.models import MultiTaskGP, SingleTaskGP
from botorch.models.gpytorch import GPyTorchModel
from botorch.models.model import Model
from botorch.settings import validate_input_scaling
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, GaussianLikelihood
from gpytorch.means import ConstantMean
from gpytorch.models import ExactGP
from torch import Tensor

from torchopt.bayes.posterior import Posterior, Prediction, Prior, Stationary
from torchopt.runtime.errors import InputError

_MATERN = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}


class UnsupportedModelError(InputError, UnsupportedError):
    def __init__(self, model: object, reason: str) -> None:
        super().__init__(
            f"{type(model).__name__} is not supported: {reason}. Two-step EI needs an exact "
            "Gaussian process with one output, such as SingleTaskGP"
        )


class ModelPosterior(Posterior):
    """A snapshot of `model` in float64, at points given as `low + width × point`.

    It works in the model's transformed outcomes times `sign`. The user's outcome, times `sign`, is
    `shift + scale ×` that.
    """

    def __init__(self, model: Model, low: Tensor, width: Tensor, sign: float) -> None:
        _check_kind(model)
        copy: Any = deepcopy(model).eval().double().requires_grad_(False)
        self._model = copy
        self._low, self._width = low, width
        inputs, y = copy.train_inputs[0].double(), sign * copy.train_targets.double()
        inputs = inputs.expand(*y.shape, -1)
        noises = copy.likelihood.noise.double().expand_as(y)
        prior = _stationary(copy, sign) or _ModelPrior(copy, sign)
        super().__init__(prior, inputs, y, noises, noises.mean(-1))
        original = _original_inputs(copy)
        if original.shape[-1] != len(low):
            raise InputError(
                f"bounds has {len(low)} columns, the model {original.shape[-1]} inputs"
            )
        self.x = ((original - low) / width).expand(*y.shape, -1)

        ends = y.new_tensor([[0.0], [1.0]]).expand(*y.shape[:-1], 2, 1)
        if hasattr(copy, "outcome_transform"):
            ends = copy.outcome_transform.untransform(ends)[0]
        self.shift, self.scale = sign * ends[..., 0, 0], ends[..., 1, 0] - ends[..., 0, 0]
        if hasattr(getattr(copy, "outcome_transform", None), "stdvs"):
            self.scale = copy.outcome_transform.stdvs[..., 0, 0]  # a difference can lose digits
        if not isinstance(prior, Stationary):
            self._check_agreement(sign)

    def at(self, points: Tensor) -> Prediction:
        inputs = self._model.transform_inputs(torch.addcmul(self._low, self._width, points))
        if inputs.shape[-2] != points.shape[-2]:
            raise UnsupportedModelError(self._model, "its input transform turns a point into many")
        return super().at(inputs)

    def _check_agreement(self, sign: float) -> None:
        """A subclass may compute its posterior in some way of its own."""
        points = self.x[..., :3, :].lerp(self.x.mean(-2, keepdim=True), 0.3)
        ours, theirs = self.at(points), self._model.posterior(self._low + self._width * points)
        mean = (sign * theirs.mean[..., 0] - self.shift[..., None]) / self.scale[..., None]
        if not torch.allclose(
            ours.mean, mean, rtol=0, atol=0.01 * float(self.y.abs().max()) + 1e-6
        ):
            raise UnsupportedModelError(
                self._model, "its posterior is not its prior given its data"
            )


@dataclass(frozen=True)
class _ModelPrior:
    """The prior that any model's `forward` defines."""

    model: ExactGP
    sign: float

    def moments(self, points: Tensor) -> tuple[Tensor, Tensor]:
        law = self.model.forward(points)
        return self.sign * law.mean, law.lazy_covariance_matrix.diagonal(dim1=-2, dim2=-1)

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        batch, count = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2]
        both = torch.cat([a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)], -2)
        return self.model.forward(both).lazy_covariance_matrix[..., :count, count:].to_dense()


def _stationary(model: ExactGP, sign: float) -> Prior | None:
    """The usual priors in our own form, which is several times faster to call."""
    if type(model) is not SingleTaskGP or type(model.mean_module) is not ConstantMean:
        return None
    kernel, mean = model.covar_module, sign * model.mean_module.constant
    variance = torch.ones_like(mean)
    if type(kernel) is ScaleKernel and kernel.active_dims is None:
        kernel, variance = kernel.base_kernel, kernel.outputscale
    if type(kernel) not in (MaternKernel, RBFKernel) or kernel.active_dims is not None:
        return None
    name = next((n for n, nu in _MATERN.items() if nu == getattr(kernel, "nu", None)), "rbf")
    return Stationary(name, kernel.lengthscale[..., 0, :], variance, mean)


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


def as_botorch(posterior: Posterior) -> SingleTaskGP:
    """The same process as a BoTorch model, for an unbatched stationary prior."""
    prior, x = posterior.prior, posterior.x
    assert isinstance(prior, Stationary)
    shape = {"ard_num_dims": x.shape[-1]}
    nu = _MATERN.get(prior.kernel)
    kernel = ScaleKernel(RBFKernel(**shape) if nu is None else MaternKernel(nu, **shape)).to(x)
    kernel.base_kernel.lengthscale, kernel.outputscale = prior.lengthscale, prior.variance
    y = posterior.y[:, None]
    with validate_input_scaling(False):
        model = SingleTaskGP(x, y, torch.ones_like(y), covar_module=kernel, outcome_transform=None)
    model.likelihood.noise = posterior.noises  # the constructor would raise these to 1e-6
    model.mean_module.constant = prior.mean
    return model.eval()
