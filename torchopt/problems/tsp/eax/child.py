"""A child tour, held as cuts in its parent's tour and new edges between the pieces.

A cut at position i removes the edge from i to i + 1. Piece s runs from just after cut s to cut
s + 1, round the end of the tour if need be. Its head is end 2s, and its tail is end 2s + 1.

All lanes work on the same child together.
"""

from torchopt.kernels.jit import device_function, routine
from torchopt.kernels.lanes import Array, lane, lanes, sync, u64
from torchopt.problems.tsp.geometry.positions import after, at, before

MOST_CUTS = 512

# A child is a scratch array with these parts. The number of cuts is passed beside it.
Child = Array
JOINS = 0  # the nodes of new edge e are 2e and 2e + 1
CUTS = JOINS + 2 * MOST_CUTS  # in rising order
MATES = CUTS + MOST_CUTS  # for each end of a piece, the end that a new edge leads to
SUBTOURS = MATES + 2 * MOST_CUTS  # the number of each piece's subtour
UNSORTED_CUTS = SUBTOURS  # the same room, before there are any subtours
CHILD_SIZE = SUBTOURS + MOST_CUTS


@device_function
def set_exchange(child: Child, edit: int, state: Array, n: int, a: int, b: int, c: int) -> None:
    """Make edit number `edit` cut the tour's edge from node `a` to `b`, and join `b` to `c`."""
    child[u64(UNSORTED_CUTS + edit)] = cut_between(at(state, n + a), at(state, n + b), n)
    set_join(child, edit, b, c)


@device_function
def cut_between(i: int, j: int, n: int) -> int:
    """Return the cut that parts the adjacent positions `i` and `j`."""
    return i if after(i, n) == j else j


@device_function
def set_join(child: Child, edge: int, a: int, b: int) -> None:
    child[u64(JOINS + 2 * edge)], child[u64(JOINS + 2 * edge + 1)] = a, b


@device_function
def sort_cuts(child: Child, count: int) -> None:
    """Sort the cuts that `set_exchange` wrote, into `CUTS`."""
    sync()
    for edit in range(lane(), count, lanes()):
        cut, rank = child[u64(UNSORTED_CUTS + edit)], 0
        for other in range(count):
            rank += child[u64(UNSORTED_CUTS + other)] < cut
        child[u64(CUTS + rank)] = cut
    sync()


@device_function
def insert_cut(child: Child, count: int, cut: int) -> None:
    """Insert a cut among the child's `count` sorted cuts. Only one lane may call this."""
    while count > 0 and at(child, CUTS + count - 1) > cut:
        child[u64(CUTS + count)] = at(child, CUTS + count - 1)
        count -= 1
    child[u64(CUTS + count)] = cut


@device_function
def beside(child: Child, count: int, piece: int, position: int, side: int, n: int) -> int:
    """Return the position next to `position` in the child, towards its head (0) or tail (1)."""
    if position != _end_position(child, count, 2 * piece + side, n):
        return after(position, n) if side else before(position, n)
    return _end_position(child, count, at(child, MATES + 2 * piece + side), n)


@device_function
def _end_position(child: Child, count: int, end: int, n: int) -> int:
    if end & 1:
        return at(child, CUTS + after(end >> 1, count))
    return after(at(child, CUTS + (end >> 1)), n)


@device_function
def piece_at(child: Child, count: int, position: int) -> int:
    """Return the piece that holds `position`, by a binary search of the cuts."""
    low, size = 0, count
    while size > 1:
        half = size >> 1
        low += half if at(child, CUTS + low + half) < position else 0
        size -= half
    return low if at(child, CUTS + low) < position else count - 1


@device_function
def piece_length(child: Child, count: int, piece: int, n: int) -> int:
    length = at(child, CUTS + after(piece, count)) - at(child, CUTS + piece)
    return length if length > 0 else length + n


@routine
def find_subtours(child: Child, count: int, state: Array, n: int) -> tuple[int, int]:
    """Label the child's subtours. Return how many there are, and the number of the smallest."""
    for edge in range(lane(), count, lanes()):
        one = _joined_end(child, count, state, n, 2 * edge)
        other = _joined_end(child, count, state, n, 2 * edge + 1)
        child[u64(MATES + one)], child[u64(MATES + other)] = other, one
        child[u64(SUBTOURS + edge)] = -1
    sync()
    found, smallest, least_size, unplaced = 0, 0, n, count
    first = 0
    while unplaced:
        while at(child, SUBTOURS + first) >= 0:
            first += 1
        sync()
        end, size = 2 * first, 0
        while size == 0 or end >> 1 != first:
            child[u64(SUBTOURS + (end >> 1))] = found
            size += piece_length(child, count, end >> 1, n)
            end, unplaced = at(child, MATES + (end ^ 1)), unplaced - 1
        sync()
        if size < least_size:
            smallest, least_size = found, size
        found += 1
    return found, smallest


@device_function
def _joined_end(child: Child, count: int, state: Array, n: int, entry: int) -> int:
    """Return which end of which piece a new edge is attached to, given its `entry` in `JOINS`."""
    node = child[u64(JOINS + entry)]
    position = at(state, n + node)
    piece = piece_at(child, count, position)
    end = 2 * piece + (at(child, CUTS + after(piece, count)) == position)
    # A piece of one node is joined twice: first as its tail, and then as its head.
    for earlier in range(entry if piece_length(child, count, piece, n) == 1 else 0):
        end -= child[u64(JOINS + earlier)] == node
    return end


@device_function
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
