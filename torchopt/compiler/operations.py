"""The operations that are not elementwise: indexing, scattering, reductions and products.

Each takes the trace, the operation with its arguments by name, and its real result.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from torchopt.compiler.expressions import (
    Array,
    Expression,
    apply,
    cells,
    constant,
    literal,
    lookup,
)
from torchopt.compiler.graph import Graph, Kind, Terms
from torchopt.compiler.ops import CELL, CELL_AT, LARGER, TO_REAL, WITHIN
from torchopt.compiler.pointwise import ONE, POINTWISE, is_nonzero, where

Given = dict[str, Any]
# An expression of this cost is stored in cells before each element is read so many times.
STORED_COST, STORED_READS = 12, 3


class Trace(AbstractContextManager[Any], Protocol):
    """What an operation needs of the tracer. Inside `with trace`, PyTorch's calls are traced."""

    graph: Graph

    def varies(self, given: Any) -> bool:
        """Return whether any tensor in `given` depends on the state."""

    def read(self, given: Any, whole: bool = False) -> Expression:
        """Return the expression of a tensor or number."""

    def store(self, tensor: Tensor) -> None:
        """Keep a tensor in cells, so that its readers do not each compute it again."""

    def table(self, tensor: Tensor) -> Array:
        """Return a constant tensor in flat order."""


Operation = Callable[[Trace, Any, Given, Tensor], Expression | list[Expression]]


def rearrange(trace: Trace, op: Any, given: Given, result: Tensor) -> Expression:
    """Follow an operation that only moves entries, by running it on their numbers."""
    parts: list[Tensor] = []

    def numbered(tensor: Tensor) -> Tensor:
        first = sum(part.numel() for part in parts)
        parts.append(tensor)
        return first + _numbers(tensor)

    stand_ins = dict(given)
    for name in ("self", "tensors", "src", "source", "values"):
        if isinstance(data := given.get(name), Tensor | list):
            stand_ins[name] = [*map(numbered, data)] if isinstance(data, list) else numbered(data)
    if "value" in given or "pad" in given:
        value = torch.as_tensor(given.get("value", 0), dtype=result.dtype, device=result.device)
        stand_ins["value"] = (
            numbered(value) if isinstance(given.get("value"), Tensor) else int(numbered(value))
        )
    origins = _run(op, stand_ins).numpy()
    if len(parts) == 1:
        is_reread = origins.size >= STORED_READS * parts[0].numel()
        if is_reread and trace.read(parts[0]).cost >= STORED_COST:
            trace.store(parts[0])
        return trace.read(parts[0]).flattened(parts[0].shape).taken(origins)
    varying = [place for place, part in enumerate(parts) if trace.varies(part)]
    if len(varying) == 1 and trace.read(parts[varying[0]]).op is not CELL:
        return _among_constants(trace, parts, varying[0], origins)
    stored = [trace.graph.stored(trace.read(part), tuple(part.shape)) for part in parts]
    numbers = np.concatenate([part.entries.ravel() for part in stored])
    return cells(numbers[origins], any(part.is_real for part in stored))


def _among_constants(trace: Trace, parts: list[Tensor], place: int, origins: Array) -> Expression:
    """Mix one expression with constants, as `pad` does, without storing it in cells."""
    part, own = parts[place], origins - sum(part.numel() for part in parts[:place])
    value = trace.read(part).flattened(part.shape).taken(own.clip(0, part.numel() - 1))
    numbers = [
        np.zeros(each.numel(), np.int64) if each is part else trace.table(each) for each in parts
    ]
    is_own = (own >= 0) & (own < part.numel())
    return where(constant(is_own), value, constant(np.concatenate(numbers)[origins]))


def index(trace: Trace, op: Any, given: Given, result: Tensor) -> Expression:
    """Follow `index`, `gather` or `index_select`, whose indices may depend on the state."""
    if not trace.varies(given.get("index", given.get("indices"))):
        return rearrange(trace, op, given, result)
    source, places = given["self"], _places(trace, op, given)
    if not trace.varies(source):
        return lookup(trace.table(source), places)
    stored = trace.graph.stored(trace.read(source), tuple(source.shape))
    return Expression(CELL_AT, stored.is_real, (lookup(stored.entries.ravel(), places),))


