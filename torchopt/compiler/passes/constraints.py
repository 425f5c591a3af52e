"""Turn the values of each constraint into its violation.

The compiled code adds in another order than the user's function does, so the two can disagree about
a state on the boundary. An entry within a margin of 0 therefore counts a tiny *doubt*. A violation
of 0 is then surely feasible, and one that is made only of doubts is left to the user's function.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from torchopt.compiler import ops
from torchopt.compiler.expressions import Expression, apply, constant
from torchopt.compiler.graph import Graph, Kind, Terms
from torchopt.compiler.passes.bounds import MOST_FACTOR, Intervals, sum_of
from torchopt.compiler.pointwise import ONE, ZERO, less, where

ROUNDINGS = 4  # a margin is at least so many epsilons of the largest value that leads to it
MOST_GROWTH = 16  # of that value, over the largest that was traced; bounds can be far too loose
DOUBT = 1e-12  # of that value; a running sum in float64 drifts by less


class Limit(NamedTuple):
    """Describes a constraint.

    Attributes:
        entries: How many values it gives.
        margin: A broken entry counts more than this, and all the doubts together less than half.
        doubt: What an entry on the boundary counts.
    """

    entries: int
    margin: float = 0.0
    doubt: float = 0.0


def limit_for(entries: int, size: float, epsilon: float) -> Limit:
    """Describe a constraint that is computed from values of this size, or exactly if that is 0."""
    doubt = DOUBT * size
    return Limit(entries, max(ROUNDINGS * epsilon * size, 4 * MOST_FACTOR * entries * doubt), doubt)


def measure_violations(graph: Graph, weighs_entries: bool) -> list[Limit]:
    """Make each output after the first a sum of its entries' excesses, times their factors."""
    intervals, limits = Intervals(graph), list[Limit]()
    for stage in graph.outputs[1:]:
        (terms,) = stage.groups
        excess, limit = _excess(terms, intervals)
        if weighs_entries:
            entries = constant(sum(each.entries for each in limits) + np.arange(terms.count))
            excess = excess * apply(ops.FACTOR, entries)
            graph.add(Kind.EXCESS, Terms(excess, entries, terms.count, terms.origin), (0,))
        stage.groups = [replace(terms, value=excess)]
        stage.bounds = sum_of(intervals(excess), terms.count)
        limits.append(limit)
    return limits


def _excess(terms: Terms, intervals: Intervals) -> tuple[Expression, Limit]:
    """Return how far each entry is above 0, where a comparison that is true counts 1."""
    value = terms.value
    is_comparison = value.op in (ops.LESS, ops.AT_MOST)
    gap = value.operands[1] - value.operands[0] if is_comparison else value
    size = _inexact_size(gap, intervals)
    if not gap.is_real or (is_comparison and not size):
        is_positive = intervals(value).low >= 0
        return value if is_positive else apply(ops.MAX, value, ZERO), Limit(terms.count)
    limit = limit_for(terms.count, size, intervals.graph.epsilon)
    margin = constant(limit.margin)
    if is_comparison:
        limit = limit_for(terms.count, 1.0, 0.0)
    doubt = less(constant(-margin.entries), gap) * constant(limit.doubt)
    if is_comparison:
        return where(less(margin, gap), ONE, doubt), limit
    return where(apply(ops.AT_MOST, gap, margin), doubt, apply(ops.ABS, gap)), limit


def _inexact_size(value: Expression, intervals: Intervals) -> float:
    """Return the size of what `value` is added up from, or 0 if that is small whole numbers."""
    sizes = [intervals(node).size for node in _addends(value)]
    if intervals(value).is_whole and max(sizes) * intervals.graph.epsilon < 1:
        return 0.0
    return min(max(sizes), MOST_GROWTH * intervals.graph.largest) or 1.0


def _addends(value: Expression) -> list[Expression]:
    """List `value` and the parts whose rounding errors reach it without being scaled."""
    passes_on = (ops.ADD, ops.ABS, ops.LARGER, ops.SMALLER, ops.MAX, ops.MIN, ops.TO_FLOAT32)
    is_negation = value.op is ops.MULTIPLY and value.operands[1].is_literal
    operands = value.operands if value.op in passes_on or is_negation else ()
    return [value, *(part for operand in operands for part in _addends(operand))]
