"""Operations written in terms of simpler ones. They are traced as a user's own code is."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from torchopt.compiler.windows import average_pool, convolution, max_pool

MOST_FACTORS = 16  # a product of these is written out, and a longer one is a sum of logarithms


def decomposition(op: Any) -> Callable[..., Any] | None:
    """Return PyTorch's own definition of an operation in terms of others, never in place."""
    packet = getattr(torch.ops.aten, op.overloadpacket.__name__.rstrip("_"), None)
    return decomposition_table.get(getattr(packet, op._overloadname, None))  # type: ignore[arg-type]


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Compute `one_hot` by a comparison, which can be traced."""
    if num_classes < 0:
        num_classes = int(tensor.max()) + 1  # it depends on the state, which the trace reports
    return (tensor.unsqueeze(-1) == torch.arange(num_classes, device=tensor.device)).long()


def _count(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return x.bool().sum(dim, keepdim)


def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total / (x.numel() // total.numel())


def _variance(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    """Compute a variance from two sums, so that a move changes few terms."""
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
        return _by_logarithms(x, lambda terms: terms.sum(dim, keepdim))
    return math.prod(x.split(1, dim) if keepdim else x.unbind(dim))


def _by_logarithms(x: Tensor, add: Callable[[Tensor], Tensor]) -> Tensor:
    """Multiply by adding logarithms. Zeros and signs are counted, since they have none."""
    size = add(x.double().abs().masked_fill(x == 0, 1).log()).exp()
    size = size if x.is_floating_point() else size.round()
    return (size * (1 - 2 * (add(x < 0) % 2))).where(add(x == 0) == 0, 0)


def _extreme(
    reduce: Callable[..., Tensor], x: Tensor, dim: Any = None, keepdim: bool = False
) -> Any:
    """Return the largest or least value, and its first place."""
    if dim is None or not x.ndim:
        x, dim = x.flatten(), 0
    x = x.movedim(dim, -1)
    value, length = reduce(x, -1, True), x.shape[-1]
    places = torch.arange(length, device=x.device).where((x == value) | x.isnan(), length)
    return value.movedim(-1, dim), places.amin(-1, True).movedim(-1, dim)


def _top(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return [part.narrow(dim, 0, k) for part in x.sort(dim, largest)]


def _kth(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return [part.narrow(dim, k - 1, 1) for part in x.sort(dim)]


def _median(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    if dim is None:
        x, dim = x.flatten(), 0
    ordered, length = x.sort(dim).values, x.shape[dim]
    middle, last = (ordered.narrow(dim, k, 1) for k in ((length - 1) // 2, length - 1))
    return last.where(last.isnan(), middle)


def _determinant(x: Tensor) -> Tensor:
    sign, logarithm = torch.linalg.slogdet(x)
    return sign * logarithm.exp()


def _search_sorted(edges: Tensor, x: Tensor, *, side: Any = None, **options: Any) -> Tensor:
    if edges.ndim > 1 or options.pop("sorter", None) is not None:
        raise NotImplementedError("searchsorted in several sequences, or with a sorter")
    return torch.bucketize(x, edges, right=side == "right" or options.get("right", False))


def _pair_distances(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return _norm(x[first] - x[second], p, [-1])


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


# A result may have more dimensions of length 1 than the operation gives.
COMPOSITES: dict[str, Callable[..., Any]] = {
    "any": lambda x, *how, **named: _count(x, *how, **named) != 0,
    "all": lambda x, *how, **named: _count(~x.bool(), *how, **named) == 0,
    "count_nonzero": _count,
    "mean": _mean,
    "var": _variance,
    "std": lambda *how, **named: _variance(*how, **named).sqrt(),
    "var_mean": lambda x, dim=None, **named: (_variance(x, dim, **named), _mean(x, dim)),
    "linalg_vector_norm": _norm,
    "cdist_forward": _distances,
    "euclidean_dist": _distances,
    "prod": _product,
    "cumprod": lambda x, dim, **_: _by_logarithms(x, lambda terms: terms.cumsum(dim)),
    "max": partial(_extreme, torch.amax),
    "min": partial(_extreme, torch.amin),
    "argmax": lambda *how: _extreme(torch.amax, *how)[1],
    "argmin": lambda *how: _extreme(torch.amin, *how)[1],
    "topk": _top,
    "kthvalue": _kth,
    "median": _median,
    "linalg_det": _determinant,
    "searchsorted": _search_sorted,
    "pdist_forward": _pair_distances,
    "convolution": convolution,
    "avg_pool2d": average_pool,
    "max_pool2d_with_indices": max_pool,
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
