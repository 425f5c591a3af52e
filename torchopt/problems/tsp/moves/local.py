"""The default moves: join a node to a near one by 2-opt or Or-opt. They are not symmetric.

`state[:n]` is the tour and `state[n:]` each node's position. Reading the tour one way or the
other from the node `a`, with `p` just behind it and `c` one of its candidates:

    2-opt     p a ... d c          becomes   p d ... a c
    Or-opt    p a..z q ... c d     becomes   p q ... c a..z d     (or the mirror image, d z..a c)
"""

from typing import Any, NamedTuple

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import INF32, Array, i32, lane, lanes, sync, u32, u64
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
    """Proposes and applies 2-opt and Or-opt moves between near nodes."""

    distances: Any
    candidates: Array
    lengths: Array
    nodes: int
    kinds: Array

    MOST_REGISTERS = 64  # type: ignore[misc]

    def propose(self, state: Array, site: int, variant: int) -> tuple[float, int]:
        return propose_move(self, state, site, variant, -1)

    def apply(self, state: Array, bits: int) -> None:
        apply_move(self, state, bits, -1)


@device_function
def propose_move(
    moves: NeighbourMoves, state: Array, site: int, variant: int, mask: int
) -> tuple[float, int]:
    """Return a move's change of length, and the move packed in 64 bits."""
    distances, n = moves.distances, i32(moves.nodes)
    i, way = i32(site >> 3), i32(2 * (site & 1) - 1)
    run = i32(moves.kinds[u32(site >> 1 & 3)])
    a, p = i32(state[u32(i)]), _node_at(state, i - way, n)
    slot = u32(a * CANDIDATES + (variant >> 1 & CANDIDATES - 1))
    c = i32(moves.candidates[slot])
    j = i32(state[u32(n + (c & mask))])
    to_c = _wrap((j - i) * way, n)
    beyond = i32(0 if run == TWO_OPT else variant & 1)  # whether d is past c
    d = _node_at(state, j + (way if beyond else -way), n)
    delta = moves.lengths[slot] - distance(distances, p, a) - distance(distances, c, d)
    ahead = i32(to_c + beyond)
    if run == TWO_OPT:
        delta += distance(distances, p, d)
        allowed = (to_c > 1) & (to_c < n - 1)
    else:
        if run == ANY_RUN:
            z = i32(moves.candidates[u32(d * CANDIDATES + u32(variant >> 1) // u32(CANDIDATES))])
            run = i32(_wrap((state[u32(n + (z & mask))] - i) * way, n) + 1)
        z, q = _node_at(state, i + way * (run - 1), n), _node_at(state, i + way * run, n)
        delta += distance(distances, p, q) - distance(distances, z, q) + distance(distances, z, d)
        allowed = (run < ahead) & (ahead < n)
    # Rewriting costs time in proportion, so only a gain pays for a long stretch.
    if n > 2 * REACH:
        allowed &= (min(ahead, n - ahead) < REACH) | (delta < 0)
    return delta if allowed else INF32, _packed((i, way, run, ahead, i32(1 - beyond)))


@device_function
def apply_move(moves: NeighbourMoves, state: Array, bits: int, mask: int) -> None:
    n, move = i32(moves.nodes), unpacked(bits)
    i, way, run, _, turned = move
    low, high = rewritten_span(move, n)
    # The whole window turns round, which swaps its two parts; then each may turn back.
    run_low = high - run if low == 0 else low
    rest_low = low if low == 0 else low + run
    for part in range(1 if run == TWO_OPT else 3 - turned):
        first = low if part == 0 else rest_low if part == 1 else run_low
        length = high - low if part == 0 else high - low - run if part == 1 else run
        _reverse(state, n, _start(i, way, first, length, n), length)
        sync()
    _renumber(state, n, _start(i, way, low, high - low, n), high - low, mask)


@device_function
def _packed(move: Rewiring) -> int:
    """Put a move in 64 bits, which a warp passes from lane to lane."""
    i, way, run, ahead, turned = move
    first, second = u32(4 * i + (way + 1) + turned), u32(ahead)
    return u64(first) | u64(second) << u64(23) | u64(u32(run)) << u64(44)


@device_function
def unpacked(bits: int) -> Rewiring:
    """Return the move in `bits`. Its positions have 21 bits, enough for the largest tour."""
    first = i32(bits & u64(2**23 - 1))
    run, ahead = i32(bits >> u64(44)), i32(bits >> u64(23) & u64(2**21 - 1))
    return i32(first >> 2), i32((first & 2) - 1), run, ahead, i32(first & 1)


@device_function
def rewritten_span(move: Rewiring, n: int) -> tuple[int, int]:
    """Return the shorter range of positions that a move can rewrite, relative to its first node."""
    _, _, run, ahead, _ = move
    is_forward = i32(2 * ahead) < i32(n + run)
    return i32(0 if is_forward else ahead - n), i32(ahead if is_forward else run)


@device_function
def _start(i: int, way: int, first: int, length: int, n: int) -> int:
    """Return the lowest position of `length` nodes from `first`, counted along `way` from `i`."""
    return _wrap(i + first if way > 0 else i - first - length + 1, n)


@device_function
def _reverse(state: Array, n: int, start: int, length: int) -> None:
    """Reverse `length` nodes in stretches that do not wrap, so a CPU can use vectors."""
    pairs, left, right = length >> 1, start, _wrap(start + length - 1, n)
    while pairs > 0:
        stretch = min(pairs, n - left, right + 1)
        for k in range(lane(), stretch, lanes()):
            i, j = u64(left + k), u64(right - k)
            state[i], state[j] = state[j], state[i]
        pairs, left, right = pairs - stretch, _wrap(left + stretch, n), _wrap(right - stretch, n)


@device_function
def _renumber(state: Array, n: int, start: int, length: int, mask: int) -> None:
    for position in range(start + lane(), min(start + length, n), lanes()):
        state[u64(n + (state[u64(position)] & mask))] = position
    for position in range(lane(), start + length - n, lanes()):
        state[u64(n + (state[u64(position)] & mask))] = position


@device_function
def _wrap(position: int, n: int) -> int:
    """Return a position modulo `n`, without a branch. It must lie in `range(-n, 2 * n)`."""
    k = i32(position)
    return i32(min(u32(k), min(u32(k + n), u32(k - n))))


@device_function
def _node_at(state: Array, position: int, n: int) -> int:
    """Return the node at a position, wrapping round the end of the tour if need be."""
    k = i32(position)
    while u32(k) >= u32(n):
        k = i32(k + n if k < 0 else k - n)
    return i32(state[u32(k)])
