"""Decide which values get cells: not those that are only passed on, but those that are dear."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from torchopt.compiler.expressions import Expression
from torchopt.compiler.graph import MOST_NODES, Graph, Kind, Stage, Terms, rewrite
from torchopt.compiler.ops import CELL, CELL_AT, FACTOR
from torchopt.compiler.passes.bounds import Intervals
from torchopt.compiler.sides import is_vectorised

DEAR_TERM = 30  # additions, in its divisions, roots and exponentials


def drop_unread(graph: Graph) -> None:
    """Keep only the stages that an output depends on."""
    needed = {graph.stages[0], *graph.outputs}
    for stage in reversed(graph.stages):
        if stage in needed or stage.kind is Kind.EXCESS:
            needed.update([stage], graph.sources(*stage.groups))
    if len(needed) < len(graph.stages):
        graph.reorder([stage for stage in graph.stages if stage in needed])


def inline_assignments(graph: Graph) -> None:
    """Read through the copies of cells, and compute in place what is read only once."""
    aliases = np.arange(graph.size)
    for stage in graph.stages:
        if stage.kind is Kind.ASSIGN and (value := stage.groups[0].value).op is CELL:
            aliases[stage.cells.start : stage.cells.stop] = aliases[value.entries]
    if (aliases != np.arange(graph.size)).any():
        graph.reorder(graph.stages, aliases)
        drop_unread(graph)
    readers: dict[Stage, list[Stage]] = defaultdict(list)
    for stage in graph.stages:
        for source in graph.sources(*stage.groups):
            readers[source].append(stage)
    for stage in graph.stages:
        if stage.kind is Kind.ASSIGN and _is_read_once(graph, stage, readers[stage]):
            for reader in readers[stage]:
                _substitute(stage, reader)
    drop_unread(graph)


def _is_read_once(graph: Graph, stage: Stage, readers: list[Stage]) -> bool:
    """Return whether one leaf alone reads the stage, and no more often than it has cells."""
    groups = [terms for each in readers if each.kind is not Kind.EXCESS for terms in each.groups]
    leaves = [
        (terms, leaf)
        for terms in groups
        for leaf in terms.whole.find(CELL)
        if stage in graph.owners(leaf.entries)
    ]
    if len(leaves) != 1 or any(terms.whole.find(CELL_AT) for terms in groups):
        return False
    ((terms, leaf),) = leaves
    is_short = len(terms.whole.nodes()) + len(stage.groups[0].value.nodes()) <= MOST_NODES
    return is_short and graph.owners(leaf.entries) == [stage] and terms.count <= len(stage.cells)


def _substitute(stage: Stage, reader: Stage) -> None:
    def inlined(node: Expression) -> Expression:
        if node.op is not CELL or not node.entries.size:
            return node
        rows = node.entries - stage.cells.start
        is_inside = rows.min() >= 0 and rows.max() < len(stage.cells)
        return stage.groups[0].value.taken(rows) if is_inside else node

    rewrite(reader, inlined)
    reader.groups = [terms.changed(Expression.shared) for terms in reader.groups]


def store_dear_terms(graph: Graph) -> None:
    """Keep each dear term of a sum in a cell, so that a move computes only its new value."""
    order = []
    for stage in list(graph.stages):
        for number, terms in enumerate(stage.groups if stage.kind is Kind.SUM else ()):
            if _is_worth_storing(terms):
                bounds, graph.origin = Intervals(graph)(terms.value), terms.origin
                stage.groups[number] = replace(
                    terms, value=graph.stored(terms.value, (terms.count,))
                )
                graph.stages[-1].bounds = bounds
                order.append(graph.stages[-1])
        order.append(stage)
    if order != graph.stages:
        graph.reorder(order)


def _is_worth_storing(terms: Terms) -> bool:
    cost = sum(node.op.cost for node in terms.value.nodes() if node.op.cost > 4)
    if cost < DEAR_TERM or len(terms.value.find(CELL)) < 2 or terms.value.find(FACTOR):
        return False
    return not is_vectorised(terms)
