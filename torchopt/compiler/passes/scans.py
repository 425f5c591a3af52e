"""Write running sums and maxima as scans, and fuse the loops that can advance with a scan.

A fused scan keeps its values in registers. An output's terms join it as one more running sum, so it
can stop as soon as that sum rules the move out.
"""

from dataclasses import replace

import numpy as np

from torchopt.compiler.expressions import Array, Expression, apply, cells, constant, literal
from torchopt.compiler.graph import Bounds, Graph, Kind, Stage, Terms, cells_read, numbers_of
from torchopt.compiler.ops import ADD, CELL, CELL_AT, LARGER, MAX, Op
from torchopt.compiler.passes.bounds import Intervals, sum_of

LEAST_INTEGER = -(2.0**52)


def write_as_scans(graph: Graph) -> None:
    """Turn each running sum or maximum into a term that reads the cell before its own."""
    order = []
    for stage in list(graph.stages):
        if stage.kind in (Kind.CUMSUM, Kind.CUMMAX):
            (terms,) = stage.groups
            larger = LARGER if stage.bounds.may_be_nan else MAX
            op, start = (ADD, 0.0) if stage.kind is Kind.CUMSUM else (larger, least_of(stage))
            first = _constant_cell(graph, start, stage.is_real)
            value = _running(op, terms.value, numbers_of(stage), first.cells.start, stage.line)
            stage.groups = [replace(terms, value=value, target=constant(np.arange(terms.count)))]
            stage.kind = Kind.SCAN
            order.append(first)
        order.append(stage)
    if any(stage.kind is Kind.SCAN for stage in order):
        graph.reorder(order)


def least_of(stage: Stage) -> float:
    """Return a value that none of the stage's terms is below."""
    return stage.bounds.low if stage.is_real else max(stage.bounds.low, LEAST_INTEGER)


def _constant_cell(graph: Graph, value: float, is_real: bool) -> Stage:
    graph.stored(constant(value if is_real else int(value)), (1,))
    graph.stages[-1].bounds = Bounds(value, value, not is_real, False)
    return graph.stages[-1]


def _running(op: Op, value: Expression, own: Array, start: int, line: int) -> Expression:
    """Combine each value with the cell before its own, or at the head of a line with `start`."""
    before = np.where(np.arange(len(own)) % line == 0, start, own - 1)
    return apply(op, cells(before, value.is_real), value)


def fuse_scans(graph: Graph) -> None:
    """Let each scan take in the later stages and outputs that only look back along it."""
    done: set[Stage] = set()
    while scan := next((s for s in graph.stages if s.kind is Kind.SCAN and s not in done), None):
        done.add(scan)
        while _fuse_next(graph, scan):
            pass


def positions(scan: Stage, terms: Terms) -> Array:
    """Return the last position along the scan that each term reads, or -1."""
    count, last = scan.groups[0].count, np.full(terms.count, -1)
    for leaf in terms.whole.find(CELL):
        own = leaf.entries - scan.cells.start
        last = np.maximum(last, np.where((own >= 0) & (own < len(scan.cells)), own % count, -1))
    return last


def segment_stops(scan: Stage) -> Array:
    """Return the positions at which the scan starts afresh, and its end."""
    count, earliest = scan.groups[0].count, np.arange(scan.groups[0].count)
    for terms in scan.groups:
        for leaf in terms.value.find(CELL):
            own = leaf.entries - scan.cells.start
            is_own = (own >= 0) & (own < len(scan.cells))
            earliest = np.minimum(earliest, np.where(is_own, own % count, count))
        if any(np.isin(read, numbers_of(scan)).any() for read in _read_anywhere(terms)):
            return np.array([count])
    is_start = np.minimum.accumulate(earliest[::-1])[::-1] == np.arange(count)
    return np.r_[is_start.nonzero()[0][1:], count]


def _read_anywhere(terms: Terms) -> list[Array]:
    return (
        cells_read(terms.whole)[len(terms.whole.find(CELL)) :] if terms.whole.find(CELL_AT) else []
    )


def _fuse_next(graph: Graph, scan: Stage) -> bool:
    """Fuse one more stage or group of an output into the scan, if any can be."""
    count, waiting = scan.groups[0].count, list[Stage]()  # those that need the scan to finish
    for stage in graph.stages[graph.stages.index(scan) + 1 :]:
        sources = graph.sources(*stage.groups)
        is_loop = stage.kind in (Kind.ASSIGN, Kind.SCAN) and stage.groups[0].count == count
        for terms in stage.groups if stage in graph.outputs else ():
            if not _read_anywhere(terms) and _add_total(graph, scan, stage, terms, waiting):
                return True
        if is_loop and scan in sources and _looks_back(graph, scan, stage, waiting):
            _append(graph, scan, stage, waiting)
            return True
        if scan in sources or set(sources).intersection(waiting):
            waiting.append(stage)
    return False


def _can_join(graph: Graph, scan: Stage, terms: Terms, waiting: list[Stage]) -> bool:
    anywhere = [owner for read in _read_anywhere(terms) for owner in graph.owners(read)]
    return scan not in anywhere and not set(graph.sources(terms)).intersection(waiting)


def _looks_back(graph: Graph, scan: Stage, stage: Stage, waiting: list[Stage]) -> bool:
    return all(
        _can_join(graph, scan, terms, waiting)
        and (positions(scan, terms) <= np.arange(terms.count)).all()
        for terms in stage.groups
    )


def _append(graph: Graph, scan: Stage, stage: Stage, waiting: list[Stage]) -> None:
    """Make the stage's groups the last of the scan, which moves after all that they read."""
    place = graph.stages.index(stage)
    earlier = [each for each in graph.stages[:place] if each is not scan and each not in waiting]
    order = {
        each: numbers_of(each) for each in [*earlier, scan, *waiting, *graph.stages[place + 1 :]]
    }
    order[scan] = numbers_of(scan, stage)
    scan.groups += [
        replace(terms, target=constant(terms.target.entries + len(scan.cells)))
        for terms in stage.groups
    ]
    scan.is_real |= stage.is_real
    scan.bounds = Bounds.hull([scan.bounds, stage.bounds])
    graph.rearrange(order)


def _add_total(
    graph: Graph, scan: Stage, output: Stage, terms: Terms, waiting: list[Stage]
) -> bool:
    """If an output has one term for each position, add them up in a scan that can be fused."""
    count, last = scan.groups[0].count, positions(scan, terms)
    for leaf in terms.value.find(CELL) if waiting else ():
        last[np.isin(leaf.entries, numbers_of(*waiting))] = -1
    rows = np.argsort(last, kind="stable")[-count:]
    is_aligned = (last >= 0).sum() == count and np.array_equal(last[rows], np.arange(count))
    if not is_aligned or count == 1 or len(segment_stops(scan)) > 1:
        return False
    order, value = list(graph.stages), terms.value.taken(rows)
    bounds = sum_of(Intervals(graph)(value), count)
    zero = _constant_cell(graph, 0.0, value.is_real)
    own = np.arange(graph.size, graph.size + count)
    running = _running(ADD, value, own, zero.cells.start, count)
    total = graph.add(
        Kind.SCAN, Terms(running, constant(np.arange(count)), count, terms.origin), (count,)
    )
    graph.stages[-1].bounds = bounds
    rest = [terms.taken((last < 0).nonzero()[0])] if terms.count > count else []
    output.groups.remove(terms)
    output.groups += [*rest, Terms(total.taken([-1]), literal(0), 1, terms.origin)]
    order[order.index(output) : order.index(output)] = [zero, graph.stages[-1]]
    graph.reorder(order)
    return True
