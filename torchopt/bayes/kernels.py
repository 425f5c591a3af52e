"""Stationary correlation functions, each with its derivative in the squared distance."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchopt.runtime.errors import choose

Kernel = Callable[[Tensor], tuple[Tensor, Tensor]]


def matern12(square: Tensor) -> tuple[Tensor, Tensor]:
    r = square.sqrt()
    decay = (-r).exp_()
    return decay, (-0.5 * decay / r).masked_fill_(r < 1e-7, 0)  # the cusp has no derivative


def matern32(square: Tensor) -> tuple[Tensor, Tensor]:
    r = (3 * square).sqrt_()
    decay = (-r).exp_()
    return torch.addcmul(decay, r, decay), decay.mul_(-1.5)


def matern52(square: Tensor) -> tuple[Tensor, Tensor]:
    r = (5 * square).sqrt_()
    decay = (-r).exp_()
    linear = torch.addcmul(decay, r, decay)
    return torch.addcmul(linear, square, decay, value=5 / 3), linear.mul_(-5 / 6)


def rbf(square: Tensor) -> tuple[Tensor, Tensor]:
    value = (-0.5 * square).exp_()
    return value, -0.5 * value


KERNELS: dict[str, Kernel] = {k.__name__: k for k in (matern12, matern32, matern52, rbf)}


def correlation(kernel: str, a: Tensor, b: Tensor, lengthscale: Tensor | float) -> Tensor:
    """The correlation [..., n, m] between points [..., n, d] and [..., m, d]."""
    return _Correlation.apply(choose("kernel", kernel, KERNELS), a / lengthscale, b / lengthscale)


def correlate(kernel: Kernel, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The correlation and its derivative, between points already divided by the length scales."""
    return kernel(squared_distances(a, b))


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """From differences: expanding |a - b|² is faster, but its rounding drowns a small nugget."""
    if a.is_cuda and max(a.numel() * b.shape[-2], b.numel() * a.shape[-2]) <= 1 << 26:
        # On CUDA, cdist spends a whole block of threads on each pair.
        return (a[..., :, None, :] - b[..., None, :, :]).square_().sum(-1)
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist").square_()


class _Correlation(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernel: Kernel, a: Tensor, b: Tensor) -> Tensor:
        value, derivative = correlate(kernel, a, b)
        context.save_for_backward(a, b, derivative)
        return value

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        a, b, derivative = context.saved_tensors
        pull = gradient * derivative
        _, needs_a, needs_b = context.needs_input_grad
        return (
            None,
            2 * (a * pull.sum(-1, keepdim=True) - pull @ b) if needs_a else None,
            2 * (b * pull.sum(-2)[..., None] - pull.mT @ a) if needs_b else None,
        )
