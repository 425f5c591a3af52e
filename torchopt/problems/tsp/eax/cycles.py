"""Cycles that alternate between the edges of two tours, found by a random walk.

A tour's `links` hold each node's two neighbours, the lower first: those of v at 2v and 2v + 1.
The walk takes in turn an edge that only my tour has and one that only theirs has, each edge once.
When it closes a cycle, that is cut off its path, and it goes on from there.

A cycle is written as *edits*. An edit is three nodes a, b, c: it cuts my edge a-b, and joins b-c.
"""

from typing import NamedTuple

from torch import Tensor

from torchopt.kernels.draws import below, draw
from torchopt.kernels.jit import device_function, routine
from torchopt.kernels.lanes import Array, first_lane, i64, lane, lanes, sync, u64
from torchopt.problems.tsp.eax.child import MOST_CUTS
from torchopt.problems.tsp.geometry.positions import after, at, before

CYCLES = 24  # of a pair of parents. Their walks are children too, so there are at most 36
MOST_CHILDREN = CYCLES + CYCLES // 2
LONGEST_PATH = MOST_CUTS  # nodes, so a cycle takes half of the cuts at most
MOST_STEPS = 8192  # in a mating
MOST_EDITS = MOST_STEPS // 2

USED_BITS = 4  # of a node's mark: one for each of its edges. The rest is its place on the path


class Walks(NamedTuple):
    """Holds the scratch space of the walks that find cycles, with a row for each worker."""

    marks: Array  # [n], all 0 between matings
    visited: Array  # [MOST_STEPS]: the nodes whose marks must be cleared
    path: Array  # [LONGEST_PATH]
    edits: Array  # [3 * MOST_EDITS]
    spans: Array  # [2 * MOST_CHILDREN]: each child's first edit, and the one past its last

    SCRATCH = ("marks", "visited", "path", "edits", "spans")  # type: ignore[misc]


def walk_scratch(links: Tensor, workers: int) -> Walks:
    """Allocate the scratch space for tours with these `links`."""
    return Walks(  # type: ignore[call-arg]
        marks=links.new_zeros(workers, links.shape[1] // 2),
        visited=links.new_empty(workers, MOST_STEPS),
        path=links.new_empty(workers, LONGEST_PATH),
        edits=links.new_empty(workers, 3 * MOST_EDITS),
        spans=links.new_empty(workers, 2 * MOST_CHILDREN),
    )


@device_function
def write_links(links: Array, state: Array, n: int, position: int) -> None:
    node = at(state, position)
    left, right = at(state, before(position, n)), at(state, after(position, n))
    links[u64(2 * node)], links[u64(2 * node + 1)] = min(left, right), max(left, right)


@routine
def trace_cycles(
    walks: Walks, worker: int, mine: Array, theirs: Array, key: int
) -> tuple[int, int]:
    """Find cycles by walks from nodes all over the map. Return the counts of children and edits.

    Each cycle is a child, and so are all the cycles of one walk together: those touch each
    other, and one often joins the subtours that another makes.
    """
    marks, visited, spans = walks.marks[worker], walks.visited[worker], walks.spans[worker]
    n = len(marks)
    origin, offset, coins = below(draw(key, 0), n), 0, draw(key, 1)
    children, cycles, edits, steps = 0, 0, 0, 0
    while cycles < CYCLES and steps < MOST_STEPS:
        offset = _first_difference(mine, theirs, marks, origin, max(offset, n * cycles // CYCLES))
        if offset >= n:
            break
        node, previous, depth = (origin + offset) % n, -1, 0
        first_cycle, first_edit = cycles, edits
        while node >= 0 and depth < LONGEST_PATH and steps < MOST_STEPS:
            visited[u64(steps)], steps = node, steps + 1
            coin = i64((coins * u64(steps * steps)) >> u64(63))
            following, place = _step(walks, worker, mine, theirs, previous, node, depth, coin)
            if place < depth:
                last_edit = _write_edits(walks, worker, place, depth, edits)
                spans[u64(2 * children)], spans[u64(2 * children + 1)] = edits, last_edit
                children, cycles, edits = children + 1, cycles + 1, last_edit
                following = following if place > 0 and cycles < CYCLES else -1
            previous, node, depth = node, following, place + 1
        if cycles - first_cycle > 1 and edits - first_edit <= MOST_CUTS // 2:
            spans[u64(2 * children)], spans[u64(2 * children + 1)] = first_edit, edits
            children += 1
        sync()
    sync()
    for step in range(lane(), steps, lanes()):
        marks[u64(visited[u64(step)])] = 0
    sync()
    return children, edits


@device_function
def _first_difference(mine: Array, theirs: Array, marks: Array, origin: int, offset: int) -> int:
    """Return the offset from `origin` of the next unvisited node at which the tours differ."""
    n = len(marks)
    while offset < n:
        node = origin + min(offset + lane(), n - 1)
        node = node if node < n else node - n
        differs = (at(mine, 2 * node) != at(theirs, 2 * node)) | (
            at(mine, 2 * node + 1) != at(theirs, 2 * node + 1)
        )
        finder = first_lane(differs and marks[u64(node)] == 0)
        if finder >= 0:
            return offset + finder
        offset += lanes()
    return n


@device_function
def _step(
    walks: Walks,
    worker: int,
    mine: Array,
    theirs: Array,
    previous: int,
    node: int,
    depth: int,
    coin: int,
) -> tuple[int, int]:
    """Arrive at `node` after `depth` edges of the path, and choose the edge that leaves it.

    Return the next node, or -1 at a dead end, and this node's place on the path. That is less than
    `depth` if a cycle has closed. The edge that leaves an even place is mine.
    """
    marks, path = walks.marks[worker], walks.path[worker]
    mark, odd = at(marks, node), depth & 1
    a, b = at(mine, 2 * node), at(mine, 2 * node + 1)
    c, d = at(theirs, 2 * node), at(theirs, 2 * node + 1)
    if odd:
        a, b, c, d = c, d, a, b
    used = mark >> 2 * odd
    a_is_free = (a != c) & (a != d) & (used & 1 == 0)
    b_is_free = (b != c) & (b != d) & (used & 2 == 0)
    takes_a = a_is_free & ((coin == 1) | (not b_is_free))
    leaving = 1 if takes_a else 2 if b_is_free else 0
    arriving = i64(c == previous) + 2 * i64(d == previous)
    used = mark & (1 << USED_BITS) - 1 | leaving << 2 * odd | arriving << 2 - 2 * odd

    place = mark >> USED_BITS
    if mark == 0 or place >= depth or at(path, place) != node:
        place = depth
    sync()
    marks[u64(node)], path[u64(depth)] = used | place << USED_BITS, node
    following = a if takes_a else b if b_is_free else -1
    return following, depth if (depth - place) & 1 else place


@device_function
def _write_edits(walks: Walks, worker: int, first: int, last: int, written: int) -> int:
    """Append the cycle between two places of the path, and return the new number of edits."""
    path, edits, count = walks.path[worker], walks.edits[worker], (last - first) >> 1
    for edit in range(lane(), count, lanes()):
        k, to = first + 2 * edit, 3 * (written + edit)
        a, b, c = at(path, k), at(path, k + 1), at(path, k + 2)
        if first & 1:
            a, c = c, a
        edits[u64(to)], edits[u64(to + 1)], edits[u64(to + 2)] = a, b, c
    return written + count


@device_function
def edit_at(edits: Array, edit: int) -> tuple[int, int, int]:
    return at(edits, 3 * edit), at(edits, 3 * edit + 1), at(edits, 3 * edit + 2)
