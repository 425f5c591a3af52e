"""The default moves: join a node to a near one by 2-opt or Or-opt. They are not symmetric.

`state[:n]` is the tour and `state[n:]` each node's position. Reading the tour one way or the
other from the node `a`, with `p` just behind it and `c` one of its candidates:

    2-opt     p a ... d c          becomes   p d ... a c
    Or-opt    p a..z q ... c d     becomes   p q ... c a..z d     (or the mirror image, d z..a c)
"""

from typing import Any, NamedTuple

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import INF32, Array, counter, i32, lane, lanes, sync, u32, u64
from torchopt.problems.tsp.geometry.distances import distance
from torchopt.problems.tsp.geometry.neighbours import CANDIDATES

# A kind of move is the number of nodes in a..z, or one of these.
TWO_OPT = 0
ANY_RUN = -1  # z is a candidate of d: a general exchange of three edges
REACH = 1000  # a move that rewrites more nodes than this must shorten the tour
SITES_A_NODE = 8  # four kinds, each both ways
VARIANTS = 2 * CANDIDATES * CANDIDATES

# The position of a, the way, the length of a..z, how far ahead it goes, and whether it turns round.
Rewiring = tuple[int, int, int, int, int]


class NeighbourMoves(NamedTuple):
    """Holds the fields of a `TourGraph`, and the four kinds of move."""

    distances: Any
    candidates: Array
    lengths: Array
    nodes: int
    kinds: Array
    number_mask: int = -1  # the bits of a node that index the positions; fewer in a region

    MOST_REGISTERS = 64  # type: ignore[misc]

    def propose(self, state: Array, site: int, variant: int) -> tuple[float, Rewiring]:
        distances, n = self.distances, i32(self.nodes)
        i, way = i32(site >> 3), i32(2 * (site & 1) - 1)
        run = i32(self.kinds[u32(site >> 1 & 3)])
        a, p = i32(state[u32(i)]), _node_at(state, i - way, n)
        slot = u32(a * CANDIDATES + (variant >> 1 & CANDIDATES - 1))
        c = i32(self.candidates[slot])
        j = i32(state[u32(n + (c & self.number_mask))])
        to_c = _wrap((j - i) * way, n)
        beyond = i32(0 if run == TWO_OPT else variant & 1)  # whether d is past c
        d = _node_at(state, j + (way if beyond else -way), n)
        delta = self.lengths[slot] - distance(distances, p, a) - distance(distances, c, d)
        ahead = i32(to_c + beyond)
        if run == TWO_OPT:
            delta += distance(distances, p, d)
            allowed = (to_c > 1) & (to_c < n - 1)
        else:
            if run == ANY_RUN:
                z = i32(self.candidates[u32(d * CANDIDATES + u32(variant >> 1) // u32(CANDIDATES))])
                run = i32(_wrap((state[u32(n + (z & self.number_mask))] - i) * way, n) + 1)
            z, q = _node_at(state, i + way * (run - 1), n), _node_at(state, i + way * run, n)
            delta += (
                distance(distances, p, q) - distance(distances, z, q) + distance(distances, z, d)
            )
            allowed = (run < ahead) & (ahead < n)
        # Rewriting costs time in proportion, so only a gain pays for a long stretch.
        if n > 2 * REACH:
            allowed &= (min(ahead, n - ahead) < REACH) | (delta < 0)
        return delta if allowed else INF32, (i, way, run, ahead, i32(1 - beyond))

    def apply(self, state: Array, move: Rewiring) -> None:
        n = i32(self.nodes)
        low, high = rewritten_span(move, n)
        if lanes() > 1 and high - low <= lanes():
            _rewrite_at_once(state, n, move, low, high, self.number_mask)
        else:
            _rewrite_by_reversals(state, n, move, low, high, self.number_mask)


@device_function
def _rewrite_at_once(state: Array, n: int, move: Rewiring, low: int, high: int, mask: int) -> None:
    """Apply a move with a lane for each node of its span. Spare lanes repeat the last."""
    i, way, run, _, turned = move
    k = i32(min(i32(low + lane()), i32(high - 1)))
    in_run = i32(k - (high - run if low == 0 else low))
    if run == TWO_OPT:
        source = i32(low + high - 1 - k)
    elif u32(in_run) < u32(run):
        source = i32(run - 1 - in_run if turned else in_run)
    else:
        source = i32(k + run if low == 0 else k - run)
    node, position = state[u32(_wrap(i + way * source, n))], _wrap(i + way * k, n)
    sync()
    state[u32(position)], state[u32(n + (node & mask))] = node, position


@device_function
def _rewrite_by_reversals(
    state: Array, n: int, move: Rewiring, low: int, high: int, mask: int
) -> None:
    """Turn the whole span round, which swaps its two parts, and then turn each back as needed."""
    i, way, run, _, turned = move
    run_low = counter(high - run if low == 0 else low)
    rest_low = counter(low if low == 0 else low + run)
    for part in range(counter(1 if run == TWO_OPT else 3 - turned)):
        first = counter(low if part == 0 else rest_low if part == 1 else run_low)
        length = counter(high - low if part == 0 else high - low - run if part == 1 else run)
        _reverse(state, n, _start(i, way, first, length, n), length)
        sync()
    _renumber(state, n, _start(i, way, low, high - low, n), counter(high - low), mask)


@device_function
def rewritten_span(move: Rewiring, n: int) -> tuple[int, int]:
    """Return the range that a move rewrites, counted from a: up to `ahead`, or the shorter rest."""
    _, _, run, ahead, _ = move
    is_forward = i32(2 * ahead) < i32(n + run)
    return counter(0 if is_forward else ahead - n), counter(ahead if is_forward else run)


@device_function
def _start(i: int, way: int, first: int, length: int, n: int) -> int:
    """Return the lowest position of `length` nodes from `first`, counted along `way` from `i`."""
    return _wrap(i + first if way > 0 else i - first - length + 1, n)


@device_function
def _reverse(state: Array, n: int, start: int, length: int) -> None:
    """Reverse `length` nodes in stretches that do not wrap, so a CPU can use vectors."""
    pairs, left, right = counter(length >> 1), start, _wrap(start + length - 1, n)
    while pairs > 0:
        stretch = min(pairs, min(counter(n - left), counter(right + 1)))
        for k in range(counter(lane()), stretch, counter(lanes())):
            i, j = u64(counter(left + k)), u64(counter(right - k))
            state[i], state[j] = state[j], state[i]
        pairs = counter(pairs - stretch)
        left, right = _wrap(left + stretch, n), _wrap(right - stretch, n)


@device_function
def _renumber(state: Array, n: int, start: int, length: int, mask: int) -> None:
    """Write the positions of `length` nodes from `start`."""
    end, stride = counter(start + length), counter(lanes())
    for position in range(counter(start + lane()), min(end, counter(n)), stride):
        state[u32(n + (state[u64(position)] & mask))] = position
    for position in range(counter(lane()), counter(end - n), stride):
        state[u32(n + (state[u64(position)] & mask))] = position


@device_function
def _wrap(position: int, n: int) -> int:
    """Wrap a position in `range(-n, 2 * n)`. Unsigned, the two wrong answers are the larger."""
    k = i32(position)
    return i32(min(u32(k), min(u32(k + n), u32(k - n))))


@device_function
def _node_at(state: Array, position: int, n: int) -> int:
    """Return the node at a position that seldom wraps. A loop stays a branch, and is cheaper."""
    k = i32(position)
    while u32(k) >= u32(n):
        k = i32(k + n if k < 0 else k - n)
    return i32(state[u32(k)])
