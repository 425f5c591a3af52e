"""Join a child's subtours into one tour, the smallest first, each by its best 2-exchange."""

import math

from torchopt.kernels.lanes import Array, u64
from torchopt.kernels.rules import routine, rule
from torchopt.problems.tsp.eax.child import (
    CUTS,
    JOINS,
    MOST_CUTS,
    SIZES,
    SUBTOURS,
    Child,
    add_cut,
    after,
    at,
    beside,
    find_subtours,
    piece_at,
    piece_length,
    set_join,
)
from torchopt.problems.tsp.geometry.distances import distance
from torchopt.problems.tsp.geometry.neighbours import CANDIDATES, TourGraph

LONGEST_SCAN = 400  # nodes of a piece: the rest seldom has a better exchange, and costs O(n)


@routine
def child_of_cycle(
    graph: TourGraph, state: Array, child: Child, start: int, stop: int, slack: float
) -> tuple[int, float]:
    """Exchange the edges of a closed walk, held in `child` from `start` to `stop`, and repair.

    The edge from an even index is the tour's. The child may be `slack` longer before its repair.
    Return its cuts and its gain.
    """
    gain, scale, n = 0.0, 0.0, graph.nodes
    for k in range(start, stop):
        length = distance(graph.distances, at(child, k), at(child, k + 1))
        gain += -length if k & 1 else length
        scale += abs(length)
    if start == stop or not gain > -slack:
        return 0, -math.inf
    count = 0
    for k in range(start, stop, 2):
        cut, join = k + (k & 1), k + 1 - (k & 1)
        add_cut(child, count, at(state, n + at(child, cut)), at(state, n + at(child, cut + 1)), n)
        set_join(child, count, at(child, join), at(child, join + 1))
        count += 1
    rounding = 1e-14 * scale  # less is no gain, or tours would trade it for ever
    count, gain = _repair(graph, state, child, count, gain, slack)
    return count, 0.0 if abs(gain) <= rounding else gain


@rule
def _repair(
    graph: TourGraph, state: Array, child: Child, count: int, gain: float, slack: float
) -> tuple[int, float]:
    """Return the new number of cuts, and the length gained: negative if the child fails."""
    while gain > -slack:
        subtours = find_subtours(child, count, state, graph.nodes)
        if subtours == 1:
            return count, gain
        if count + 2 > MOST_CUTS:
            break
        smallest = 0
        for subtour in range(1, subtours):
            if at(child, SIZES + subtour) < at(child, SIZES + smallest):
                smallest = subtour
        limit = gain + (slack if subtours > 2 else 1e-9 * slack)
        cost, i, h, j, k = _cheapest_exchange(graph, state, child, count, smallest, limit)
        if not cost < limit:
            break
        count = _replace_edge(child, count, state, graph.nodes, i, h, i, j)
        count = _replace_edge(child, count, state, graph.nodes, j, k, h, k)
        gain -= cost
    return count, -math.inf


@routine
def _cheapest_exchange(
    graph: TourGraph, state: Array, child: Child, count: int, subtour: int, limit: float
) -> tuple[float, int, int, int, int]:
    """Its cost, then the positions of an edge inside `subtour` and of one outside it."""
    distances, n = graph.distances, graph.nodes
    best = (limit, 0, 0, 0, 0)
    for piece in range(count):
        if at(child, SUBTOURS + piece) != subtour:
            continue
        head, length = after(at(child, CUTS + piece), n), piece_length(child, count, piece, n)
        i, left = head, beside(child, count, piece, head, 0, n)
        behind = distance(distances, at(state, left), at(state, i))
        for offset in range(min(length, LONGEST_SCAN)):
            right = after(i, n) if offset + 1 < length else beside(child, count, piece, i, 1, n)
            u = at(state, i)
            ahead = distance(distances, u, at(state, right))
            for slot in range(u * CANDIDATES, (u + 1) * CANDIDATES):
                added = graph.lengths[u64(slot)]
                if added - max(behind, ahead) >= best[0]:
                    break
                c = at(graph.candidates, slot)
                j = at(state, n + c)
                if (j - head if j >= head else j - head + n) < length:
                    continue
                other = piece_at(child, count, j)
                if at(child, SUBTOURS + other) == subtour:
                    continue
                for side in range(2):
                    k = beside(child, count, other, j, side, n)
                    d = at(state, k)
                    opened = added - distance(distances, c, d)
                    cost = float(opened - behind + distance(distances, at(state, left), d))
                    if cost < best[0]:
                        best = (cost, i, left, j, k)
                    cost = float(opened - ahead + distance(distances, at(state, right), d))
                    if cost < best[0]:
                        best = (cost, i, right, j, k)
            left, i, behind = i, right, ahead
    return best


@rule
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
    add_cut(child, count, i, j, n)
    return count + 1
