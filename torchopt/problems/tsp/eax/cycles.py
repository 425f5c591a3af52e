"""Cycles that alternate between the edges of two tours.

A tour's `links` hold each node's two neighbours, the lower first: those of v at 2v and 2v + 1.
"""

from torchopt.kernels.draws import below, draw
from torchopt.kernels.lanes import Array, i64, u64
from torchopt.kernels.rules import rule
from torchopt.problems.tsp.eax.child import MOST_CUTS, after, at, before

LONGEST_WALK = MOST_CUTS  # nodes, so a cycle takes half of the cuts at most


@rule
def write_links(links: Array, state: Array, n: int, position: int) -> None:
    node = at(state, position)
    left, right = at(state, before(position, n)), at(state, after(position, n))
    links[u64(2 * node)], links[u64(2 * node + 1)] = min(left, right), max(left, right)


@rule
def differing_node(mine: Array, theirs: Array, low: int, high: int, key: int) -> int:
    """The first node where the tours differ, from a random place in `range(low, high)`, or -1."""
    node = low + below(draw(key, 0), high - low)
    for _ in range(high - low):
        if (at(mine, 2 * node) != at(theirs, 2 * node)) | (
            at(mine, 2 * node + 1) != at(theirs, 2 * node + 1)
        ):
            return node
        node = node + 1 if node + 1 < high else low
    return -1


@rule
def trace_cycle(mine: Array, theirs: Array, node: int, key: int, walk: Array) -> tuple[int, int]:
    """Walk at random until a cycle closes, and return where it starts and ends in `walk`.

    The edge from `walk[k]` is mine if k is even. Too long a walk returns an empty cycle.
    """
    coins, visited = draw(key, 1), u64(0)
    for step in range(LONGEST_WALK):
        walk[u64(step)] = node
        came_from = -1  # on an earlier visit: that edge is of the kind needed now, and is used up
        bit = u64(1) << u64(node & 63)
        for earlier in range(step if visited & bit else 0):
            if at(walk, earlier) == node:
                if (step - earlier) & 1 == 0:
                    return earlier, step
                came_from = at(walk, earlier - 1) if earlier else -1
        visited |= bit
        a, b = at(mine, 2 * node), at(mine, 2 * node + 1)
        c, d = at(theirs, 2 * node), at(theirs, 2 * node + 1)
        if step & 1:
            a, b, c, d = c, d, a, b
        a_is_free = (a != c) & (a != d) & (a != came_from)
        b_is_free = (b != c) & (b != d) & (b != came_from)
        heads = i64(coins >> u64(step & 63)) & 1 == 1
        node = a if a_is_free & (heads | (not b_is_free)) else b
    return 0, 0
