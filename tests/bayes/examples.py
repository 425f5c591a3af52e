"""Functions and models that several test files use."""

import math

import torch
from botorch.models import SingleTaskGP
from gpytorch.kernels import MaternKernel, ScaleKernel

BRANIN_BOX = {"x": (-5.0, 10.0), "y": (0.0, 15.0)}
BRANIN_MINIMUM = 5 / (4 * math.pi)
SQUARE = {"x": (0.0, 1.0), "y": (0.0, 1.0)}


def branin(x, y):
    valley = y - 5.1 / (4 * math.pi**2) * x * x + 5 / math.pi * x - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10


def bowl(x, y):
    return (x - 0.3) ** 2 + (y - 0.6) ** 2


def stream(seed=0):
    return torch.Generator().manual_seed(seed)


def uniform(*shape, seed=0):
    return torch.rand(shape, dtype=torch.float64, generator=stream(seed))


def waves(x):
    return (7 * x).sin().sum(-1) + x[..., 0]


def cube(d):
    return torch.tensor([[0.0] * d, [1.0] * d], dtype=torch.float64)


def plain_model(d, noise=1e-6, count=None, seed=0):
    """Return a model of a few points: Matérn 5/2, length scale 0.25, variance 1 and mean 0."""
    x = uniform(count or 4 * d, d, seed=seed)
    y = waves(x)[:, None] / 2
    kernel = ScaleKernel(MaternKernel(2.5)).double()
    kernel.outputscale, kernel.base_kernel.lengthscale = 1.0, 0.25
    noises = torch.full_like(y, noise)
    return SingleTaskGP(x, y, noises, covar_module=kernel, outcome_transform=None).eval()
