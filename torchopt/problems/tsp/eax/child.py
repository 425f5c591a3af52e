"""A child, as cuts in its parent's tour and new edges between the pieces.

A cut at position i removes the edge from i to i + 1. Piece s runs from just after cut s to cut
s + 1, round the end of the tour if need be. Its head is end 2s, and its tail is end 2s + 1.
"""

from torchopt.kernels.lanes import Array, i64, lane, lanes, sync, u64
from torchopt.kernels.rules import routine, rule

MOST_CUTS = 512

# A child is one lane's scratch array, with these parts. The number of cuts is passed beside it.
Child = Array
CUTS = MOST_CUTS  # rising. Before them is room to trace a cycle
JOINS = CUTS + MOST_CUTS  # the nodes of new edge e are 2e and 2e + 1
MATES = JOINS + 2 * MOST_CUTS  # for each end of a piece, the end that a new edge leads to
SUBTOURS = MATES + 2 * MOST_CUTS  # of each piece
SIZES = SUBTOURS + MOST_CUTS  # of each subtour, in nodes
CHILD_SIZE = SIZES + MOST_CUTS


@rule
def at(array: Array, index: int) -> int:
    """`array[index]` as a signed 64-bit number, with no test for a negative index."""
    return i64(array[u64(index)])


@rule
def after(position: int, n: int) -> int:
    return position + 1 if position + 1 < n else 0


@rule
def before(position: int, n: int) -> int:
    return (position if position > 0 else n) - 1


@rule
def add_cut(child: Child, count: int, i: int, j: int, n: int) -> None:
    """Add to `count` cuts the one between the adjacent positions `i` and `j`."""
    cut = i if after(i, n) == j else j
    while count > 0 and at(child, CUTS + count - 1) > cut:
        child[u64(CUTS + count)] = at(child, CUTS + count - 1)
        count -= 1
    child[u64(CUTS + count)] = cut


@rule
def set_join(child: Child, edge: int, a: int, b: int) -> None:
    child[u64(JOINS + 2 * edge)], child[u64(JOINS + 2 * edge + 1)] = a, b


@rule
def beside(child: Child, count: int, piece: int, position: int, side: int, n: int) -> int:
    """The position that the child links `position` to, on its head (0) or tail (1) side."""
    if position != _end_position(child, count, 2 * piece + side, n):
        return after(position, n) if side else before(position, n)
    return _end_position(child, count, at(child, MATES + 2 * piece + side), n)


@rule
def _end_position(child: Child, count: int, end: int, n: int) -> int:
    if end & 1:
        return at(child, CUTS + after(end >> 1, count))
    return after(at(child, CUTS + (end >> 1)), n)


@rule
def piece_at(child: Child, count: int, position: int) -> int:
    low, size = 0, count
    while size > 1:
        half = size >> 1
        low += half if at(child, CUTS + low + half) < position else 0
        size -= half
    return low if at(child, CUTS + low) < position else count - 1


@rule
def piece_length(child: Child, count: int, piece: int, n: int) -> int:
    length = at(child, CUTS + after(piece, count)) - at(child, CUTS + piece)
    return length if length > 0 else length + n


@routine
def find_subtours(child: Child, count: int, state: Array, n: int) -> int:
    """Fill in `mate`, `subtour` and `sizes`, and return how many subtours there are."""
    for piece in range(count):
        child[u64(MATES + 2 * piece)] = child[u64(MATES + 2 * piece + 1)] = -1
        child[u64(SUBTOURS + piece)] = -1
    for edge in range(count):
        one = _free_end(child, count, at(state, n + at(child, JOINS + 2 * edge)))
        other = _free_end(child, count, at(state, n + at(child, JOINS + 2 * edge + 1)))
        child[u64(MATES + one)], child[u64(MATES + other)] = other, one
    found = 0
    for first in range(count):
        end, size = 2 * first, 0
        while at(child, SUBTOURS + (end >> 1)) < 0:
            child[u64(SUBTOURS + (end >> 1))] = found
            size += piece_length(child, count, end >> 1, n)
            end = at(child, MATES + (end ^ 1))
        if size:
            child[u64(SIZES + found)] = size
            found += 1
    return found


@rule
def _free_end(child: Child, count: int, position: int) -> int:
    """A piece of one node is both its ends."""
    piece = piece_at(child, count, position)
    is_tail = (
        at(child, CUTS + after(piece, count)) == position and at(child, MATES + 2 * piece + 1) < 0
    )
    return 2 * piece + (1 if is_tail else 0)


@rule
def become(state: Array, spare: Array, child: Child, count: int, n: int) -> None:
    """Rewrite the tour as `child`. Its longest piece stays where it is."""
    longest = 0
    for piece in range(count):
        if piece_length(child, count, piece, n) > piece_length(child, count, longest, n):
            longest = piece
    moved, end = 0, at(child, MATES + 2 * longest + 1)
    while end >> 1 != longest:
        head, length = at(child, CUTS + (end >> 1)) + 1, piece_length(child, count, end >> 1, n)
        for k in range(lane(), length, lanes()):
            i = head + (length - 1 - k if end & 1 else k)
            spare[u64(moved + k)] = state[u64(i if i < n else i - n)]
        moved, end = moved + length, at(child, MATES + (end ^ 1))
    sync()
    first = at(child, CUTS + after(longest, count)) + 1
    for k in range(lane(), moved, lanes()):
        i, node = first + k if first + k < n else first + k - n, at(spare, k)
        state[u64(i)], state[u64(n + node)] = node, i
    sync()
