"""Swap the locations of two facilities.

A state is a table of rows `width` long. Row i holds facility i's *fields*: what it would cost at
each location, with the others where they are. The last row holds each facility's location.
A proposal reads four fields; the few that are accepted add an outer product to the table.
"""

from typing import NamedTuple

from torchopt.kernels.lanes import Array, i32, lane, lanes, u32, u64
from torchopt.kernels.rules import rule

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

    MOST_REGISTERS = 96  # type: ignore[misc]

    def propose(self, state: Array, site: int, variant: int) -> tuple[float, Move]:
        """Integer tables give an integer. A facility with itself is the null move, and costs 0."""
        r, s = i32(self.pairs[u32(site), 0]), i32(self.pairs[u32(site), 1])
        n, width = i32(self.flows.shape[1]), i32(self.flows.shape[2])
        u, v = i32(state[u32(n * width + r)]), i32(state[u32(n * width + s)])
        delta = state[u32(r * width + v)] - state[u32(r * width + u)]
        delta += state[u32(s * width + u)] - state[u32(s * width + v)]
        # The fields take the pair's own cost away twice, and do not add its new one.
        delta += self.mutual_flows[u32(r), u32(s)] * self.mutual_distances[u32(u), u32(v)]
        return delta, (r, s, u, v)

    def apply(self, state: Array, move: Move) -> None:
        r, s, u, v = move
        terms, n, width = self.flows.shape
        for t in range(terms):
            if lanes() == 1:  # a CPU's vectors take a row at a time
                for i in range(n):
                    flow = _change(self.flows, t, s, r, i)
                    if flow != 0:
                        for k in range(width):
                            state[u64(i * width + k)] += flow * _change(self.distances, t, u, v, k)
            else:  # a lane takes a column, and counts in 32 bits to save registers
                column = i32(lane())
                while column < i32(width):
                    distance, row = _change(self.distances, t, u, v, column), i32(0)
                    while row < i32(n):
                        flow = _change(self.flows, t, s, r, row)
                        state[u32(row * width + column)] += flow * distance
                        row = i32(row + 1)
                    column = i32(column + lanes())
        if lane() == 0:
            state[u32(n * width + r)], state[u32(n * width + s)] = v, u


@rule
def _change(table: Array, term: int, old: int, new: int, column: int) -> float:
    return table[u32(term), u32(new), u64(column)] - table[u32(term), u32(old), u64(column)]
