"""Swap the locations of two facilities.

A state is a table of rows `width` long. Row i holds facility i's *fields*: what it would cost at
each location, with the others where they are. The last row holds each facility's location.
A proposal reads four fields; the few that are accepted add an outer product to the table.
"""

from typing import NamedTuple

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, counter, i32, lane, lanes, u32, u64

Move = tuple[int, int, int, int]
Rows = tuple[int, int]  # where the old and the new row of a table start


class Swaps(NamedTuple):
    """Holds the tables from which the cost of a swap is read, and its fields are updated.

    The tables are flat, so that a GPU finds an entry with 32-bit sums and keeps no strides.
    """

    size: int
    width: int
    terms: int
    flows: Array  # [terms, size, width], with zero diagonals
    distances: Array
    mutual_flows: Array  # [size, width]: both ways added up
    mutual_distances: Array
    own_flows: Array  # the diagonals, whose outer product is the fixed part of the fields
    own_distances: Array
    pairs: Array  # [sites, 2]: the facilities of each move

    MOST_REGISTERS = 96  # type: ignore[misc]

    def propose(self, state: Array, site: int, variant: int) -> tuple[float, Move]:
        """Return a swap's cost, an integer if the tables are. The null move swaps r with itself."""
        r, s = i32(self.pairs[u32(2 * site)]), i32(self.pairs[u32(2 * site + 1)])
        n, width = i32(self.size), i32(self.width)
        u, v = i32(state[u32(n * width + r)]), i32(state[u32(n * width + s)])
        delta = state[u32(r * width + v)] - state[u32(r * width + u)]
        delta += state[u32(s * width + u)] - state[u32(s * width + v)]
        # The fields take the pair's own cost away twice, and do not add its new one.
        delta += self.mutual_flows[u32(r * width + s)] * self.mutual_distances[u32(u * width + v)]
        return delta, (r, s, u, v)

    def apply(self, state: Array, move: Move) -> None:
        r, s, u, v = move
        n, width = self.size, self.width
        for term in range(self.terms):
            flows = counter((term * n + s) * width), counter((term * n + r) * width)
            distances = counter((term * n + u) * width), counter((term * n + v) * width)
            if lanes() == 1:
                _add_by_rows(self, state, flows, distances)
            else:
                _add_by_columns(self, state, flows, distances)
        if lane() == 0:
            state[u32(n * width + r)], state[u32(n * width + s)] = v, u


@device_function
def _add_by_rows(moves: Swaps, state: Array, flows: Rows, distances: Rows) -> None:
    """Add the outer product a row at a time, as a CPU's vectors take it."""
    for row in range(moves.size):
        flow = moves.flows[u64(flows[1] + row)] - moves.flows[u64(flows[0] + row)]
        if flow != 0:
            for k in range(moves.width):
                old = moves.distances[u64(distances[0] + k)]
                new = moves.distances[u64(distances[1] + k)]
                state[u64(row * moves.width + k)] += flow * (new - old)


@device_function
def _add_by_columns(moves: Swaps, state: Array, flows: Rows, distances: Rows) -> None:
    """Add the outer product with a column for each lane, counting in 32 bits to save registers."""
    column, width = i32(lane()), i32(moves.width)
    while column < width:
        distance, row = _change(moves.distances, distances, column), i32(0)
        while row < i32(moves.size):
            state[u32(row * width + column)] += _change(moves.flows, flows, row) * distance
            row = i32(row + 1)
        column = i32(column + lanes())


@device_function
def _change(table: Array, rows: Rows, column: int) -> float:
    return table[u32(rows[1] + column)] - table[u32(rows[0] + column)]
