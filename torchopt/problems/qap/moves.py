"""Swap the locations of two facilities.

A state is a table of rows `width` long. Row i holds facility i's *fields*: what it would cost at
each location, with the others where they are. The last row holds each facility's location.
A proposal reads four fields; the few that are accepted add an outer product to the table.
"""

import math
from typing import NamedTuple

from torchopt.kernels.lanes import Array, i64, lane, lanes, u64

Move = tuple[int, int, int, int]


class Swaps(NamedTuple):
    """Facility r at location u adds Σₜ flows[t, r, i] distances[t, u, l] to the field [i, l]."""

    flows: Array  # [terms, n, width], with zero diagonals
    distances: Array
    mutual_flows: Array  # [n, n]: both ways added up
    mutual_distances: Array
    own_flows: Array  # the diagonals, whose outer product is the fixed part of the fields
    own_distances: Array
    pairs: Array  # [sites, 2]: the facilities of each move

    def propose(self, state: Array, site: int, variant: int) -> tuple[float, Move]:
        r, s = i64(self.pairs[u64(site), 0]), i64(self.pairs[u64(site), 1])
        n, width = self.flows.shape[1], self.flows.shape[2]
        u, v = i64(state[u64(n * width + r)]), i64(state[u64(n * width + s)])
        delta = float(state[u64(r * width + v)] - state[u64(r * width + u)])
        delta += float(state[u64(s * width + u)] - state[u64(s * width + v)])
        # The fields take the pair's own cost away twice, and do not add its new one.
        delta += float(self.mutual_flows[u64(r), u64(s)] * self.mutual_distances[u64(u), u64(v)])
        return delta if r != s else math.inf, (r, s, u, v)

    def apply(self, state: Array, move: Move) -> None:
        r, s, u, v = move
        flows, distances = self.flows, self.distances
        terms, n, width = flows.shape
        for t in range(terms):
            for i in range(n):
                flow = flows[t, u64(r), i] - flows[t, u64(s), i]
                if flow != 0:
                    for k in range(lane(), width, lanes()):
                        change = distances[t, u64(v), u64(k)] - distances[t, u64(u), u64(k)]
                        state[u64(i * width + k)] += flow * change
        if lane() == 0:
            state[u64(n * width + r)], state[u64(n * width + s)] = v, u
