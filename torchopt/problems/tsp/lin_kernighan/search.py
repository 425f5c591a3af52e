"""The search for one improving move, from one edge of a tour."""

from typing import NamedTuple

from torchopt.kernels.lanes import Array, f64, i64, times, u64
from torchopt.kernels.rules import routine, rule
from torchopt.problems.tsp.eax.child import after, at, before
from torchopt.problems.tsp.eax.repair import child_of_cycle
from torchopt.problems.tsp.geometry.distances import distance
from torchopt.problems.tsp.geometry.neighbours import CANDIDATES, TourGraph
from torchopt.problems.tsp.lin_kernighan.chains import (
    COLUMNS,
    DEPTH,
    JOINED,
    LOOSE,
    PARENT,
    SUBTOUR,
    exchange,
    field,
)

MOST_VISITS = 4096
MOST_OFFERS = 2**14
RESOLUTION = 2.0**20  # ranks in a unit of length
HOMING = 0.1  # a chain's promise is its gain, less this share of the way back to the anchor
LOOK_ON = 10  # visits after the first improvement, for a better one
REPAIRS = 100  # tried in a search
VISITED, QUEUED = 1, 2

Cut = tuple[int, int]  # the positions of the node that is joined, and of the new loose end


class ChainSearch(NamedTuple):
    graph: TourGraph
    shortest: Array  # of the edges at each node
    unit: float  # a typical difference between the lengths of a node's candidates
    effort: float  # visits for each unit by which an edge is longer than its ends' shortest
    first_node: int
    last_node: int
    energies: Array
    # Each worker has a row of these.
    marks: Array  # [n], all 0 between tasks
    queue: Array  # [n]
    spare: Array  # [n]
    tree: Array  # [(MOST_VISITS + 2) * COLUMNS]
    chain: Array  # [DEEPEST + 1]
    offers: Array  # [3 * MOST_OFFERS]: exchanges not yet checked, as a parent row and a cut
    gains: Array  # [MOST_OFFERS]
    heap: Array  # [MOST_OFFERS]: an offer's rank, and its number in the low bits
    child: Array

    SCRATCH = ("marks", "queue", "spare", "tree", "chain", "offers", "gains", "heap", "child")  # type: ignore[misc]


@routine
def search(job: ChainSearch, state: Array, worker: int, anchor: int, way: int) -> tuple[int, float]:
    """Drop the edge that leaves `anchor` along `way`. Return the cuts and gain of `job.child`."""
    graph, n, tree, marks = job.graph, job.graph.nodes, job.tree[worker], job.marks[worker]
    origin = after(at(state, n + anchor), n) if way > 0 else before(at(state, n + anchor), n)
    loose = at(state, origin)
    dropped = gain = f64(distance(graph.distances, anchor, loose))
    excess = dropped - max(job.shortest[u64(anchor)], job.shortest[u64(loose)])
    most = i64(min(max(job.effort * excess / job.unit, 0.0), MOST_VISITS - LOOK_ON))
    tree[DEPTH], tree[SUBTOUR], tree[JOINED], tree[LOOSE] = 0, 0, anchor, loose
    job.chain[worker, 0] = 0
    row, offered, waiting, repairs = 0, 0, 0, REPAIRS
    best, best_row, best_joined, best_loose = 0.0, -1, 0, 0
    while loose >= 0:
        here = at(state, n + loose)
        for slot in range(loose * CANDIDATES, (loose + 1) * CANDIDATES):
            left, joined = gain - graph.lengths[u64(slot)], at(graph.candidates, slot)
            if not left > best:
                break
            there = at(state, n + joined)
            if abs(there - here) == 1 or abs(there - here) == n - 1:
                continue
            for side in range(2):
                cut = there, after(there, n) if side else before(there, n)
                end = at(state, cut[1])
                total = left + distance(graph.distances, joined, end)
                back = f64(distance(graph.distances, end, anchor))
                if total - back > best and _can_cut(job, worker, origin, way, row, row + 1, cut):
                    subtour = field(tree, row + 1, SUBTOUR)
                    found = 0.0 if subtour else total - back
                    if 0 < subtour < n - 2 and best_row < 0 and repairs:
                        found = _finish(job, state, worker, row, joined, end)[1]
                        repairs -= 1
                    if found > best:
                        most = row + LOOK_ON if best_row < 0 else most
                        best, best_row, best_joined, best_loose = found, row, joined, end
                is_open = total > job.shortest[u64(end)] and not marks[u64(end)] & VISITED
                if is_open and row < most and offered < MOST_OFFERS:
                    lag = (dropped - total + times(HOMING, back)) * (RESOLUTION / job.unit)
                    _offer(job, worker, offered, waiting, lag, total, row, cut)
                    offered, waiting = offered + 1, waiting + 1
        loose = -1
        while waiting and loose < 0 and row < most:
            waiting -= 1
            offer = _pop(job.heap[worker], waiting) & MOST_OFFERS - 1
            offers = job.offers[worker]
            parent, cut = (
                at(offers, 3 * offer),
                (at(offers, 3 * offer + 1), at(offers, 3 * offer + 2)),
            )
            end = at(state, cut[1])
            is_new = not marks[u64(end)] & VISITED
            if is_new and _can_cut(job, worker, origin, way, parent, row + 1, cut):
                row, loose, gain = row + 1, end, job.gains[worker, u64(offer)]
                tree[u64(COLUMNS * row + JOINED)] = at(state, cut[0])
                tree[u64(COLUMNS * row + LOOSE)] = loose
                marks[u64(loose)] |= VISITED
    for visit in range(1, row + 1):
        marks[u64(field(tree, visit, LOOSE))] &= QUEUED
    if best_row < 0:
        return 0, 0.0
    return _finish(job, state, worker, best_row, best_joined, best_loose)


