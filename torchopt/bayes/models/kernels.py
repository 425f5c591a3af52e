"""GPyTorch's stationary kernels, and the default BoTorch model that is built on them."""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from botorch.models import SingleTaskGP
from botorch.settings import validate_input_scaling
from gpytorch.kernels import Kernel, MaternKernel, RBFKernel, ScaleKernel
from torch import Tensor


def distances(a: Tensor, b: Tensor) -> Tensor:
    """Return the distances [..., a, b] between two sets of points, computed from differences.

    Expanding |a - b|² is faster, but its rounding error drowns a small nugget.
    """
    if a.is_cuda and max(a.numel() * b.shape[-2], b.numel() * a.shape[-2]) <= 1 << 26:
        # On CUDA, cdist spends a whole block of threads on each pair.
        return torch.linalg.vector_norm(a[..., :, None, :] - b[..., None, :, :], dim=-1)
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def nearest(points: Tensor, others: Tensor) -> Tensor:
    """Return the distance [..., m] from `points` [..., m, d] to the nearest of `others`."""
    if not others.shape[-2]:
        return torch.full_like(points.sum(-1), math.inf)
    chunks = points.split((1 << 22) // others.shape[:-1].numel() + 1, -2)
    return torch.cat([distances(chunk, others).amin(-1) for chunk in chunks], -1)


class _ExactDistances(Kernel):
    def covar_dist(
        self, x1: Tensor, x2: Tensor, diag: bool = False, square_dist: bool = False, **_: Any
    ) -> Tensor:
        found = torch.linalg.vector_norm(x1 - x2, dim=-1) if diag else distances(x1, x2)
        return found.square() if square_dist else found


class Matern(_ExactDistances, MaternKernel):
    """GPyTorch's Matérn kernel, accurate between points that nearly coincide."""


class RBF(_ExactDistances, RBFKernel):
    """GPyTorch's RBF kernel, accurate between points that nearly coincide."""


KERNELS = {f"matern{n}2": partial(Matern, n / 2) for n in (1, 3, 5)} | {"rbf": partial(RBF)}


class Hyperparameters(NamedTuple):
    """`lengthscale` [..., d], the prior's `variance` and `mean` [...], and `noises` [..., n]."""

    lengthscale: Tensor
    variance: Tensor
    mean: Tensor
    noises: Tensor


def build_kernel(name: str, lengthscale: Tensor) -> Kernel:
    """Return the named kernel with unit variance and fixed length scales [..., d]."""
    with torch.device("cpu"):
        kernel = KERNELS[name](
            ard_num_dims=lengthscale.shape[-1], batch_shape=lengthscale.shape[:-1]
        )
    kernel.to(lengthscale).lengthscale = lengthscale[..., None, :]
    return kernel.requires_grad_(False)


def build_model(kernel: str, x: Tensor, y: Tensor, given: Hyperparameters) -> SingleTaskGP:
    """Return a model of `y` [..., n] at `x` [..., n, d] with the given hyperparameters."""
    x, y = x.expand(*y.shape, -1), y[..., None]
    with torch.device("cpu"), validate_input_scaling(False):
        scaled = ScaleKernel(build_kernel(kernel, given.lengthscale), batch_shape=y.shape[:-2])
        model = SingleTaskGP(x, y, torch.ones_like(y), covar_module=scaled, outcome_transform=None)
    scaled.outputscale, model.mean_module.constant = given.variance, given.mean
    model.likelihood.noise = given.noises  # the constructor would raise these to 1e-6
    return model.eval()
