"""Find where a node stands after a chain of exchanges that has not been applied.

*Places* count along the tour from the first loose end, at 0, to the anchor, at n - 1. After any
chain the first `subtour` places are a cycle, and the rest are a path from the loose end to the
anchor. An exchange cuts between two places, and permutes those from `LOW` to `HIGH`:

    in the path, on the loose end's side    the part before the cut turns round
    in the path, on the anchor's side       that part becomes the subtour, if there is none
    in the subtour                          it is rotated to the cut, and rejoins the path
"""

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, u64
from torchopt.problems.tsp.geometry.positions import at

# The chains form a tree, with a row for each exchange. The root, row 0, drops the first edge.
PARENT, DEPTH, JOINED, LOOSE, SUBTOUR, LOW, HIGH, SHIFT, TURNED = range(9)
COLUMNS = 9
DEEPEST = 200


@device_function
def field(tree: Array, row: int, column: int) -> int:
    return at(tree, COLUMNS * row + column)


@device_function
def follow(tree: Array, chain: Array, row: int) -> None:
    """Store the path from the tree's root to `row` in `chain`, with its length in `chain[0]`."""
    depth, known = field(tree, row, DEPTH), at(chain, 0)
    chain[0] = depth
    while depth > known or (depth > 0 and at(chain, depth) != row):
        chain[u64(depth)] = row
        row, depth = field(tree, row, PARENT), depth - 1


@device_function
def exchange(tree: Array, chain: Array, parent: int, row: int, joined: int, loose: int) -> bool:
    """Write at `row` the exchange that cuts the edge between two places of the unchanged tour.

    Return whether that can follow `parent`.
    """
    follow(tree, chain, parent)
    for depth in range(1, at(chain, 0) + 1):
        earlier = at(chain, depth)
        joined, loose = _moved(tree, earlier, joined), _moved(tree, earlier, loose)
    cut, subtour, onward = max(joined, loose), field(tree, parent, SUBTOUR), loose > joined
    if abs(joined - loose) != 1 or cut == subtour or at(chain, 0) == DEEPEST:
        return False
    if cut < subtour:
        low, high, shift, subtour = 0, subtour, cut, 0
    elif not onward:
        low, high, shift = subtour, cut, 0
    elif subtour == 0 and cut > 2:
        low, high, shift, subtour = 0, 0, 0, cut
    else:
        return False
    first = u64(COLUMNS * row)
    tree[first + u64(PARENT)], tree[first + u64(DEPTH)] = parent, at(chain, 0) + 1
    tree[first + u64(LOW)], tree[first + u64(HIGH)], tree[first + u64(SHIFT)] = low, high, shift
    tree[first + u64(SUBTOUR)], tree[first + u64(TURNED)] = subtour, 0 if onward else 1
    return True


@device_function
def _moved(tree: Array, row: int, place: int) -> int:
    """Return where the exchange at `row` takes the node at `place`."""
    low, high = field(tree, row, LOW), field(tree, row, HIGH)
    new = place - field(tree, row, SHIFT)
    new = new + high if new < 0 else new
    new = low + high - 1 - new if field(tree, row, TURNED) else new
    return new if u64(place - low) < u64(high - low) else place