@rule
def _can_cut(
    job: ChainSearch, worker: int, origin: int, way: int, parent: int, row: int, cut: Cut
) -> bool:
    joined, loose = (cut[0] - origin) * way, (cut[1] - origin) * way
    joined += job.graph.nodes if joined < 0 else 0
    loose += job.graph.nodes if loose < 0 else 0
    return exchange(job.tree[worker], job.chain[worker], parent, row, joined, loose)


@rule
def _offer(
    job: ChainSearch,
    worker: int,
    number: int,
    waiting: int,
    lag: float,
    gain: float,
    row: int,
    cut: Cut,
) -> None:
    offers = job.offers[worker]
    offers[u64(3 * number + 1)], offers[u64(3 * number + 2)] = cut[0], cut[1]
    offers[u64(3 * number)], job.gains[worker, u64(number)] = row, gain
    rank = i64(min(max(lag, -(2.0**48)), 2.0**48))
    _push(job.heap[worker], waiting, rank * MOST_OFFERS + number)


@routine
def _finish(
    job: ChainSearch, state: Array, worker: int, row: int, joined: int, loose: int
) -> tuple[int, float]:
    """Make the child of the chain to `row`, one more exchange, and the edge back to the anchor."""
    tree, walk = job.tree[worker], job.child[worker]
    stop = 2 * field(tree, row, DEPTH) + 4
    walk[u64(stop - 2)], walk[u64(stop - 1)], walk[u64(stop)] = joined, loose, at(tree, JOINED)
    for k in range(stop - 4, -1, -2):
        walk[u64(k)], walk[u64(k + 1)] = field(tree, row, JOINED), field(tree, row, LOOSE)
        row = field(tree, row, PARENT)
    return child_of_cycle(job.graph, state, walk, 0, stop, 0.0)


@rule
def _push(heap: Array, size: int, key: int) -> None:
    while size > 0 and at(heap, size - 1 >> 1) > key:
        heap[u64(size)] = at(heap, size - 1 >> 1)
        size = size - 1 >> 1
    heap[u64(size)] = key


@rule
def _pop(heap: Array, size: int) -> int:
    """Take the least key, which leaves `size` of them."""
    least, hole = at(heap, 0), 0
    while 2 * hole + 1 < size:  # the gap sinks to a leaf, which takes no guess at a branch
        lower = 2 * hole + 1 + i64(at(heap, 2 * hole + 2) < at(heap, 2 * hole + 1))
        heap[u64(hole)], hole = at(heap, lower), lower
    _push(heap, hole, at(heap, size))
    return least
