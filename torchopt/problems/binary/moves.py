"""Flip one bit. Its *field* is what setting it would add to the energy, given the others.

`state[site]` is twice the field, in the site's unit, plus the bit. So a proposal reads one
number, and a chain of 2,000 variables fits in 4 kB of a GPU's shared memory.
"""

from typing import Any, NamedTuple

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import INF32, Array, f32, i32, i64, lane, lanes, u32, u64

GROUP = 4  # sparse rows come in whole groups, which a CPU takes in one turn of its loop
KEEP_TIE = 1  # the variant, if there is one, that refuses a flip which costs nothing

Flip = tuple[int, int]  # the site, and what the flip adds to its bit


class Flips(NamedTuple):
    starts: Array  # of each site's row in `weights`
    columns: Array  # of sparse rows, in ascending order
    weights: Array  # what setting the row's bit adds to the state of the column
    units: Array
    run_ends: Array  # see `RoundsInRuns`
    is_sparse: int

    MOST_REGISTERS = 64  # type: ignore[misc]

    def propose(self, state: Array, site: int, variant: int) -> tuple[float, Flip]:
        packed = i64(state[u64(site)])
        return _proposal(float(packed >> 1) * self.units[u64(site)], packed, site, variant)

    def apply(self, state: Array, move: Flip) -> None:
        flip(self, state, move[0], move[1])

    def set_bit(self, state: Array, site: int) -> None:
        flip(self, state, site, 1)


class Float32Flips(Flips):
    """Works in float32, for fields that it holds exactly. Its `units` are float32 too."""

    def propose(self, state: Array, site: int, variant: int) -> tuple[float, Flip]:
        packed = i32(state[u64(site)])
        return _proposal(f32(i32(packed >> 1)) * self.units[u64(site)], packed, site, variant)


@device_function
def _proposal(field: float, packed: int, site: int, variant: int) -> tuple[float, Flip]:
    delta = -field if packed & 1 else field
    kept = (variant == KEEP_TIE) & (packed >> 1 == 0)
    return INF32 if kept else delta, (site, 1 - 2 * (packed & 1))


@device_function
def flip(flips: Any, state: Array, site: int, sign: int) -> None:
    """Add `sign` to a bit, and update the fields of its neighbours."""
    start, stop = flips.starts[u32(site)], flips.starts[u32(site + 1)]
    if lanes() > 1:  # one loop for both kinds of row, counted in 32 bits, saves registers
        count, k = i32(stop - start), i32(lane())
        while k < count:
            column = u32(flips.columns[u64(start + k)]) if flips.is_sparse else u32(k)
            state[column] += sign * flips.weights[u64(start + k)]
            k = i32(k + lanes())
    elif flips.is_sparse:
        while start < stop:
            for k in range(GROUP):
                state[u32(flips.columns[u64(start + k)])] += sign * flips.weights[u64(start + k)]
            start += GROUP
    else:
        for k in range(stop - start):
            state[u64(k)] += sign * flips.weights[u64(start + k)]
    if lane() == site & (lanes() - 1):  # in a dense row, the lane that has just rewritten it
        state[u32(site)] += sign


@device_function
def coupling(flips: Any, site: int, other: int) -> int:
    """Return what setting `site` adds to the field of `other`."""
    start = flips.starts[u32(site)]
    if not flips.is_sparse:
        return i64(flips.weights[u64(start + other)]) >> 1
    stop = flips.starts[u32(site + 1)]
    k = u64(position(flips.columns, start, stop, other))
    return i64(flips.weights[k]) >> 1 if start < stop and flips.columns[k] == other else i64(0)


@device_function
def position(ordered: Array, start: int, stop: int, wanted: int) -> int:
    """Return the index of `wanted` in `ordered[start:stop]` if it is there, by bisection."""
    first, count = i64(start), stop - start
    while count > 1:
        half = count >> 1
        first += half * (ordered[u64(first + half)] <= wanted)
        count -= half
    return first
