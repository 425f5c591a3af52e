"""Join a child's subtours into one tour, the smallest first, each by its best 2-exchange."""

import math

from torchopt.kernels.jit import device_function, routine
from torchopt.kernels.lanes import Array, f64, first_lane, from_lane, lane, lanes, sync, u64
from torchopt.problems.tsp.eax.child import (
    CUTS,
    JOINS,
    MOST_CUTS,
    SUBTOURS,
    Child,
    beside,
    cut_between,
    find_subtours,
    insert_cut,
    piece_at,
    piece_length,
    set_join,
    sort_cuts,
)
from torchopt.problems.tsp.eax.reductions import least_of_lanes
from torchopt.problems.tsp.geometry.distances import distance
from torchopt.problems.tsp.geometry.neighbours import CANDIDATES, TourGraph
from torchopt.problems.tsp.geometry.positions import after, at

ROUNDING = 1e-14  # of the edges that a child cuts: the most by which its gain can be wrong
SHORT_SCAN = 400  # nodes of a piece: the rest seldom has a better exchange, and costs O(n)

# What exchanges are ranked by, the order in which one lane alone would meet this one, its cost,
# and the positions of an edge inside the subtour and of one outside it.
Exchange = tuple[float, int, float, int, int, int, int]


@routine
def repair(
    graph: TourGraph,
    state: Array,
    child: Child,
    count: int,
    gain: float,
    rounding: float,
    scan: int,
) -> tuple[int, float]:
    """Join the subtours of a child whose `count` edits shorten the tour by `gain`.

    Exchanges are looked for at the first `scan` nodes of each piece of a subtour.

    Return its number of cuts and its gain. That is negative if the child would be longer than the
    tour, and 0 if it is within `rounding`: tours would otherwise trade false gains for ever.
    """
    sort_cuts(child, count)
    while gain >= -rounding:
        subtours, smallest = find_subtours(child, count, state, graph.nodes)
        if subtours == 1:
            return count, gain if gain > rounding else 0.0
        if count + 2 > MOST_CUTS:
            break
        limit = gain + rounding
        rank, order, cost, i, h, j, k = _best_exchange(
            graph, state, child, count, smallest, limit, scan
        )
        least = least_of_lanes(rank)
        if not least < limit:
            break
        order = order if rank == least else 2**62
        finder = first_lane(order == least_of_lanes(order))
        sync()
        if lane() == finder:
            count = _replace_edge(child, count, state, graph.nodes, i, h, i, j)
            count = _replace_edge(child, count, state, graph.nodes, j, k, h, k)
        sync()
        count, gain = from_lane(count, finder), gain - from_lane(cost, finder)
    return count, -math.inf


@routine
def _best_exchange(
    graph: TourGraph, state: Array, child: Child, count: int, subtour: int, limit: float, scan: int
) -> Exchange:
    """Return the best exchange in this lane's share of the subtour's nodes and candidates.

    An exchange is ranked by its cost, or by what its first new edge adds if that is more. So the
    search of a node's candidates can stop early, and still find the same on any number of lanes.
    """
    distances, n = graph.distances, graph.nodes
    best = (limit, 0, 0.0, 0, 0, 0, 0)
    for piece in range(count):
        if at(child, SUBTOURS + piece) != subtour:
            continue
        head, length = after(at(child, CUTS + piece), n), piece_length(child, count, piece, n)
        sharing = min(CANDIDATES, lanes()) if length <= CANDIDATES else 1  # lanes at each node
        ahead = 0.0
        for offset in range(lane() // sharing, min(length, scan), lanes() // sharing):
            i = head + offset if head + offset < n else head + offset - n
            left, right = beside(child, count, piece, i, 0, n), beside(child, count, piece, i, 1, n)
            u = at(state, i)
            behind = (
                ahead if lanes() == 1 and offset else f64(distance(distances, at(state, left), u))
            )
            ahead = f64(distance(distances, u, at(state, right)))
            for slot in range(lane() % sharing, CANDIDATES, sharing):
                added = graph.lengths[u64(u * CANDIDATES + slot)]
                bound = added - max(behind, ahead)
                if not bound < best[0]:
                    break
                c = at(graph.candidates, u * CANDIDATES + slot)
                j = at(state, n + c)
                if (j - head if j >= head else j - head + n) < length:
                    continue
                other = piece_at(child, count, j)
                if at(child, SUBTOURS + other) == subtour:
                    continue
                order = (piece * scan + offset) * CANDIDATES + slot
                for side in range(2):
                    k = beside(child, count, other, j, side, n)
                    d = at(state, k)
                    opened = f64(added) - distance(distances, c, d)
                    cost = opened - behind + distance(distances, at(state, left), d)
                    if cost < best[0] and bound < best[0]:
                        best = (max(cost, bound), order, cost, i, left, j, k)
                    cost = opened - ahead + distance(distances, at(state, right), d)
                    if cost < best[0] and bound < best[0]:
                        best = (max(cost, bound), order, cost, i, right, j, k)
    return best


@device_function
def _replace_edge(
    child: Child, count: int, state: Array, n: int, i: int, j: int, k: int, m: int
) -> int:
    """Trade the edge between positions `i` and `j` for one between `k` and `m`."""
    a, b, edge = at(state, i), at(state, j), count
    for known in range(count):
        u, v = at(child, JOINS + 2 * known), at(child, JOINS + 2 * known + 1)
        if min(u, v) == min(a, b) and max(u, v) == max(a, b):
            edge = known
    set_join(child, edge, at(state, k), at(state, m))
    if edge < count:
        return count
    insert_cut(child, count, cut_between(i, j, n))
    return count + 1
