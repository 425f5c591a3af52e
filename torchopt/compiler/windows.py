"""Convolution and pooling, as views of sliding windows. They are traced as a user's code is."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

MOST_WEIGHTS = 1000  # of a convolution; PyTorch runs a network's wider layers as fast


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Tensor:
    """Compute a small convolution as a product with sliding windows."""
    if transposed or weight.numel() > MOST_WEIGHTS:
        raise NotImplementedError(f"a convolution, transposed or of over {MOST_WEIGHTS:,} weights")
    windows = _windows(x, weight.shape[2:], stride, padding, dilation, 0)
    by_group = windows.unflatten(1, (groups, -1)), weight.flatten(2).unflatten(0, (groups, -1))
    result = torch.einsum("ngi...k,goik->n...go", *by_group).flatten(-2)
    return (result if bias is None else result + bias).movedim(-1, 1)


def average_pool(
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    """Compute `avg_pool2d` as a sum over sliding windows."""

    def totals(values: Tensor, fill: float) -> Tensor:
        return _pooled(values, size, stride, padding, 1, ceil_mode, fill).sum(-1)

    return totals(x, 0) / (divisor or totals(torch.ones_like(x), counts_padding))


def max_pool(
    x: Tensor, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> Tensor:
    """Compute `max_pool2d` as a maximum over sliding windows."""
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    return _pooled(x, size, stride, padding, dilation, ceil, lowest).amax(-1)


def _pooled(
    x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, fill: float
) -> Tensor:
    if ceil_mode:
        raise NotImplementedError("pooling with ceil_mode")
    return _windows(x, np.broadcast_to(size, 2), stride or size, padding, dilation, fill)


def _windows(x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, fill: float) -> Tensor:
    """Slide a window over the last dimensions, and list its entries along a new dimension."""
    axes = np.stack(np.broadcast_arrays(size, stride, padding, dilation), 1)
    if (margins := axes[::-1, 2].repeat(2)).any():
        x = pad(x, margins.tolist(), value=fill)
    for length, step, _, spacing in axes.tolist():
        x = x.unfold(-len(size), spacing * (length - 1) + 1, step)[..., ::spacing]
    return x.flatten(-len(size))
