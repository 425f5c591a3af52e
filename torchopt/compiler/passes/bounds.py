"""Bound every value by interval arithmetic, and remove the checks that cannot fail."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from torchopt.compiler import ops
from torchopt.compiler.expressions import Array, Expression, apply, constant
from torchopt.compiler.graph import Bounds, Graph, Kind, Stage, cells_read, rewrite
from torchopt.compiler.ops import FUNCTIONS, Op, Type

MOST_FACTOR = 255  # of a constraint's entry
LARGEST_INTEGER = 2.0**63

_ROOTS_AND_LOGARITHMS = ("sqrt", "log", "log2", "log10")
# These take their extremes where their operands do.
_MONOTONE = {
    *(ops.ADD, ops.MULTIPLY, ops.FLOOR, ops.CEIL, ops.TO_REAL, ops.TO_FLOAT32),
    *(ops.LARGER, ops.SMALLER, ops.MAX, ops.MIN),
    *map(
        FUNCTIONS.get,
        [
            "sqrt",
            "exp",
            "expm1",
            "log",
            "log2",
            "log10",
            "log1p",
            "asin",
            "acos",
            "atan",
            "tanh",
            "erf",
        ],
    ),
}
_SENSITIVE = {ops.POWER, ops.FLOOR, ops.FLOOR_DIVIDE, *map(FUNCTIONS.get, _ROOTS_AND_LOGARITHMS)}
_NEVER_OVERFLOW = {ops.LARGER, ops.SMALLER, ops.MAX, ops.MIN, ops.WHERE, ops.CELL}
_KEEP_WHOLE = {ops.ADD, ops.MULTIPLY, ops.SQUARE, ops.ABS, ops.TO_REAL, ops.TO_FLOAT32}
_KEEP_WHOLE |= {ops.LARGER, ops.SMALLER, ops.MAX, ops.MIN, ops.FLOOR, ops.CEIL, ops.REMAINDER}


class Intervals:
    """Gives the bounds of expressions, from those of the stages that they read."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._known: dict[Expression, Bounds] = {}
        self._tables: dict[int, Bounds] = {}

    def __call__(self, node: Expression) -> Bounds:
        """Return bounds that hold for every element of `node`, in every state."""
        if node not in self._known:
            with np.errstate(all="ignore"):
                bounds = self._find(node)
            if not node.is_real:  # a larger integer may overflow
                fits = bounds.size < LARGEST_INTEGER or node.op in _NEVER_OVERFLOW
                bounds = Bounds(*(bounds if fits else Bounds())[:2], True, False)
            self._known[node] = bounds
        return self._known[node]

    def _find(self, node: Expression) -> Bounds:
        if node.op is ops.CELL:
            return self._of_cells(node.entries)
        if node.op is ops.CELL_AT:
            return self._of_cells(np.asarray(node.operands[0].table))
        if node.op is ops.CONSTANT:
            return _of_values(node.entries)
        if node.table is not None:
            if id(node.table) not in self._tables:
                self._tables[id(node.table)] = _of_values(node.table)
            return self._tables[id(node.table)]
        return _of_operation(node.op, [self(operand) for operand in node.operands])

    def _of_cells(self, numbers: Array) -> Bounds:
        domain, sites = self.graph.domain, numbers[numbers < self.graph.sites]
        parts = [stage.bounds for stage in self.graph.owners(numbers) if stage.groups]
        if sites.size:
            low, high = float(domain.low[sites].min()), float(domain.high[sites].max())
            parts.append(Bounds(low, high, bool(domain.is_whole[sites].all()), False))
        return Bounds.hull(parts or [Bounds(0.0, 0.0, True, False)])


def find_bounds(graph: Graph) -> None:
    """Give each stage its bounds, and simplify its terms by what they show."""
    intervals = Intervals(graph)

    def simplified(node: Expression) -> Expression:
        if node.op is ops.WITHIN:
            index, size = map(intervals, node.operands)
            return node.operands[0] if 0 <= index.low <= index.high < size.low else node
        if node.op is ops.WRAP:
            value, least, mask = map(intervals, node.operands)
            fits = least.low <= value.low <= value.high <= least.low + mask.low
            return node.operands[0] if fits else node
        if node.op in (ops.LARGER, ops.SMALLER) and not intervals(node).may_be_nan:
            return replace(node, op=ops.MAX if node.op is ops.LARGER else ops.MIN)
        if node.op in _SENSITIVE:
            return replace(node, operands=(held_up(node.operands[0]), *node.operands[1:]))
        return node

    def held_up(value: Expression) -> Expression:
        """Keep a running sum of floats from drifting below its bound, as to -1e-17."""
        read = (owner for numbers in cells_read(value) for owner in graph.owners(numbers))
        drifts = any(stage.kind is Kind.SUM and not stage.bounds.is_whole for stage in read)
        low = intervals(value).low
        return apply(ops.LARGER, value, constant(low)) if drifts and low >= 0 else value

    for stage in graph.stages[1:]:
        rewrite(stage, simplified)
        stage.groups = [terms.changed(Expression.shared) for terms in stage.groups]
        stage.bounds = _of_stage(stage, intervals(stage.groups[0].value))


