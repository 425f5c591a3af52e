"""Elementwise expressions. Their leaves hold an entry for each element, or one for all."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import mul
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import erf, erfc, gammaln

Array = NDArray[Any]

CELL, CONSTANT, LOOKUP, CELL_AT = "cell", "constant", "lookup", "cell_at"
ADD, MULTIPLY, EQUAL, WHERE = "{0} + {1}", "{0} * {1}", "i64({0} == {1})", "pick({0}, {1}, {2})"


@dataclass(frozen=True, eq=False)
class Expression:
    """`code` is a format string over `operands`, or one of these:

    CELL, CONSTANT: a leaf, whose `entries` are cell numbers or values.
    LOOKUP: `table[operand]`. CELL_AT: the cell whose number is the operand.
    """

    code: str
    is_real: bool  # computed in float64, or else in int64
    operands: tuple["Expression", ...] = ()
    entries: Array = field(default_factory=lambda: np.zeros((), np.int64))
    table: Array | None = None

    def nodes(self) -> list["Expression"]:
        """Each distinct part once, operands first."""
        return list(self._add_nodes({}))

    def _add_nodes(self, found: dict["Expression", None]) -> dict["Expression", None]:
        if self not in found:
            for operand in self.operands:
                operand._add_nodes(found)
            found[self] = None
        return found

    def leaves(self, code: str) -> list["Expression"]:
        return [node for node in self.nodes() if node.code == code]

    def rewritten(self, change: Callable[["Expression"], "Expression"]) -> "Expression":
        """With `change` applied to each leaf."""
        new: dict[Expression, Expression] = {}
        for node in self.nodes():
            operands = tuple(new[operand] for operand in node.operands)
            new[node] = replace(node, operands=operands) if operands else change(node)
        return new[self]

    def moved(self, move: Callable[[Array], Array]) -> "Expression":
        """With its elements rearranged as `move` rearranges an array."""

        def change(leaf: Expression) -> Expression:
            is_shared = not leaf.entries.ndim
            return leaf if is_shared else replace(leaf, entries=np.atleast_1d(move(leaf.entries)))

        return self.rewritten(change)

    def taken(self, index: Any) -> "Expression":
        return self.moved(lambda entries: entries[index])

    def flattened(self, shape: tuple[int, ...]) -> "Expression":
        return self.moved(lambda entries: np.broadcast_to(entries, shape or (1,)).reshape(-1))

    def factors(self) -> Iterator["Expression"]:
        if self.code != MULTIPLY:
            yield self
            return
        for operand in self.operands:
            yield from operand.factors()

    def __add__(self, other: "Expression") -> "Expression":
        return apply(ADD, self, other)

    def __mul__(self, other: "Expression") -> "Expression":
        return apply(MULTIPLY, self, other)

    def __neg__(self) -> "Expression":
        return self * constant(-1)


def apply(code: str, *operands: Expression, is_real: bool | None = None) -> Expression:
    """By default the result is real if an operand is."""
    if is_real is None:
        is_real = any(operand.is_real for operand in operands)
    return Expression(code, is_real, operands)


def constant(values: Any) -> Expression:
    array = np.asarray(values)
    is_real = array.dtype.kind == "f"
    return Expression(CONSTANT, is_real, entries=array.astype(np.float64 if is_real else np.int64))


def cells(numbers: Array, is_real: bool) -> Expression:
    return Expression(CELL, is_real, entries=numbers)


def split_coefficient(value: Expression) -> tuple[Expression, list[Expression]]:
    """The product of the constant factors of `value`, and its other factors."""
    coefficient, others = np.ones((), np.int64), []
    for factor in value.factors():
        if factor.code == CONSTANT:
            coefficient = coefficient * factor.entries
        else:
            others.append(factor)
    return constant(coefficient), others


def product(factors: list[Expression]) -> Expression:
    return reduce(mul, factors) if factors else constant(1)


def evaluate(value: Expression, read: Callable[[Expression], Array]) -> Array:
    """All the elements at once, in NumPy. `read` gives the values of a leaf."""
    results: dict[Expression, Array] = {}
    with np.errstate(all="ignore"):
        for node in value.nodes():
            operands = [results[operand] for operand in node.operands]
            if node.code == LOOKUP:
                results[node] = np.asarray(node.table)[operands[0]]
            elif operands:
                code = node.code.format(*(f"x[{k}]" for k in range(len(operands))))
                results[node] = eval(code, _ON_ARRAYS, {"x": operands})
            else:
                results[node] = read(node)
    return results[value]


_ON_ARRAYS = {
    "f64": np.float64,
    "i64": np.int64,
    "times": np.multiply,
    "larger": np.maximum,
    "smaller": np.minimum,
    "pick": np.where,
    "math": SimpleNamespace(**vars(np), erf=erf, erfc=erfc, lgamma=gammaln),
    "np": np,
}
