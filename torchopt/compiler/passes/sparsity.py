"""Remove the terms that are nearly always 0, and those that only pad a line."""

import math

import numpy as np

from torchopt.compiler.expressions import (
    Expression,
    apply,
    constant,
    lookup,
    product,
    repeat_numbers,
    row_numbers,
    split_coefficient,
)
from torchopt.compiler.graph import Graph, Kind, Terms
from torchopt.compiler.ops import CONSTANT, EQUAL, MAX, MIN, WHERE
from torchopt.compiler.passes.bounds import Intervals

MOST_GROWTH = 4  # entries of a table, for each term that it replaces


def look_up_one_hots(graph: Graph) -> None:
    """Replace the terms for each label of a `one_hot` by one term that looks its label up."""
    intervals = Intervals(graph)
    for stage in graph.stages:
        if stage.kind is Kind.SUM:
            stage.groups = [_looked_up(terms, intervals) or terms for terms in stage.groups]


def _looked_up(terms: Terms, intervals: Intervals) -> Terms | None:
    weight, factors = split_coefficient(terms.value)
    tests = {factor: test for factor in factors if (test := _label_test(factor, intervals))}
    if not tests or terms.target.op is not CONSTANT:
        return None
    others = [factor for factor in factors if factor not in tests]
    code, labels, size = constant(0), np.zeros(terms.count, np.int64), 1
    is_possible = np.ones(terms.count, bool)
    for tested, wanted in tests.values():
        low, high = map(int, intervals(tested)[:2])
        code = (
            tested if size == 1 and not low else code + (tested + constant(-low)) * constant(size)
        )
        labels, size = labels + (wanted.entries - low) * size, size * (high - low + 1)
        is_possible &= (wanted.entries >= low) & (wanted.entries <= high)
    if size > MOST_GROWTH * terms.count or not is_possible.any():
        return None
    kept, rest = is_possible.nonzero()[0], product([code, *others])
    rows = row_numbers([leaf.entries[kept] for leaf in rest.columns()], len(kept))
    rows = row_numbers([rows, repeat_numbers(rows * size + labels[kept])], len(kept))
    examples = kept[np.unique(rows, return_index=True)[1]]
    if 2 * len(examples) > terms.count or len(examples) * size > MOST_GROWTH * terms.count:
        return None
    place = constant(np.arange(len(examples)) * size) + code.taken(examples)

    def tabled(leaf: Expression) -> Expression:
        table = np.zeros(len(examples) * size, leaf.entries.dtype)
        table[rows * size + labels[kept]] = np.broadcast_to(leaf.entries, terms.count)[kept]
        return lookup(table, place)

    value = product([tabled(weight), *(factor.taken(examples) for factor in others)])
    target = tabled(terms.target) if terms.target.entries.ndim else terms.target
    return Terms(value, target, len(examples), terms.origin).changed(Expression.shared)


def _label_test(factor: Expression, intervals: Intervals) -> tuple[Expression, Expression] | None:
    """If the factor compares an integer with a column of labels, return the two, bounded."""
    if factor.op is not EQUAL or any(operand.is_real for operand in factor.operands):
        return None
    tested, wanted = sorted(factor.operands, key=lambda operand: operand.op is CONSTANT)
    if wanted.op is not CONSTANT or not wanted.entries.ndim or not wanted.entries.size:
        return None
    below, above = wanted.entries.min() - 1, wanted.entries.max() + 1
    if not below <= intervals(tested).low <= intervals(tested).high <= above:
        tested = apply(MIN, apply(MAX, tested, constant(below)), constant(above))
    return tested, wanted


def drop_padding(graph: Graph) -> None:
    """Drop the terms of a maximum that repeat another, or that a constant mask hides."""
    for stage in graph.stages:
        if stage.kind is Kind.MAX and stage.groups[0].target.op is CONSTANT:
            (terms,) = stage.groups
            columns = [leaf.entries for leaf in terms.whole.columns()]
            if (is_hidden := _hidden(terms)) is not None:  # in each line, they are then alike
                cells = terms.value.columns()
                columns = [
                    np.where(is_hidden, -math.inf, leaf.entries) if leaf in cells else leaf.entries
                    for leaf in terms.whole.columns()
                ]
            rows = np.unique(row_numbers(columns, terms.count), return_index=True)[1]
            if len(rows) < terms.count:
                stage.groups = [terms.taken(np.sort(rows))]


def _hidden(terms: Terms) -> np.ndarray | None:
    """Return which terms a constant mask replaces by one and the same number, if any."""
    weight, factors = split_coefficient(terms.value)
    if len(factors) != 1 or factors[0].op is not WHERE or weight.entries.ndim:
        return None
    mask, *sides = factors[0].operands
    numbers = [side.op is CONSTANT and not side.entries.ndim for side in sides]
    if mask.op is not CONSTANT or not any(numbers):
        return None
    return (mask.entries != 0) == numbers[0]
