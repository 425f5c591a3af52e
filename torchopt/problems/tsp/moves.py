"""The default moves: join a node to a near one by 2-opt or Or-opt. They are not symmetric.

`state[:n]` is the tour and `state[n:]` each node's position. Reading the tour one way or the
other from the node `a`, with `p` just behind it and `c` one of its candidates:

    2-opt     p a ... d c          becomes   p d ... a c
    Or-opt    p a..z q ... c d     becomes   p q ... c a..z d     (or the mirror image, d z..a c)
"""

import math
from typing import Any, NamedTuple

from torchopt.annealing.engines.fused.lanes import Array, i32, lane, lanes, sync, u32
from torchopt.problems.tsp.neighbours import CANDIDATES
from torchopt.problems.tsp.roads import distance
from torchopt.runtime.kernels import rule

# A kind of move is the number of nodes in a..z, or one of these.
TWO_OPT = 0
ANY_RUN = -1  # z is a candidate of d: a general exchange of three edges
VARIANTS = 4 * CANDIDATES * CANDIDATES

Move = tuple[int, int, int, int, int, int, int]


class NeighbourMoves(NamedTuple):
    roads: Any
    candidates: Array  # [n * CANDIDATES], flat
    lengths: Array  # of the edges to them
    kinds: Array  # a site is a kind and a node, so a sweep tries one kind at a time
    nodes: int

    def propose(self, state: Array, site: int, variant: int) -> tuple[float, Move]:
        roads, n = self.roads, i32(self.nodes)
        a, kind = i32(site), i32(0)
        while a >= n:
            a, kind = i32(a - n), i32(kind + 1)
        run = i32(self.kinds[u32(kind)])
        way = i32(2 * (variant & 1) - 1)
        slot = u32(a * CANDIDATES + (variant >> 2 & CANDIDATES - 1))
        c = i32(self.candidates[slot])
        i, j = i32(state[u32(n + a)]), i32(state[u32(n + c)])
        p = _node_at(state, i - way, n)
        side = i32(-1 if run == TWO_OPT else (variant & 2) - 1)
        d = _node_at(state, j + side * way, n)
        delta = self.lengths[slot] - distance(roads, p, a) - distance(roads, c, d)
        if run == TWO_OPT:
            delta += distance(roads, p, d)
            return delta if (c != p) & (d != a) & (n > 3) else math.inf, (i32(1), p, a, a, a, d, c)

        if run == ANY_RUN:
            z = i32(self.candidates[u32(d * CANDIDATES + (variant >> 2) // CANDIDATES)])
            run = i32(_wrap((state[u32(n + z)] - i) * way, n) + 1)
        run = min(run, n)
        z, q = _node_at(state, i + way * (run - 1), n), _node_at(state, i + way * run, n)
        delta += distance(roads, p, q) - distance(roads, z, q) + distance(roads, z, d)
        to_c = _wrap((j - i) * way, n)
        outside = (min(to_c, to_c + side) >= run) & (to_c + side < n)
        move = (i32(2), p, a, z, q, d, c) if side < 0 else (i32(3), p, a, z, q, c, d)
        return delta if outside else math.inf, move

    def apply(self, state: Array, move: Move) -> None:
        exchanges, p, a, z, q, left, _ = move
        for k in range(exchanges):
            behind = p if k < 2 else left
            first = a if k == 0 else left if k == 1 else z
            last = left if k == 0 else q if k == 1 else a
            _reverse(state, i32(self.nodes), behind, first, last)


@rule
def _reverse(state: Array, n: int, behind: int, first: int, last: int) -> None:
    """Turn the path from `first` to `last` round, or the rest of the tour if that is shorter."""
    start, stop = i32(state[u32(n + first)]), i32(state[u32(n + last)])
    if _node_at(state, start - 1, n) != behind:
        start, stop = stop, start
    length = i32(_wrap(stop - start, n) + 1)
    if 2 * length > n:
        start, stop, length = i32(stop + 1), i32(start - 1), i32(n - length)
    sync()
    k = i32(lane())
    while k < length >> 1:
        i, j = _wrap(start + k, n), _wrap(stop - k, n)
        u, v = state[u32(i)], state[u32(j)]
        state[u32(i)], state[u32(j)] = v, u
        state[u32(n + v)], state[u32(n + u)] = i, j
        k = i32(k + lanes())
    sync()


@rule
def _wrap(position: int, n: int) -> int:
    k = i32(position)
    return i32(k + (n if k < 0 else 0) - (n if k >= n else 0))


@rule
def _node_at(state: Array, position: int, n: int) -> int:
    return i32(state[u32(_wrap(position, n))])
