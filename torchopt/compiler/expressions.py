"""Elementwise expressions, whose leaves hold an entry for each element or one for all."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchopt.compiler.ops import ADD, CELL, CONSTANT, LOOKUP, MULTIPLY, WHERE, Op, Type

Array = NDArray[Any]
_NO_ENTRIES = np.zeros((), np.int64)


@dataclass(frozen=True, eq=False)
class Expression:
    """An operation on other expressions, or a leaf.

    Attributes:
        op: The operation.
        is_real: Whether it is computed in float64, rather than in int64.
        operands: Its operands; a leaf has none.
        entries: A leaf's cell numbers or values. With no dimensions, one number serves all.
        table: The values that a `LOOKUP` reads.
        token: Shared by all the rearranged copies of a leaf. A literal's token is its value.
    """

    op: Op
    is_real: bool
    operands: tuple["Expression", ...] = ()
    entries: Array = field(default_factory=lambda: _NO_ENTRIES)
    table: Array | None = None
    token: Hashable = None

    @property
    def is_literal(self) -> bool:
        """Whether it is written into the code. All the user's numbers are data instead."""
        return isinstance(self.token, int | float)

    @property
    def cost(self) -> int:
        """Roughly how many additions one element takes as long as."""
        return sum(node.op.cost for node in self.nodes() if node.operands or node.entries.ndim)

    def nodes(self) -> list["Expression"]:
        """List each distinct part once, operands first."""
        return list(self._add_nodes({}))

    def _add_nodes(self, found: dict["Expression", None]) -> dict["Expression", None]:
        if self not in found:
            for operand in self.operands:
                operand._add_nodes(found)
            found[self] = None
        return found

    def find(self, op: Op) -> list["Expression"]:
        """List the parts with this operation."""
        return [node for node in self.nodes() if node.op is op]

    def columns(self) -> list["Expression"]:
        """List the leaves that have an entry for each element."""
        return [node for node in self.nodes() if node.entries.ndim]

    def form(self) -> Hashable:
        """Return a key that is equal for expressions which differ only in their entries."""
        numbers = {node: number for number, node in enumerate(self.nodes())}
        return tuple(
            (
                (node.op, node.is_real, id(node.table), node.is_literal and (node.token,)),
                tuple(numbers[operand] for operand in node.operands),
            )
            for node in numbers
        )

    def rewritten(self, change: Callable[["Expression"], "Expression"]) -> "Expression":
        """Apply `change` to each part, once its operands have been rewritten."""
        new: dict[Expression, Expression] = {}
        for node in self.nodes():
            operands = tuple([new[operand] for operand in node.operands])
            if operands != node.operands:
                new[node] = change(Expression(node.op, node.is_real, operands, table=node.table))
            else:
                new[node] = change(node)
        return new[self]

    def moved(self, move: Callable[[Array], Array]) -> "Expression":
        """Rearrange its elements as `move` rearranges an array."""

        def change(node: Expression) -> Expression:
            if not node.entries.ndim:
                return node
            return Expression(
                node.op, node.is_real, (), np.atleast_1d(move(node.entries)), token=node.token
            )

        return self.rewritten(change)

    def taken(self, index: Any) -> "Expression":
        """Return the elements at `index`."""
        return self.moved(lambda entries: entries[index])

    def flattened(self, shape: tuple[int, ...]) -> "Expression":
        """Broadcast it to `shape`, and list its elements along one dimension."""
        return self.moved(lambda entries: np.broadcast_to(entries, shape or (1,)).reshape(-1))

    def shared(self) -> "Expression":
        """Merge the parts that compute the same thing.

        Numbers that are equal only by chance stay apart, so that new data keeps the form.
        """
        seen: dict[Hashable, list[Expression]] = {}

        def merge(node: Expression) -> Expression:
            alike = seen.setdefault((node.op, node.operands, id(node.table), node.token), [])
            for other in alike:
                if other.is_real == node.is_real and np.array_equal(other.entries, node.entries):
                    return other
            alike.append(node)
            return node

        return self.rewritten(merge)

    def factors(self) -> Iterator["Expression"]:
        """Yield the expressions whose product it is."""
        if self.op is not MULTIPLY:
            yield self
            return
        for operand in self.operands:
            yield from operand.factors()

    def __add__(self, other: "Expression") -> "Expression":
        return apply(ADD, self, other)

    def __sub__(self, other: "Expression") -> "Expression":
        return self + -other

    def __mul__(self, other: "Expression") -> "Expression":
        return apply(MULTIPLY, self, other)

    def __neg__(self) -> "Expression":
        return self * literal(-1)


def apply(op: Op, *operands: Expression) -> Expression:
    """Apply an operation. Booleans are the integers 0 and 1."""
    if op.result:
        return Expression(op, op.result is Type.REAL, operands)
    return Expression(op, any(operand.is_real for operand in operands[op is WHERE :]), operands)


def constant(values: Any) -> Expression:
    """Return a leaf of numbers, which the compiled code reads as data."""
    array = np.asarray(values)
    is_real = array.dtype.kind == "f"
    entries = array.astype(np.float64 if is_real else np.int64)
    return Expression(CONSTANT, is_real, entries=entries, token=object())


def literal(value: float) -> Expression:
    """Return a number that is part of an operation's definition, and so of the code."""
    return replace(constant(value), token=value)


def cells(numbers: Array, is_real: bool) -> Expression:
    """Return a leaf that reads the cells with these numbers."""
    return Expression(CELL, is_real, entries=numbers)


def lookup(table: Array, places: Expression) -> Expression:
    """Return the entries of a flat constant table at `places`."""
    return Expression(LOOKUP, table.dtype.kind == "f", (places,), table=table)


def split_coefficient(value: Expression) -> tuple[Expression, list[Expression]]:
    """Return the product of the constant factors of `value`, and its other factors."""
    coefficient, others = np.ones((), np.int64), []
    for factor in value.factors():
        if factor.op is CONSTANT:
            coefficient = coefficient * factor.entries
        else:
            others.append(factor)
    return constant(coefficient), others


def product(factors: list[Expression]) -> Expression:
    """Multiply the factors together."""
    return reduce(mul, factors) if factors else literal(1)


def evaluate(value: Expression, read: Callable[[Expression], Array]) -> Array:
    """Compute all the elements at once in NumPy, where `read` gives the values of a leaf."""
    results: dict[Expression, Array] = {}
    with np.errstate(all="ignore"):
        for node in value.nodes():
            operands = [results[operand] for operand in node.operands]
            if node.table is not None:
                result = node.table.take(operands[0], mode="clip")
            else:
                result = node.op.on_arrays(*operands) if node.op.on_arrays else read(node)
            results[node] = np.asarray(result, np.float64 if node.is_real else np.int64)
    return results[value]


def row_numbers(columns: list[Array], count: int) -> Array:
    """Number `count` rows from 0, so that two share a number if they agree in every column."""
    numbers = np.zeros(count, np.int64)
    for column in columns:
        keys = numbers * count + np.unique(column, return_inverse=True)[1]
        numbers = np.unique(keys, return_inverse=True)[1]
    return numbers


def repeat_numbers(keys: Array) -> Array:
    """Return, for each key, how many equal keys come before it."""
    order = np.argsort(keys, kind="stable")
    ordered, ranks = keys[order], np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    return ranks
