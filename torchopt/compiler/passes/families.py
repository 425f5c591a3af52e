"""Roll Python loops up again.

A loop leaves a *family* of stages with the same form and line. If they do not depend on each other,
as with sums over shifted slices, they become one stage. If they do, they are a recurrence, and the
families that depend on each other become one scan.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from torchopt.compiler.expressions import Array, constant
from torchopt.compiler.graph import Bounds, Graph, Kind, Stage, Terms, numbers_of
from torchopt.compiler.ops import CONSTANT

MOST_SCAN_WIDTH = 32  # terms an iteration; in a wider loop it pays to follow each one's changes
LEAST_ITERATIONS = 3


def merge_families(graph: Graph) -> None:
    """Merge each family of independent stages, and turn each recurrence into a scan."""
    keys: dict[Hashable, int] = {}
    family = {stage: keys.setdefault(_key(graph, stage), len(keys)) for stage in graph.stages}
    if len(keys) == len(graph.stages):
        return
    sources = {stage: graph.sources(*stage.groups) for stage in graph.stages}
    reads = {(family[stage], family[source]) for stage in sources for source in sources[stage]}
    edges = np.array([(0, 0), *reads]).T
    links = coo_array((np.ones(edges.shape[1]), tuple(edges)), (len(keys),) * 2)
    cycle = connected_components(links, connection="strong")[1].tolist()
    members: dict[int, list[Stage]] = defaultdict(list)
    for stage in graph.stages:
        members[cycle[family[stage]]].append(stage)
    order = TopologicalSorter({number: [cycle[0]] for number in members if number != cycle[0]})
    for reader, source in sorted(reads):
        if cycle[reader] != cycle[source]:
            order.add(cycle[reader], cycle[source])
    looped = {cycle[reader] for reader, source in reads if cycle[reader] == cycle[source]}
    merged: dict[Stage, Array] = {}
    for number in order.static_order():
        stages = members[number]
        merged |= _rolled(stages, family) if number in looped else _side_by_side(stages)
    graph.rearrange(merged)


def _key(graph: Graph, stage: Stage) -> Hashable:
    """Return what the stages of one family have in common."""
    can_merge = stage.kind in (Kind.ASSIGN, Kind.SUM, Kind.MAX) and stage not in graph.outputs
    if not can_merge or len(stage.groups) != 1 or stage.groups[0].target.op is not CONSTANT:
        return stage
    return stage.kind, stage.groups[0].origin, stage.groups[0].value.form()


def _side_by_side(stages: list[Stage]) -> dict[Stage, Array]:
    if len(stages) == 1:
        return {stages[0]: numbers_of(*stages)}
    bounds = Bounds.hull([stage.bounds for stage in stages])
    return {replace(stages[0], groups=[_joined(stages, 0)], bounds=bounds): numbers_of(*stages)}


def _joined(stages: list[Stage], first: int) -> Terms:
    """Return the terms of all the stages, for consecutive cells from `first` on."""
    groups = []
    for stage in stages:
        (terms,) = stage.groups
        targets = np.broadcast_to(terms.target.entries, terms.count) + first
        groups.append(replace(terms, target=constant(targets)))
        first += len(stage.cells)
    return Terms.joined(groups)


def _rolled(stages: list[Stage], family: dict[Stage, int]) -> dict[Stage, Array]:
    """Make a scan of the longest stretch of these stages in which the families take turns."""
    first, stop, period = _longest_repetition([family[stage] for stage in stages])
    body = stages[first:stop]
    most = MOST_SCAN_WIDTH if period == 1 else 1
    if not body or any(each.kind is not Kind.ASSIGN or len(each.cells) > most for each in body):
        return {stage: numbers_of(stage) for stage in stages}
    turns = [body[turn::period] for turn in range(period)]
    count = len(numbers_of(*turns[0]))
    groups = [_joined(turn, number * count) for number, turn in enumerate(turns)]
    is_real = any(stage.is_real for stage in body)
    bounds = Bounds.hull([stage.bounds for stage in body])
    scan = Stage(Kind.SCAN, range(0), is_real, groups, bounds=bounds)
    return {
        **{stage: numbers_of(stage) for stage in stages[:first]},
        scan: np.concatenate([numbers_of(*turn) for turn in turns]),
        **{stage: numbers_of(stage) for stage in stages[stop:]},
    }


def _longest_repetition(sequence: list[int]) -> tuple[int, int, int]:
    """Return the start, stop and period of the longest stretch of whole repetitions."""
    values, best = np.array(sequence), (0, 0, 1)
    for period in range(1, min(len(values) // LEAST_ITERATIONS, MOST_SCAN_WIDTH) + 1):
        repeats = np.r_[False, values[period:] == values[:-period], False]
        for first, stop in np.flatnonzero(np.diff(repeats)).reshape(-1, 2).tolist():
            length = (stop + period - first) // period * period
            if length >= LEAST_ITERATIONS * period and length > best[1] - best[0]:
                best = first, first + length, period
    return best
