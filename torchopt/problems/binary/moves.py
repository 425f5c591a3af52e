"""Flip one bit. Its *field* is what setting it would add to the energy, given the others.

`state[site]` is twice the field, in the site's unit, plus the bit. So a proposal reads one
number, and a chain of 2,000 variables fits in 4 kB of a GPU's shared memory.
"""

import math
from typing import NamedTuple

from torchopt.kernels.lanes import Array, i64, lane, lanes, u32, u64

GROUP = 4  # sparse rows come in whole groups, which a CPU takes in one turn of its loop
KEEP_TIE = 1  # the variant, if there is one, that refuses a flip which costs nothing


class Flips(NamedTuple):
    starts: Array  # of each site's row in `weights`
    columns: Array  # of sparse rows
    weights: Array  # what setting the row's bit adds to the state of the column
    units: Array
    run_ends: Array  # see `RoundsInRuns`
    is_sparse: int

    def propose(self, state: Array, site: int, variant: int) -> tuple[float, tuple[int, int]]:
        packed = i64(state[u64(site)])
        field = float(packed >> 1) * self.units[u64(site)]
        delta = -field if packed & 1 else field
        kept = (variant == KEEP_TIE) & (packed >> 1 == 0)
        return math.inf if kept else delta, (site, 1 - 2 * (packed & 1))

    def apply(self, state: Array, move: tuple[int, int]) -> None:
        site, sign = move
        start, stop = self.starts[u64(site)], self.starts[u64(site + 1)]
        if self.is_sparse:
            group = GROUP if lanes() == 1 else 1
            first = start + lane()
            while first < stop:
                for j in range(group):
                    k = u64(first + j)
                    state[u32(self.columns[k])] += sign * self.weights[k]
                first += group * lanes()
        else:
            for k in range(lane(), stop - start, lanes()):
                state[u64(k)] += sign * self.weights[u64(start + k)]
        if lane() == site & (lanes() - 1):  # in a dense row, the lane that has just rewritten it
            state[u64(site)] += sign
