"""The operations that are not elementwise: indexing, scattering, reductions and products.

Each takes the trace, the operation with its arguments by name, and its real result.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from torchopt.compiler.expressions import (
    CELL_AT,
    LOOKUP,
    Expression,
    apply,
    cells,
    constant,
)
from torchopt.compiler.graph import Terms
from torchopt.compiler.pointwise import ONE, is_nonzero, where

if TYPE_CHECKING:
    from torchopt.compiler.tracing import Trace

Given = dict[str, Any]
Operation = Callable[["Trace", Any, Given, Tensor], Expression | list[Expression]]
MOST_PRODUCTS = 20_000_000  # each takes about 150 bytes while it is compiled
# An index that PyTorch would refuse must not read outside its table.
WITHIN = "smaller(larger(pick({0} < 0, {0} + {1}, {0}), 0), {1} - 1)"


def rearrange(trace: "Trace", op: Any, given: Given, result: Tensor) -> Expression:
    """An operation that only moves entries is run on their numbers, so it needs no rule."""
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
        value = torch.as_tensor(given.get("value", 0), dtype=result.dtype)
        stand_ins["value"] = (
            numbered(value) if isinstance(given.get("value"), Tensor) else int(numbered(value))
        )
    origins = _run(op, stand_ins).numpy()
    if len(parts) == 1:
        return trace.read(parts[0]).flattened(parts[0].shape).taken(origins)
    stored = [trace.graph.stored(trace.read(part), tuple(part.shape)) for part in parts]
    numbers = np.concatenate([part.entries.ravel() for part in stored])
    return cells(numbers[origins], any(part.is_real for part in stored))


def index(trace: "Trace", op: Any, given: Given, result: Tensor) -> Expression:
    if not trace.varies(given.get("index", given.get("indices"))):
        return rearrange(trace, op, given, result)
    source, places = given["self"], _places(trace, op, given)
    if not trace.varies(source):
        return Expression(LOOKUP, source.is_floating_point(), (places,), table=trace.table(source))
    stored = trace.graph.stored(trace.read(source), tuple(source.shape))
    number = Expression(LOOKUP, False, (places,), table=stored.entries.ravel())
    return Expression(CELL_AT, stored.is_real, (number,))


def scatter(trace: "Trace", op: Any, given: Given, result: Tensor) -> Expression:
    """The reverse of indexing: each value is added to, or replaces, the entry it would read."""
    name, base = op.overloadpacket.__name__.rstrip("_"), given["self"]
    adds = "add" in name or given.get("accumulate") or given.get("reduce") == "add"
    if given.get("reduce") and not adds:
        raise NotImplementedError(f"{name} with reduce={given['reduce']!r}")
    if not adds and not trace.varies(given.get("index", given.get("indices"))):
        return rearrange(trace, op, given, result)
    reader = _READERS[name.partition("_")[0] if name != "index_put" else name]
    reading: Given = {
        key: given[key] for key in ("self", "dim", "index", "indices") if key in given
    }
    places, shape = _places(trace, reader, reading), tuple(_run(reader, reading).shape)
    values = next(given[key] for key in ("src", "source", "values", "value") if key in given)
    if "src" in given:
        values = values[tuple(map(slice, shape))] if values.ndim else values

    def summed(value: Expression) -> Expression:
        terms = Terms(value.flattened(shape), places.flattened(shape), math.prod(shape))
        return trace.graph.add("sum", terms, tuple(base.shape))

    value = trace.read(values)
    if adds:
        alpha = given.get("alpha", 1)
        total = trace.read(base) + summed(value if alpha == 1 else value * constant(alpha))
        return is_nonzero(total) if base.dtype == torch.bool else total
    # Where two different values meet, PyTorch's own result is undefined.
    is_uniform = not any(node.entries.ndim for node in value.nodes())
    return where(summed(ONE), value if is_uniform else summed(value), trace.read(base))


def _places(trace: "Trace", op: Any, given: Given) -> Expression:
    """For each entry that `op` reads from `given["self"]`, its place there in flat order."""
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
        place = apply(WITHIN, chosen, constant(source.shape[dim]), is_real=False)
        parts.append(place if dim == source.ndim - 1 else place * constant(strides[dim]))
    return sum(parts[1:], parts[0])


def reduction(kind: str, sign: int = 1) -> Operation:
    """A minimum is the negated maximum of the negatives."""

    def reduce(trace: "Trace", op: Any, given: Given, result: Tensor) -> Expression:
        source, dims = given["self"], given.get("dim")
        value, shape = trace.read(source), tuple(source.shape) or (1,)
        dims = [dims] if isinstance(dims, int) else dims or range(len(shape))
        dims = sorted(dim % len(shape) for dim in dims)
        value = value if sign > 0 else -value
        if kind.startswith("cum"):
            value = trace.graph.scan(kind, value, shape, dims[0])
        else:
            value = trace.graph.reduce(kind, value, shape, dims)
        value = value.moved(lambda entries: entries.reshape(result.shape or (1,)))
        return value if sign > 0 else -value

    return reduce


def sort(trace: "Trace", op: Any, given: Given, result: Tensor) -> list[Expression]:
    """Downwards, it sorts the reversed lines and reverses the result, so ties keep their order."""
    shape = tuple(result.shape) or (1,)
    dim, step = given.get("dim", -1) % len(shape), -1 if given.get("descending") else 1
    along = (*[slice(None)] * dim, slice(None, None, step))
    both = trace.graph.scan("sort", trace.read(given["self"]).taken(along), shape, dim)
    values, places = (both.entries[half][along] for half in range(2))
    order = cells(places, is_real=False)
    return [cells(values, both.is_real), order if step > 0 else constant(shape[dim] - 1) + -order]


def matrix_product(trace: "Trace", op: Any, given: Given, result: Tensor) -> Expression:
    """`mm` and `bmm`. A constant gives a term for each of its non-zero entries alone."""
    left, right = given["self"], given["mat2"]
    if trace.varies(left) and trace.varies(right):
        with trace:
            return trace.read((left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2))
    targets = _numbers(result)
    if trace.varies(left):
        left, right, targets = right.transpose(-1, -2), left.mT, targets.mT
    entries = left.to_sparse_coo().coalesce()
    *batch, rows, columns = entries.indices().numpy(force=True)
    shape = len(rows), right.shape[-1]
    trace.graph.products += math.prod(shape)
    if trace.graph.products > MOST_PRODUCTS:
        raise NotImplementedError(f"matrix products of over {MOST_PRODUCTS:,} terms")
    weights = trace.read(entries.values(), whole=True).moved(lambda weights: weights[:, None])
    read = trace.read(right).moved(lambda leaf: np.broadcast_to(leaf, right.shape))
    value = (weights * read.taken((*batch, columns))).flattened(shape)
    terms = Terms(value, constant(targets.numpy()[(*batch, rows)].ravel()), math.prod(shape))
    return trace.graph.add("sum", terms, tuple(result.shape))


def _run(op: Any, given: Given) -> Tensor:
    """On stand-ins for the real arguments, so on the CPU."""
    given = tree_map_only(Tensor, Tensor.cpu, given)
    return op(given.pop(next(iter(given))), **given)


def _numbers(tensor: Tensor) -> Tensor:
    return torch.arange(tensor.numel(), device="cpu").view(tensor.shape)


def _grid(source: Tensor, dim: int, length: int) -> Tensor:
    """The coordinate along `dim`, in the shape of `source` with that dimension `length` long."""
    shape = [*source.shape[:dim], length, *source.shape[dim + 1 :]]
    return torch.arange(length, device="cpu").view(-1, *[1] * (source.ndim - dim - 1)).expand(shape)


aten = torch.ops.aten
_READERS = {
    "scatter": aten.gather.default,
    "index": aten.index_select.default,
    "index_put": aten.index.Tensor,
}
_REARRANGEMENTS = "cat stack roll flip repeat constant_pad_nd slice_scatter select_scatter"
_SCATTERS = "scatter scatter_add index_add index_copy index_fill index_put"
OPERATIONS: dict[str, Operation] = {
    **dict.fromkeys(_REARRANGEMENTS.split(), rearrange),
    **dict.fromkeys(("index", "gather", "index_select"), index),
    **dict.fromkeys(_SCATTERS.split(), scatter),
    **dict.fromkeys(("mm", "bmm"), matrix_product),
    "sum": reduction("sum"),
    "amax": reduction("max"),
    "amin": reduction("max", -1),
    "cumsum": reduction("cumsum"),
    "cummax": reduction("cummax"),
    "cummin": reduction("cummax", -1),
    "sort": sort,
}
