"""The search for one improving move, from one edge of a tour.

A *visit* adds a row to the tree of chains. It looks at each exchange that could come next, to see
whether closing the tour there gains, and *offers* those that could lead further. The most promising
offer is the next visit.
"""

from typing import NamedTuple

from torchopt.kernels.jit import device_function, routine
from torchopt.kernels.lanes import Array, f64, i64, times, u64
from torchopt.problems.tsp.eax.child import set_exchange
from torchopt.problems.tsp.eax.repair import ROUNDING, SHORT_SCAN, repair
from torchopt.problems.tsp.geometry.distances import distance
from torchopt.problems.tsp.geometry.neighbours import CANDIDATES, TourGraph
from torchopt.problems.tsp.geometry.positions import after, at, before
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
from torchopt.problems.tsp.lin_kernighan.heap import pop, push

MOST_VISITS = 4096
MOST_OFFERS = 2**14
RANKS_A_UNIT = 2.0**20  # offers are ranked by whole numbers, at this resolution
RETURN_WEIGHT = 0.1  # an offer is ranked by its gain, less this share of the way back to the anchor
EXTRA_VISITS = 10  # after the first improvement, to look for a better one
MOST_REPAIRS = 100  # in a search, of chains that end with a subtour
VISITED, QUEUED = 1, 2  # the bits of a node's mark

Cut = tuple[int, int]  # the positions of the node that is joined, and of the new loose end
# The anchor, the position of the first loose end, the direction to it, and that edge's length.
Root = tuple[int, int, int, float]
Ending = tuple[float, int, int, int]  # a gain, its chain's row, and the nodes of a last exchange
Counts = tuple[int, int, int, int]  # offers made and waiting, the last row allowed, repairs left


class ChainSearch(NamedTuple):
    """Holds the arguments and scratch space of the Lin-Kernighan kernel."""

    graph: TourGraph
    shortest: Array  # the length of the shortest edge at each node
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
    offers: Array  # [3 * MOST_OFFERS]: each one's parent row and cut
    gains: Array  # [MOST_OFFERS]
    heap: Array  # [MOST_OFFERS]: an offer's rank, and its number in the low bits
    child: Array


@routine
def search(job: ChainSearch, state: Array, worker: int, anchor: int, way: int) -> tuple[int, float]:
    """Look for an improving move that drops an edge at `anchor`. Return its cuts and its gain."""
    n, tree, marks = job.graph.nodes, job.tree[worker], job.marks[worker]
    origin = after(at(state, n + anchor), n) if way > 0 else before(at(state, n + anchor), n)
    loose = at(state, origin)
    gain = f64(distance(job.graph.distances, anchor, loose))
    excess = gain - max(job.shortest[u64(anchor)], job.shortest[u64(loose)])
    last_row = i64(min(max(job.effort * excess / job.unit, 0.0), MOST_VISITS - EXTRA_VISITS))
    tree[DEPTH], tree[SUBTOUR], tree[JOINED], tree[LOOSE] = 0, 0, anchor, loose
    job.chain[worker, 0] = 0

    root = anchor, origin, way, gain
    best, counts = (0.0, -1, 0, 0), (0, 0, last_row, MOST_REPAIRS)
    row, has_row = -1, True
    while has_row:
        row += 1
        best, counts = _visit(job, state, worker, root, row, gain, best, counts)
        has_row, gain, counts = _take_offer(job, state, worker, root, row + 1, counts)
    for visit in range(1, row + 1):
        marks[u64(field(tree, visit, LOOSE))] &= QUEUED
    return _finish(job, state, worker, best[1], best[2], best[3]) if best[1] >= 0 else (0, 0.0)


