"""Moves that keep the number of set bits in each penalised group, and so never meet the penalty.

Setting a bit clears a random set bit of its group. Where it is in two groups, as in a permutation
matrix, it clears one in each, and sets the fourth corner of their rectangle. The groups only guide
the choice: a move's cost comes from the QUBO itself, and single flips are tried too.

After the fields, a state holds a list for each group: a count, and then the bits that are set.
"""

from typing import Any, NamedTuple

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, i64, lane, sync, u64
from torchopt.problems.binary.moves import coupling, flip, position

NONE = -1
VARIANT_BITS = 20
PLAIN_FLIP = 15  # in the low four bits of a variant

Move = tuple[int, int, int, int]  # a site, two that it clears and one more that it sets, or NONE


class Exchanges(NamedTuple):
    flips: Any
    lists: Array  # [2 * sites]: where the lists of each site's groups are in a state, or NONE
    crossings: Array  # sorted keys of the pairs of groups that share a site
    crossing_sites: Array

    def propose(self, state: Array, site: int, variant: int) -> tuple[float, Move]:
        a = b = corner = i64(NONE)
        if not state[u64(site)] & 1 and variant & PLAIN_FLIP != PLAIN_FLIP:
            a, b, corner = _partners(self, state, site, variant)
        flips = self.flips
        if a < 0:
            delta = _field(flips, state, site, 0) * (1 - 2 * (state[u64(site)] & 1))
        else:  # the rows of set bits are few, and so stay in the cache
            delta = _field(flips, state, site, -coupling(flips, a, site))
            delta -= _field(flips, state, a, 0)
        if corner >= 0:
            delta -= _field(flips, state, b, coupling(flips, site, b) - coupling(flips, a, b))
            lost = coupling(flips, a, corner) + coupling(flips, b, corner)
            delta += _field(flips, state, corner, coupling(flips, site, corner) - lost)
        return delta, (i64(site), a, b, corner)

    def apply(self, state: Array, move: Move) -> None:
        site, a, b, corner = move
        while site >= 0:
            _flip_and_list(self, state, site)
            site, a, b, corner = a, b, corner, i64(NONE)

    def set_bit(self, state: Array, site: int) -> None:
        _flip_and_list(self, state, site)


@device_function
def crossing_key(first: int, second: int) -> int:
    """Return one number for a pair of groups, in either order."""
    return (first + second) << 31 | abs(first - second)


@device_function
def _partners(moves: Exchanges, state: Array, site: int, variant: int) -> tuple[int, int, int]:
    """Choose the other bits of an exchange that sets `site`: up to two to clear, and one to set."""
    first, second = i64(moves.lists[u64(2 * site)]), i64(moves.lists[u64(2 * site + 1)])
    a, corner = _set_member(state, first, variant), i64(NONE)
    b = _set_member(state, second, variant * 0x9E377 & 2**VARIANT_BITS - 1)
    if a >= 0 and b >= 0:
        key = crossing_key(_other_list(moves, a, first), _other_list(moves, b, second))
        found = position(moves.crossings, 0, len(moves.crossings), key)
        if moves.crossings[u64(found)] == key and a != b:
            corner = i64(moves.crossing_sites[u64(found)])
        if corner < 0 or corner == site or state[u64(corner)] & 1:
            a, b, corner = a if variant & 2 else b, i64(NONE), i64(NONE)
    elif b >= 0:
        a, b = b, a
    return a, b, corner


@device_function
def _set_member(state: Array, start: int, fraction: int) -> int:
    """Pick one of the set bits of the group whose list is at `start`."""
    if start < 0 or state[u64(start)] == 0:
        return i64(NONE)
    return i64(state[u64(start + 1 + (fraction * i64(state[u64(start)]) >> VARIANT_BITS))])


@device_function
def _other_list(moves: Exchanges, site: int, start: int) -> int:
    return i64(moves.lists[u64(2 * site)]) + moves.lists[u64(2 * site + 1)] - start


@device_function
def _field(flips: Any, state: Array, site: int, added: int) -> float:
    return float((i64(state[u64(site)]) >> 1) + added) * flips.units[u64(site)]


@device_function
def _flip_and_list(moves: Exchanges, state: Array, site: int) -> None:
    """Flip a bit, and add it to or take it off the lists of its groups."""
    is_set = i64(state[u64(site)]) & 1
    sync()
    flip(moves.flips, state, site, 1 - 2 * is_set)
    for k in range(2):
        start = i64(moves.lists[u64(2 * site + k)])
        if lane() == 0 and start >= 0:
            last = start + i64(state[u64(start)])
            if is_set:
                place = start + 1
                while state[u64(place)] != site:
                    place += 1
                state[u64(place)] = state[u64(last)]
            else:
                state[u64(last + 1)] = site
            state[u64(start)] += 1 - 2 * is_set
    sync()
