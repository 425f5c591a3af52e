"""Reading a BoTorch model as the `Posterior` that acquisitions use."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from botorch.models import ModelList, MultiTaskGP, SingleTaskGP
from botorch.models.gpytorch import GPyTorchModel
from botorch.models.model import Model
from gpytorch.kernels import InducingPointKernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, GaussianLikelihood
from gpytorch.models import ExactGP
from torch import Tensor

from torchopt.bayes.models.fit import SUBSET
from torchopt.bayes.models.posterior import Data, Posterior
from torchopt.bayes.models.processes import (
    Box,
    KernelProcess,
    KnownProcess,
    ModelProcess,
    UnsupportedModelError,
)
from torchopt.runtime.errors import InputError


def read_model(model: Any, x: Tensor, box: Box | None = None, sign: float = 1.0) -> Posterior:
    """Return the posterior of `sign` times a user's model, which has observed the points `x`.

    `box` maps the unit cube to the model's inputs, if they differ. An exact model is copied and
    read through its kernel; any other is read through its `posterior` method.
    """
    if _is_exact(model):
        return exact_posterior(deepcopy(model).eval().double(), box, sign)
    return own_posterior(model, x, box, sign)


def exact_posterior(model: Any, box: Box | None = None, sign: float = 1.0) -> Posterior:
    """Return the posterior of an exact model, from its kernel. The model must not change later."""
    model.requires_grad_(False)
    y, x = sign * model.train_targets.double(), _training_inputs(model).double()
    x = (x if box is None else (x - box[0]) / box[1]).expand(*y.shape, -1)
    inputs = model.train_inputs[0].double().expand(*y.shape, -1)
    data = Data(inputs, y, model.likelihood.noise.double().expand_as(y))

    ends = y.new_tensor([[0.0], [1.0]]).expand(*y.shape[:-1], 2, 1)
    if transform := getattr(model, "outcome_transform", None):
        ends = transform.untransform(ends)[0]
    shift, scale = sign * ends[..., 0, 0], ends[..., 1, 0] - ends[..., 0, 0]
    if hasattr(transform, "stdvs"):
        scale = model.outcome_transform.stdvs[..., 0, 0]  # a difference can lose digits
    return Posterior(
        KernelProcess(model, box, sign), data, x, y, data.noises.mean(-1), shift, scale
    )


def own_posterior(model: Any, x: Tensor, box: Box | None = None, sign: float = 1.0) -> Posterior:
    """Return the posterior of any model from its `posterior` method, standardised at `x`."""
    if not isinstance(model, Model):
        raise UnsupportedModelError(model, "it is not a BoTorch model")
    tensors = chain(model.parameters(), model.buffers(), [x])
    dtype = next(tensor.dtype for tensor in tensors if tensor.is_floating_point())
    process = ModelProcess(model, box, sign, x.new_zeros(()), x.new_ones(()), dtype)
    mean, covariance = process.law(process.inputs(x[..., :SUBSET, :]), observation_noise=True)
    spread, shift = torch.var_mean(mean, -1, correction=0)
    scale = (spread + covariance.diagonal(0, -2, -1).mean(-1)).sqrt()
    process = replace(process, shift=shift, scale=scale.where(scale > 0, 1))

    def posterior(process: ModelProcess, x: Tensor) -> Posterior:
        mean, variance = process.moments(inputs := process.inputs(x))
        noise = (process.moments(inputs, observation_noise=True)[1] - variance).mean(-1)
        x = x.expand(*mean.shape, -1)
        return Posterior(process, None, x, mean, noise.clamp_min(0), process.shift, process.scale)

    if not model._is_ensemble:
        return posterior(process, x)
    members = posterior(replace(process, by_member=True), x[..., None, :, :])
    return replace(posterior(process, x), members=members)


def known_posterior(function: Callable[[Tensor], Tensor], x: Tensor) -> Posterior:
    """Return the posterior of an outcome that `function` gives exactly, standardised at `x`."""
    scale, shift = torch.std_mean(function(x), correction=0)
    scale = scale.where(scale > 0, 1)
    process = KnownProcess(lambda points: (function(points) - shift) / scale)
    return Posterior(process, None, x, process.function(x), torch.zeros_like(scale), shift, scale)


def observed_inputs(model: Any, low: Tensor, high: Tensor) -> Tensor | None:
    """Return the inputs [..., n, d] that a model was trained on, or None if it keeps none.

    For a multi-task model they are those of the target task, which is the model's one output task,
    or the task that the bounds `low` and `high` [d] hold fixed.
    """
    while isinstance(model, ModelList) and len(model.models) == 1:
        model = model.models[0]
    if isinstance(model, ModelList):
        raise UnsupportedModelError(model, "it has several outputs")
    if not any(getattr(part, "train_inputs", None) for part in model.modules()):
        return None
    x = _training_inputs(model).to(low)
    x = x[..., 0, :, :] if model._is_ensemble and x.ndim > 2 else x
    if isinstance(model, MultiTaskGP):
        x = _inputs_of_target_task(model, x, low, high)
    if x.shape[-1] != len(low):
        raise InputError(f"bounds has {len(low)} columns, the model {x.shape[-1]} inputs")
    return x


def _inputs_of_target_task(model: Any, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    column, has_column = model._task_feature, len(low) == x.shape[-1]
    if has_column and low[column] != high[column]:
        raise InputError(f"bounds must hold column {column} at the target task, or leave it out")
    task = low[column] if has_column else model._output_tasks[0]
    rows = x[..., column].reshape(-1, x.shape[-2])[0] == task
    x = x[..., rows | ~rows.any(), :]  # a task with no runs yet starts from the others' points
    x[..., column] = task
    return x if has_column else torch.cat([x[..., :column], x[..., column + 1 :]], -1)


def _training_inputs(model: Any) -> Tensor:
    """Return the training inputs as they were before any input transform."""
    owner = next(part for part in model.modules() if getattr(part, "train_inputs", None))
    inputs, original = owner.train_inputs[0], getattr(model, "_original_train_inputs", None)
    is_transformed = model._has_transformed_inputs or owner is not model
    if not (is_transformed and hasattr(model, "input_transform")):
        return inputs
    if original is not None and original.shape[-2] == inputs.shape[-2]:
        return original  # conditioning on more data extends only the transformed inputs
    return model.input_transform.untransform(inputs)


def _is_exact(model: Any) -> bool:
    """Tell whether the model's posterior is just its prior, conditioned on its data."""
    if not isinstance(model, ExactGP) or not isinstance(model, GPyTorchModel):
        return False
    transform = getattr(model, "outcome_transform", None)
    return (
        getattr(model.posterior, "__func__", None)
        in (GPyTorchModel.posterior, SingleTaskGP.posterior)
        and type(model).__call__ is ExactGP.__call__
        and model.num_outputs == 1
        and not model._is_ensemble
        and type(model.likelihood) in (GaussianLikelihood, FixedNoiseGaussianLikelihood)
        and (transform is None or transform._is_linear)
        and not any(isinstance(part, InducingPointKernel) for part in model.modules())
    )
