"""Operations written in terms of simpler ones. They are traced as a user's own code is."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

MOST_FACTORS = 16  # a product is written out, since a factor of 0 cannot be divided away


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 0:
        num_classes = int(tensor.max()) + 1  # it depends on the state, which the trace reports
    return (tensor.unsqueeze(-1) == torch.arange(num_classes, device=tensor.device)).long()


def _count(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return x.bool().sum(dim, keepdim)


def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total / (x.numel() // total.numel())


def _variance(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    """From two sums, so that a move changes few terms. The cells are float64, which bears it."""
    squares, total = x.square().sum(dim, keepdim), x.sum(dim, keepdim)
    count, lost = x.numel() // total.numel(), 1 if correction is None else correction
    return (squares - total.square() / count).clamp(min=0) / (count - lost)


def _norm(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
    if math.isinf(ord):
        return (x.abs().amax if ord > 0 else x.abs().amin)(dim or (), keepdim)
    if ord == 0:
        return _count(x, dim, keepdim)
    total = x.abs().pow(ord).sum(dim, keepdim)
    return total.sqrt() if ord == 2 else total.pow(1 / ord)


def _distances(a: Tensor, b: Tensor, p: float = 2, compute_mode: Any = None) -> Tensor:
    return _norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, [-1])


def _product(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if x.dtype == torch.bool:
        return ~_count(~x, dim, keepdim).bool()
    if dim is None or x.shape[dim] > MOST_FACTORS:
        raise NotImplementedError(f"prod of more than {MOST_FACTORS} numbers")
    return math.prod(x.split(1, dim) if keepdim else x.unbind(dim))


def _log_sum_exp(x: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    top = x.amax(dim, keepdim=True)
    result = (x - top).exp().sum(dim, keepdim=True).log() + top
    return result if keepdim else result.squeeze(tuple(dim))


def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    weights = torch.ones_like(x) if weights is None else weights
    if not minlength:
        raise NotImplementedError("bincount without minlength")
    return weights.new_zeros(minlength).scatter_add(0, x.long(), weights)


def _triangle(keep: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def masked(x: Tensor, diagonal: int = 0) -> Tensor:
        return x.masked_fill(~keep(x.new_ones(x.shape[-2:], dtype=torch.bool), diagonal), 0)

    return masked


def _plus_product(base: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return alpha * (a @ b) + beta * base if beta else alpha * (a @ b)


COMPOSITES: dict[str, Callable[..., Tensor]] = {
    "any": lambda x, *how, **named: _count(x, *how, **named) != 0,
    "all": lambda x, *how, **named: _count(~x.bool(), *how, **named) == 0,
    "count_nonzero": _count,
    "mean": _mean,
    "var": _variance,
    "std": lambda *how, **named: _variance(*how, **named).sqrt(),
    "linalg_vector_norm": _norm,
    "cdist_forward": _distances,
    "euclidean_dist": _distances,
    "prod": _product,
    "logsumexp": _log_sum_exp,
    "bincount": _bincount,
    "triu": _triangle(torch.triu),
    "tril": _triangle(torch.tril),
    "take": lambda x, index: x.flatten()[index],
    "embedding": lambda weight, indices, *_: weight[indices],
    "isin": lambda x, listed, invert=False, **_: (x[..., None] == listed).any(-1) != invert,
    "mv": lambda a, b: (a @ b[:, None])[:, 0],
    "dot": lambda a, b: (a * b).sum(),
    **dict.fromkeys(("addmm", "addmv", "baddbmm", "sparse_addmm"), _plus_product),
}
