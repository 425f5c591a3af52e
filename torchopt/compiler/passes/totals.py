"""Flatten each total into a plain list of terms, so that a move passes through few stages.

A total absorbs the sums that it only scales and adds, drops the terms whose weight is 0, and
gathers those of one form into one group.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from torchopt.compiler.expressions import Expression, literal, product, split_coefficient
from torchopt.compiler.graph import Graph, Kind, Stage, Terms
from torchopt.compiler.ops import ADD, CELL, CONSTANT, WHERE


def flatten_totals(graph: Graph) -> None:
    """Work from the outputs down, so that a stage that has been absorbed is never worked on."""
    needed = {*graph.outputs, *(stage for stage in graph.stages if stage.kind is Kind.EXCESS)}
    for stage in reversed(graph.stages):
        if stage in needed:
            if stage.kind is Kind.SUM and len(stage.cells) == 1:
                stage.groups = _gathered(_added_again(_flattened(graph, stage)))
            elif stage.kind is Kind.SUM:
                stage.groups = [_weighted(terms) for terms in stage.groups]
            needed.update(graph.sources(*stage.groups))


def _weighted(terms: Terms) -> Terms:
    """Gather the constant factors into one, and drop the terms for which it is 0."""
    weight, factors = split_coefficient(terms.value)
    is_one = len(factors) == len(list(terms.value.factors()))
    terms = replace(terms, value=product(factors if is_one else [weight, *factors]))
    return terms.taken(weight.entries.nonzero()[0]) if weight.entries.ndim else terms


def _flattened(graph: Graph, stage: Stage) -> Iterator[Terms]:
    pending = [replace(terms, target=literal(0)) for terms in stage.groups]
    while pending:
        terms = _weighted(pending.pop())
        if not terms.count:
            continue
        if (parts := _parts(graph, terms)) is None:
            yield terms
        else:
            pending += parts


def _parts(graph: Graph, terms: Terms) -> list[Terms] | None:
    """Return simpler groups with the same total, if there are any."""
    factors = list(terms.value.factors())
    varying = [factor for factor in factors if factor.op is not CONSTANT]
    for factor in varying:

        def swapped(new: Expression, old: Expression = factor) -> Terms:
            place = factors.index(old)
            return replace(terms, value=product([*factors[:place], new, *factors[place + 1 :]]))

        others = product([other for other in factors if other is not factor])
        if factor.op is ADD and (
            len(varying) == 1
            or (
                _adds_a_sum(graph, factor)
                and varying.count(factor) == 1
                and _reads_only_sites(graph, others)
            )
        ):
            return [swapped(operand) for operand in factor.operands]
        if factor.op is WHERE and factor.operands[0].op is CONSTANT:
            mask = np.broadcast_to(factor.operands[0].entries, terms.count) != 0
            sides = zip(factor.operands[1:], (mask, ~mask), strict=True)
            return [swapped(side).taken(rows.nonzero()[0]) for side, rows in sides]
        if factor.op is CELL and (parts := _absorbed(graph, terms, factors, factor)):
            return parts
    return None


def _adds_a_sum(graph: Graph, value: Expression) -> bool:
    """Return whether multiplying out would let a sum be absorbed, as in `(x @ Q + h) * x`."""
    read = [leaf for part in value.operands for leaf in part.factors() if leaf.op is CELL]
    owners = [number for leaf in read for number in graph.stage_numbers(leaf.entries[:1])]
    return any(graph.stages[number].kind is Kind.SUM for number in owners)


def _reads_only_sites(graph: Graph, value: Expression) -> bool:
    return all((leaf.entries < graph.sites).all() for leaf in value.find(CELL))


def _absorbed(
    graph: Graph, terms: Terms, factors: list[Expression], leaf: Expression
) -> list[Terms] | None:
    """Replace `leaf` by the terms that its cells add up, unless that would repeat them."""
    owners = graph.stage_numbers(leaf.entries)
    if len(present := np.unique(owners)) != 1:
        return [terms.taken((owners == owner).nonzero()[0]) for owner in present]
    stage, place = graph.stages[present[0]], factors.index(leaf)
    others = product([*factors[:place], *factors[place + 1 :]])
    if (
        stage.kind not in (Kind.SUM, Kind.ASSIGN)
        or not _reads_only_sites(graph, others)
        or any(inner.target.op is not CONSTANT for inner in stage.groups)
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
        parts.append(Terms(value, terms.target, len(rows), inner.origin))
    return parts


def _added_again(groups: Iterable[Terms]) -> list[Terms]:
    """Add up the groups that read the same three or more leaves, so that each is read once."""
    by_cells: dict[Hashable, Terms] = {}
    for terms in groups:
        leaves = terms.value.shared().find(CELL)
        key = frozenset(leaf.entries.tobytes() for leaf in leaves) if len(leaves) > 2 else terms
        twin = by_cells.get(key)
        by_cells[key] = replace(twin, value=twin.value + terms.value) if twin else terms
    return [terms.changed(Expression.shared) for terms in by_cells.values()]


def _gathered(groups: Iterable[Terms]) -> list[Terms]:
    """Join the groups that have one form."""
    by_form: dict[Hashable, list[Terms]] = defaultdict(list)
    for terms in groups:
        by_form[terms.form()].append(terms)
    return [Terms.joined(alike) for alike in by_form.values()]