@device_function
def _visit(
    job: ChainSearch,
    state: Array,
    worker: int,
    root: Root,
    row: int,
    gain: float,
    best: Ending,
    counts: Counts,
) -> tuple[Ending, Counts]:
    """Try each exchange at the loose end of the chain to `row`, which has gained `gain` so far."""
    graph, n, (offered, waiting, last_row, repairs) = job.graph, job.graph.nodes, counts
    loose = field(job.tree[worker], row, LOOSE)
    here = at(state, n + loose)
    for slot in range(loose * CANDIDATES, (loose + 1) * CANDIDATES):
        left, joined = gain - graph.lengths[u64(slot)], at(graph.candidates, slot)
        if not left > best[0]:
            break
        there = at(state, n + joined)
        if abs(there - here) == 1 or abs(there - here) == n - 1:
            continue
        for side in range(2):
            cut = there, after(there, n) if side else before(there, n)
            end = at(state, cut[1])
            total = left + distance(graph.distances, joined, end)
            back = f64(distance(graph.distances, end, root[0]))
            if total - back > best[0] and _can_cut(job, worker, root, row, row + 1, cut):
                subtour = field(job.tree[worker], row + 1, SUBTOUR)
                found = 0.0 if subtour else total - back
                if 0 < subtour < n - 2 and best[1] < 0 and repairs:
                    found, repairs = _finish(job, state, worker, row, joined, end)[1], repairs - 1
                if found > best[0]:
                    last_row = row + EXTRA_VISITS if best[1] < 0 else last_row
                    best = found, row, joined, end
            is_open = total > job.shortest[u64(end)] and not job.marks[worker, u64(end)] & VISITED
            if is_open and row < last_row and offered < MOST_OFFERS:
                lag = root[3] - total + times(RETURN_WEIGHT, back)
                _offer(job, worker, offered, waiting, lag, total, row, cut)
                offered, waiting = offered + 1, waiting + 1
    return best, (offered, waiting, last_row, repairs)


@device_function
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
    """Queue an exchange that could follow `row`, with `lag` as its priority, the lowest first."""
    offers = job.offers[worker]
    offers[u64(3 * number + 1)], offers[u64(3 * number + 2)] = cut[0], cut[1]
    offers[u64(3 * number)], job.gains[worker, u64(number)] = row, gain
    rank = i64(min(max(lag * (RANKS_A_UNIT / job.unit), -(2.0**48)), 2.0**48))
    push(job.heap[worker], waiting, rank * MOST_OFFERS + number)


@device_function
def _take_offer(
    job: ChainSearch, state: Array, worker: int, root: Root, row: int, counts: Counts
) -> tuple[bool, float, Counts]:
    """Add the most promising waiting exchange to the tree. Return whether there was one."""
    offers, tree, marks = job.offers[worker], job.tree[worker], job.marks[worker]
    offered, waiting, last_row, repairs = counts
    while waiting and row <= last_row:
        waiting -= 1
        offer = pop(job.heap[worker], waiting) & MOST_OFFERS - 1
        parent, cut = at(offers, 3 * offer), (at(offers, 3 * offer + 1), at(offers, 3 * offer + 2))
        loose = at(state, cut[1])
        if not marks[u64(loose)] & VISITED and _can_cut(job, worker, root, parent, row, cut):
            tree[u64(COLUMNS * row + JOINED)] = at(state, cut[0])
            tree[u64(COLUMNS * row + LOOSE)] = loose
            marks[u64(loose)] |= VISITED
            return True, job.gains[worker, u64(offer)], (offered, waiting, last_row, repairs)
    return False, 0.0, counts


@device_function
def _can_cut(job: ChainSearch, worker: int, root: Root, parent: int, row: int, cut: Cut) -> bool:
    """Write the exchange at `row`, and return whether it can follow the chain to `parent`."""
    _, origin, way, _ = root
    joined, loose = (cut[0] - origin) * way, (cut[1] - origin) * way
    joined += job.graph.nodes if joined < 0 else 0
    loose += job.graph.nodes if loose < 0 else 0
    return exchange(job.tree[worker], job.chain[worker], parent, row, joined, loose)


@routine
def _finish(
    job: ChainSearch, state: Array, worker: int, row: int, joined: int, loose: int
) -> tuple[int, float]:
    """Close a chain of exchanges into a tour, in `job.child`. Return its cuts and its gain."""
    tree, child, graph = job.tree[worker], job.child[worker], job.graph
    count, following = field(tree, row, DEPTH) + 2, at(tree, JOINED)
    gain, scale = 0.0, 0.0
    for edit in range(count):
        set_exchange(child, edit, state, graph.nodes, joined, loose, following)
        removed = f64(distance(graph.distances, joined, loose))
        gain += removed - distance(graph.distances, loose, following)
        scale += abs(removed)
        following, joined, loose = joined, field(tree, row, JOINED), field(tree, row, LOOSE)
        row = field(tree, row, PARENT) if edit < count - 2 else 0
    return repair(graph, state, child, count, gain, ROUNDING * scale, SHORT_SCAN)
