"""The stages of a traced function, in the order in which they are computed."""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from torchopt.compiler.expressions import (
    ADD,
    CELL,
    Array,
    Expression,
    apply,
    cells,
    constant,
)

Shape = tuple[int, ...]
LARGER = "larger({0}, {1})"
MOST_NODES = 64  # a larger expression is stored in cells, so that Python loops stay small
MOST_UNROLLED = 4  # a shorter reduction is cheaper to compute than to store


@dataclass(frozen=True, eq=False)
class Terms:
    """`count` values, each for the cell that `target` gives, counted from its stage's first."""

    value: Expression
    target: Expression
    count: int

    def taken(self, rows: Array) -> "Terms":
        return Terms(self.value.taken(rows), self.target.taken(rows), len(rows))

    @property
    def whole(self) -> Expression:
        """Both expressions as one, to walk through."""
        return self.value + self.target


@dataclass(eq=False)
class Stage:
    """`kind` is "state", "assign", "sum", "max", "cumsum", "cummax" or "sort".

    Only a sum has several groups of terms. The last four kinds take theirs in consecutive lines.
    A sort has two cells for each term: all the sorted values, and then their places in the line.
    """

    kind: str
    cells: range
    is_real: bool
    groups: list[Terms] = field(default_factory=list)
    line: int = 1


class Graph:
    def __init__(self, sites: int, is_real: bool) -> None:
        self.stages = [Stage("state", range(sites), is_real)]
        self.outputs: list[Stage] = []  # of one cell each: the energy, then each violation
        self.products = 0  # terms that come from matrix products
        self.epsilon = 0.0  # of the least precise floats that the function computed with

    @property
    def size(self) -> int:
        return self.stages[-1].cells.stop

    def stage_numbers(self, numbers: Array) -> Array:
        """The stage that each of these cells belongs to."""
        return np.searchsorted([stage.cells.stop for stage in self.stages], numbers, side="right")

    def add(self, kind: str, terms: Terms, shape: Shape, line: int = 1) -> Expression:
        """A new stage, and the expression that reads it."""
        span = range(self.size, self.size + int(np.prod(shape)))
        self.stages.append(Stage(kind, span, terms.value.is_real, [terms], line))
        return cells(np.arange(span.start, span.stop).reshape(shape or (1,)), terms.value.is_real)

    def stored(self, value: Expression, shape: Shape) -> Expression:
        """`value` as a leaf of cells."""
        if value.code == CELL and value.entries.shape == (shape or (1,)):
            return value
        count = int(np.prod(shape))
        numbers = constant(np.arange(count))
        return self.add("assign", Terms(value.flattened(shape), numbers, count), shape)

    def bounded(self, value: Expression, shape: Shape) -> Expression:
        return self.stored(value, shape) if len(value.nodes()) > MOST_NODES else value

    def reduce(self, kind: str, value: Expression, shape: Shape, dims: list[int]) -> Expression:
        """The "sum" or "max" over `dims`, with one dimension left for all the others."""
        lines, (count, length) = _in_lines(value, shape, dims)
        if 0 < length <= min(MOST_UNROLLED, MOST_NODES / len(value.nodes())):
            parts = (lines.taken((slice(None), k)) for k in range(length))
            return reduce(lambda a, b: apply(ADD if kind == "sum" else LARGER, a, b), parts)
        targets = constant(np.arange(count).repeat(length))
        terms = Terms(lines.flattened((count, length)), targets, count * length)
        return self.add(kind, terms, (count,), length)

    def scan(self, kind: str, value: Expression, shape: Shape, dim: int) -> Expression:
        lines, (count, length) = _in_lines(value, shape, [dim])
        terms = Terms(lines.flattened((count, length)), constant(0), count * length)
        halves = (2,) if kind == "sort" else ()
        result = self.add(kind, terms, (*halves, *shape[:dim], *shape[dim + 1 :], length), length)
        return result.moved(lambda entries: np.moveaxis(entries, -1, len(halves) + dim))

    def add_output(self, value: Expression, shape: Shape) -> None:
        self.add("sum", Terms(value.flattened(shape), constant(0), int(np.prod(shape))), (1,))
        self.outputs.append(self.stages[-1])


def _in_lines(value: Expression, shape: Shape, dims: list[int]) -> tuple[Expression, Shape]:
    """As a matrix, with `dims` along its rows."""
    kept = [dim for dim in range(len(shape)) if dim not in dims]
    size = tuple(int(np.prod([shape[dim] for dim in side])) for side in (kept, dims))
    return value.moved(
        lambda x: np.broadcast_to(x, shape).transpose(kept + dims).reshape(size)
    ), size