def scatter(trace: Trace, op: Any, given: Given, result: Tensor) -> Expression:
    """Follow a scatter, where each value is combined with the entry that it would be read from."""
    name, base = op.overloadpacket.__name__.rstrip("_"), given["self"]
    how = given.get("reduce") or ("add" if "add" in name or given.get("accumulate") else None)
    if how not in (None, "add", "sum", "mean", "amax", "amin"):
        raise NotImplementedError(f"{name} with reduce={how!r}")
    if not how and not trace.varies(given.get("index", given.get("indices"))):
        return rearrange(trace, op, given, result)
    reader = _READERS[name.partition("_")[0] if name != "index_put" else name]
    reading: Given = {
        key: given[key] for key in ("self", "dim", "index", "indices") if key in given
    }
    places, shape = _places(trace, reader, reading), tuple(_run(reader, reading).shape)
    values = next(given[key] for key in ("src", "source", "values", "value") if key in given)
    if "src" in given:
        values = values[tuple(map(slice, shape))] if values.ndim else values

    def summed(value: Expression, kind: Kind = Kind.SUM) -> Expression:
        terms = Terms(value.flattened(shape), places.flattened(shape), math.prod(shape))
        return trace.graph.add(kind, terms, tuple(base.shape))

    value = trace.read(values)
    if name == "scatter_reduce":
        return _reduced(summed, value, trace.read(base), how, given.get("include_self", True), base)
    if how:
        alpha = given.get("alpha", 1)
        total = trace.read(base) + summed(value if alpha == 1 else value * constant(alpha))
        return is_nonzero(total) if base.dtype == torch.bool else total
    # Where two different values meet, PyTorch's own result is undefined.
    is_uniform = not any(node.entries.ndim for node in value.nodes())
    return where(summed(ONE), value if is_uniform else summed(value), trace.read(base))


def _reduced(
    scattered: Callable[..., Expression],
    value: Expression,
    base: Expression,
    how: Any,
    includes_base: bool,
    result: Tensor,
) -> Expression:
    """Follow `scatter_reduce`. `scattered(value, kind)` reduces values by their places."""
    counts = scattered(ONE)
    if how in ("sum", "mean"):
        total = scattered(value) + base if includes_base else scattered(value)
        if how == "mean":
            rounding = None if result.is_floating_point() else "floor"
            count = apply(LARGER, counts + literal(int(includes_base)), ONE)
            total = POINTWISE["div"](total, count, rounding)
    else:
        sign = literal(1 if how == "amax" else -1)
        total = scattered(value * sign, Kind.MAX)
        total = (apply(LARGER, total, base * sign) if includes_base else total) * sign
    return where(counts, total, base)


def _places(trace: Trace, op: Any, given: Given) -> Expression:
    """Return the place in flat order of each entry that `op` reads from `given["self"]`."""
    source = given["self"]
    if "indices" in given:
        by_dim = dict(enumerate(given["indices"]))
    else:
        by_dim = {given["dim"] % max(source.ndim, 1): given["index"]}
    varying = {dim: part for dim, part in by_dim.items() if trace.varies(part)}
    masks = [part for part in by_dim.values() if part is not None and part.dtype == torch.bool]
    if varying and masks:
        raise NotImplementedError("indexing by a mask")
    zeroed = by_dim | {dim: torch.zeros_like(part) for dim, part in varying.items()}

    def read(source: Tensor, indices: dict[int, Any]) -> Any:
        parts = [*indices.values()]
        which = {"indices": parts} if "indices" in given else {"index": parts[0]}
        return _run(op, given | {"self": source} | which).numpy()

    # An expanded grid for each dimension, so that a large table is never numbered in full.
    strides = [math.prod(source.shape[dim + 1 :]) for dim in range(source.ndim)]
    fixed = [dim for dim in range(source.ndim) if dim not in varying and source.shape[dim] > 1]
    offsets = [read(_grid(source, dim, source.shape[dim]), zeroed) * strides[dim] for dim in fixed]
    parts = [constant(sum(offsets))] if offsets or not varying else []
    for dim, part in varying.items():
        origins = read(_grid(source, dim, part.numel()), zeroed | {dim: _numbers(part)})
        chosen = trace.read(part).flattened(part.shape).taken(origins)
        place = apply(WITHIN, chosen, constant(source.shape[dim]))
        parts.append(place if dim == source.ndim - 1 else place * constant(strides[dim]))
    return sum(parts[1:], parts[0])


def reduction(kind: Kind, sign: int = 1) -> Operation:
    """Return the operation for a reduction. A minimum is the negated maximum of the negatives."""

    def reduce(trace: Trace, op: Any, given: Given, result: Tensor) -> Expression:
        source, dims = given["self"], given.get("dim")
        value, shape = trace.read(source), tuple(source.shape) or (1,)
        dims = [dims] if isinstance(dims, int) else dims or range(len(shape))
        dims = sorted(dim % len(shape) for dim in dims)
        value = value if sign > 0 else -value
        if kind in (Kind.CUMSUM, Kind.CUMMAX):
            value = trace.graph.along(kind, value, shape, dims[0])
        else:
            value = trace.graph.reduce(kind, value, shape, dims)
        value = value.moved(lambda entries: entries.reshape(result.shape or (1,)))
        return value if sign > 0 else -value

    return reduce


