"""Flatten the graph, so that a move passes through as few stages and terms as it can.

A total becomes a plain list of terms: it absorbs the sums that it only scales and adds, drops the
terms whose weight is 0, and gathers those of one form. Stages that nothing reads are removed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from torchopt.compiler.expressions import (
    ADD,
    CELL,
    CELL_AT,
    CONSTANT,
    WHERE,
    Array,
    Expression,
    constant,
    product,
    split_coefficient,
)
from torchopt.compiler.graph import Graph, Stage, Terms


def simplify(graph: Graph) -> None:
    """From the outputs down, so that a stage that has been absorbed is never worked on.

    The stages that the energy needs come first, and then those of the constraints alone.
    """
    needed, of_energy = {graph.stages[0], *graph.outputs}, {graph.stages[0], graph.outputs[0]}
    for stage in reversed(graph.stages):
        if stage in needed:
            if stage.kind == "sum":
                is_total = len(stage.cells) == 1
                groups = _flattened(graph, stage) if is_total else map(_weighted, stage.groups)
                stage.groups = _gathered(groups)
            read = {source for terms in stage.groups for source in sources(graph, terms)}
            needed |= read
            of_energy |= read if stage in of_energy else set()
    kept = [stage for stage in graph.stages if stage in needed]
    _renumber(graph, sorted(kept, key=lambda stage: stage not in of_energy))


def sources(graph: Graph, terms: Terms) -> list[Stage]:
    """The stages that the terms may read, in order."""
    read = [leaf.entries for leaf in terms.whole.leaves(CELL)]
    read += [np.asarray(node.operands[0].table) for node in terms.whole.leaves(CELL_AT)]
    numbers = {int(number) for some in read for number in _present(graph.stage_numbers(some))}
    return [graph.stages[number] for number in sorted(numbers)]


def _weighted(terms: Terms) -> Terms:
    """With one constant factor, first, and without the terms for which it is 0."""
    weight, factors = split_coefficient(terms.value)
    is_one = len(factors) == len(list(terms.value.factors()))
    terms = replace(terms, value=product(factors if is_one else [weight, *factors]))
    return terms.taken(weight.entries.nonzero()[0]) if weight.entries.ndim else terms


def _flattened(graph: Graph, stage: Stage) -> Iterator[Terms]:
    pending = [replace(terms, target=constant(0)) for terms in stage.groups]
    while pending:
        terms = _weighted(pending.pop())
        if (parts := _parts(graph, terms)) is None:
            yield terms
        else:
            pending += parts


def _parts(graph: Graph, terms: Terms) -> list[Terms] | None:
    """Simpler groups with the same total, if there are any."""
    factors = list(terms.value.factors())
    varying = [factor for factor in factors if factor.code != CONSTANT]
    for factor in varying:

        def swapped(new: Expression, old: Expression = factor) -> Terms:
            place = factors.index(old)
            return replace(terms, value=product([*factors[:place], new, *factors[place + 1 :]]))

        others = product([other for other in factors if other is not factor])
        if factor.code == ADD and (
            len(varying) == 1
            or (
                _adds_a_sum(graph, factor)
                and varying.count(factor) == 1
                and _reads_only_sites(graph, others)
            )
        ):
            return [swapped(operand) for operand in factor.operands]
        if factor.code == WHERE and factor.operands[0].code == CONSTANT:
            mask = np.broadcast_to(factor.operands[0].entries, terms.count) != 0
            sides = zip(factor.operands[1:], (mask, ~mask), strict=True)
            return [swapped(side).taken(rows.nonzero()[0]) for side, rows in sides]
        if factor.code == CELL and (parts := _absorbed(graph, terms, factors, factor)):
            return parts
    return None


def _adds_a_sum(graph: Graph, value: Expression) -> bool:
    """As in `(x @ Q + h) * x`, where multiplying out lets the sum be absorbed."""
    read = [leaf for part in value.operands for leaf in part.factors() if leaf.code == CELL]
    owners = [number for leaf in read for number in graph.stage_numbers(leaf.entries[:1])]
    return any(graph.stages[number].kind == "sum" for number in owners)


def _reads_only_sites(graph: Graph, value: Expression) -> bool:
    return all((leaf.entries < graph.stages[0].cells.stop).all() for leaf in value.leaves(CELL))


def _absorbed(
    graph: Graph, terms: Terms, factors: list[Expression], leaf: Expression
) -> list[Terms] | None:
    """The terms with `leaf` replaced by what its cells add up, if that makes no more of them."""
    owners = graph.stage_numbers(leaf.entries)
    if len(present := _present(owners)) != 1:
        return [terms.taken((owners == owner).nonzero()[0]) for owner in present]
    stage, place = graph.stages[present[0]], factors.index(leaf)
    others = product([*factors[:place], *factors[place + 1 :]])
    if (
        stage.kind not in ("sum", "assign")
        or not _reads_only_sites(graph, others)
        or any(inner.target.code != CONSTANT for inner in stage.groups)
        or np.bincount(leaf.entries - stage.cells.start).max() > 1
    ):
        return None
    reader = np.full(len(stage.cells), -1)
    reader[leaf.entries - stage.cells.start] = np.arange(terms.count)
    parts = []
    for inner in stage.groups:
        readers = np.broadcast_to(reader[inner.target.entries], inner.count)
        rows = (readers >= 0).nonzero()[0]
        value = others.taken(readers[rows]) * inner.value.taken(rows)
        parts.append(Terms(value, terms.target, len(rows)))
    return parts


def _gathered(groups: Iterable[Terms]) -> list[Terms]:
    """Groups of one form as one group. In each, leaves that read the same cells become one."""
    by_form: dict[Any, list[Terms]] = defaultdict(list)
    for terms in groups:
        value, target = _shared(terms.whole).operands
        terms = Terms(value, target, terms.count)
        nodes = {node: number for number, node in enumerate(terms.whole.nodes())}
        form = tuple(
            (node.code, node.is_real, id(node.table), *map(nodes.get, node.operands))
            for node in nodes
        )
        by_form[form].append(terms)
    return [_joined(alike) for alike in by_form.values()]


def _shared(value: Expression) -> Expression:
    seen: list[Expression] = []

    def share(leaf: Expression) -> Expression:
        if leaf.code != CELL or leaf.entries.size < 2:
            return replace(leaf)  # equal by chance, perhaps, which must not change the form
        seen.append(leaf)
        return next(other for other in seen if np.array_equal(other.entries, leaf.entries))

    return value.rewritten(share)


def _joined(alike: list[Terms]) -> Terms:
    if len(alike) == 1:
        return alike[0]
    wholes = [terms.whole for terms in alike]
    twins = {nodes[0]: nodes for nodes in zip(*(whole.nodes() for whole in wholes), strict=True)}

    def join(leaf: Expression) -> Expression:
        parts = [twin.entries for twin in twins[leaf]]
        if all(not part.ndim and part == leaf.entries for part in parts):
            return leaf
        columns = map(np.broadcast_to, parts, (terms.count for terms in alike))
        return replace(leaf, entries=np.concatenate(list(columns)))

    value, target = wholes[0].rewritten(join).operands
    return Terms(value, target, sum(terms.count for terms in alike))


def _renumber(graph: Graph, stages: list[Stage]) -> None:
    numbers, size = np.zeros(graph.size, np.int64), 0
    for stage in stages:
        span = range(size, size + len(stage.cells))
        numbers[stage.cells.start : stage.cells.stop] = np.arange(span.start, span.stop)
        stage.cells, size = span, span.stop

    def renumbered(whole: Expression) -> Expression:
        new: dict[Expression, Expression] = {}
        for node in whole.nodes():
            operands = tuple(new[operand] for operand in node.operands)
            if node.code == CELL_AT:
                operands = (replace(operands[0], table=numbers[operands[0].table]),)
            entries = numbers[node.entries] if node.code == CELL else node.entries
            new[node] = replace(node, operands=operands, entries=entries)
        return new[whole]

    for stage in stages:
        pairs = [(renumbered(terms.whole).operands, terms.count) for terms in stage.groups]
        stage.groups = [Terms(value, target, count) for (value, target), count in pairs]
    graph.stages = stages


def _present(numbers: Array) -> Array:
    return np.bincount(numbers.ravel()).nonzero()[0]