def sum_of(term: Bounds, count: int) -> Bounds:
    """Return the bounds of a sum of at most `count` terms."""
    count, may_cancel = max(count, 1), term.low == -math.inf and term.high == math.inf
    low, high = count * min(term.low, 0.0), count * max(term.high, 0.0)
    return Bounds(low, high, term.is_whole, term.may_be_nan or may_cancel)


def _of_stage(stage: Stage, term: Bounds) -> Bounds:
    (terms,) = stage.groups
    if stage.kind is Kind.SUM:
        targets = terms.target.entries
        return sum_of(term, np.bincount(targets).max(initial=0) if targets.ndim else terms.count)
    if stage.kind is Kind.CUMSUM:
        return sum_of(term, stage.line)
    if stage.kind is Kind.SORT:
        return Bounds.hull([term, Bounds(0, stage.line - 1, True, False)])
    return Bounds() if stage.kind is Kind.LOG_DET else term


def _of_values(values: Array) -> Bounds:
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    is_whole = values.dtype.kind != "f" or bool((values == values.round()).all())
    return Bounds() if math.isnan(low) else Bounds(low, high, is_whole, False)


def _of_operation(op: Op, operands: list[Bounds]) -> Bounds:
    if op.result is Type.BOOL:
        return Bounds(0, 1)
    if op is ops.WHERE:
        return Bounds.hull(operands[1:])
    if op in _MONOTONE or (op in (ops.DIVIDE, ops.FLOOR_DIVIDE) and not _holds_zero(operands[1])):
        corners = np.array([*itertools.product(*(bounds[:2] for bounds in operands))], float)
        ends = op.on_arrays(*corners.T)  # type: ignore[misc]
    else:
        ends = np.array(_ENDS[op](*operands) if op in _ENDS else math.nan)
    if np.isnan(ends).any():
        return Bounds()
    may_be_nan = any(bounds.may_be_nan for bounds in operands)
    if op in (ops.MULTIPLY, ops.REMAINDER):  # 0 times infinity need not be at a corner
        may_be_nan = not all(bounds.is_finite for bounds in operands)
    is_whole = op in _KEEP_WHOLE and all(bounds.is_whole for bounds in operands)
    return Bounds(float(ends.min()), float(ends.max()), is_whole, may_be_nan)


def _holds_zero(x: Bounds) -> bool:
    return x.low <= 0 <= x.high


def _of_size(x: Bounds) -> tuple[float, float]:
    return max(x.low, -x.high, 0.0), x.size


def _of_bits(a: Bounds, b: Bounds) -> tuple[float, float]:
    is_known = min(a.low, b.low) >= 0 and a.is_finite and b.is_finite
    return 0, 2 ** int(max(a.high, b.high)).bit_length() - 1 if is_known else math.nan


_ENDS: dict[Op, Callable[..., tuple[float, float]]] = {
    ops.ABS: _of_size,
    ops.SQUARE: lambda x: tuple(np.square(_of_size(x))),
    ops.REMAINDER: lambda x, y: (
        0,
        y.high - (x.is_whole and y.is_whole) if y.low > 0 else math.nan,
    ),
    ops.TO_INT: lambda x: tuple(np.trunc(x[:2])) if x.is_finite else (math.nan, math.nan),
    ops.WITHIN: lambda index, size: (0, size.high - 1),
    ops.WRAP: lambda x, least, mask: (least.low, least.low + mask.low),
    ops.FACTOR: lambda entry: (1, MOST_FACTOR),
    **dict.fromkeys((ops.AND, ops.OR, ops.XOR), _of_bits),
    **dict.fromkeys(
        (FUNCTIONS["sin"], FUNCTIONS["cos"]), lambda x: (-1, 1 if x.is_finite else math.nan)
    ),
}