def sort(trace: Trace, op: Any, given: Given, result: Tensor) -> list[Expression]:
    """Follow a stable sort. Downwards, it sorts reversed lines and reverses the result."""
    shape = tuple(result.shape) or (1,)
    dim, step = given.get("dim", -1) % len(shape), -1 if given.get("descending") else 1
    along = (*[slice(None)] * dim, slice(None, None, step))
    both = trace.graph.along(Kind.SORT, trace.read(given["self"]).taken(along), shape, dim)
    values, places = (both.entries[half][along] for half in range(2))
    order = cells(places, is_real=False)
    return [cells(values, both.is_real), order if step > 0 else constant(shape[dim] - 1) - order]


def log_determinant(trace: Trace, op: Any, given: Given, result: Tensor) -> list[Expression]:
    """Follow `slogdet`, which gives the determinants' signs and the logarithms of their sizes."""
    matrices, shape = given["A"], tuple(result.shape) or (1,)
    value = apply(TO_REAL, trace.read(matrices)).flattened(tuple(matrices.shape))
    terms = Terms(value, literal(0), matrices.numel())
    count, line = math.prod(shape), matrices.shape[-1] ** 2
    numbers = trace.graph.add(Kind.LOG_DET, terms, (2 * count + line,), line).entries
    return [cells(half, is_real=True) for half in numbers[: 2 * count].reshape(2, *shape)]


def matrix_product(trace: Trace, op: Any, given: Given, result: Tensor) -> Expression:
    """Follow `mm` or `bmm`. A constant gives a term for each of its non-zero entries alone."""
    left, right = given["self"], given["mat2"]
    if trace.varies(left) and trace.varies(right):
        trace.graph.require_room(result.numel() * left.shape[-1], 3)
        if min(result.shape[-2:]) >= STORED_READS:
            trace.store(left)
            trace.store(right)
        with trace:
            return trace.read((left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2))
    targets = _numbers(result)
    if trace.varies(left):
        left, right, targets = right.transpose(-1, -2), left.mT, targets.mT
    entries = left.to_sparse_coo().coalesce()
    *batch, rows, columns = entries.indices().numpy(force=True)
    shape = len(rows), right.shape[-1]
    trace.graph.products += math.prod(shape)
    trace.graph.require_room(math.prod(shape), 3)
    weights = trace.read(entries.values(), whole=True).moved(lambda weights: weights[:, None])
    read = trace.read(right).moved(lambda leaf: np.broadcast_to(leaf, right.shape))
    value = (weights * read.taken((*batch, columns))).flattened(shape)
    terms = Terms(value, constant(targets.numpy()[(*batch, rows)].ravel()), math.prod(shape))
    return trace.graph.add(Kind.SUM, terms, tuple(result.shape))


def _run(op: Any, given: Given) -> Tensor:
    """Run an operation on stand-ins for its arguments, on the CPU."""
    given = tree_map_only(Tensor, Tensor.cpu, given)
    return op(given.pop(next(iter(given))), **given)


def _numbers(tensor: Tensor) -> Tensor:
    return torch.arange(tensor.numel(), device="cpu").view(tensor.shape)


def _grid(source: Tensor, dim: int, length: int) -> Tensor:
    """Return coordinates along `dim`, shaped as `source` with that dimension `length` long."""
    shape = [*source.shape[:dim], length, *source.shape[dim + 1 :]]
    return torch.arange(length, device="cpu").view(-1, *[1] * (source.ndim - dim - 1)).expand(shape)


aten = torch.ops.aten
_READERS = {
    "scatter": aten.gather.default,
    "index": aten.index_select.default,
    "index_put": aten.index.Tensor,
}
_REARRANGEMENTS = "cat stack roll flip repeat constant_pad_nd slice_scatter select_scatter"
_SCATTERS = "scatter scatter_add scatter_reduce index_add index_copy index_fill index_put"
OPERATIONS: dict[str, Operation] = {
    **dict.fromkeys(_REARRANGEMENTS.split(), rearrange),
    **dict.fromkeys(("index", "gather", "index_select"), index),
    **dict.fromkeys(_SCATTERS.split(), scatter),
    **dict.fromkeys(("mm", "bmm"), matrix_product),
    "sum": reduction(Kind.SUM),
    "amax": reduction(Kind.MAX),
    "amin": reduction(Kind.MAX, -1),
    "cumsum": reduction(Kind.CUMSUM),
    "cummax": reduction(Kind.CUMMAX),
    "cummin": reduction(Kind.CUMMAX, -1),
    "sort": sort,
    "linalg_slogdet": log_determinant,
}
