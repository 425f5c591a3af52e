"""Near neighbours of points: the nearest few, and the nearest in each quadrant.

The quadrants keep clusters connected. No library answers that query, hence a tree of our own.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchopt.kernels.jit import device_function, kernel
from torchopt.kernels.threads import in_threads

LEAF_SIZE = 12
MOST_LEAVES = 512  # visited for one point: in many dimensions the search turns approximate


class Tree(NamedTuple):
    """Holds a k-d tree. Node 1 is the root, node k has children 2k and 2k + 1."""

    order: Any  # where `points` stood in the input
    points: Any
    leaf_starts: Any
    low: Any  # [nodes, d]: the corners of each node's box
    high: Any


def build_tree(points: NDArray[np.float64]) -> Tree:
    """Split the points at the median of their widest axis, level by level."""
    n = len(points)
    depth = max(0, int(np.ceil(np.log2(n / LEAF_SIZE))))
    order = np.arange(n)
    low, high = np.zeros((2, 2 << depth, points.shape[1]))
    ranks = np.empty(points.shape, np.int64)
    np.put_along_axis(ranks, points.argsort(axis=0, kind="stable"), order[:, None], axis=0)
    for level in range(depth + 1):
        starts = np.arange((1 << level) + 1) * n >> level
        nodes, placed = slice(1 << level, 2 << level), points.take(order, axis=0)
        low[nodes] = np.minimum.reduceat(placed, starts[:-1])
        high[nodes] = np.maximum.reduceat(placed, starts[:-1])
        if level < depth:
            node = np.repeat(np.arange(1 << level), np.diff(starts))
            widest = (high[nodes] - low[nodes]).argmax(axis=1)
            order = order[(node * n + ranks[order, widest[node]]).argsort()]
    return Tree(order, placed, starts, low, high)


def near_points(tree: Tree, count: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return each point's `count` nearest in order, and its nearest in each quadrant, or -1."""
    n = len(tree.points)
    nearest, spread = np.full((n, count), -1, np.int32), np.full((n, 4), -1, np.int32)
    gaps, reach = np.full((n, count), np.inf), np.full((n, 4), np.inf)

    def work(thread: int, threads: int) -> None:
        first, last = n * thread // threads, n * (thread + 1) // threads
        _search(tree, first, last, nearest, gaps, spread, reach, np.empty(64, np.int64))

    in_threads(work)
    return nearest, spread


@device_function
def insert_sorted(items: Any, keys: Any, item: int, key: float) -> None:
    """Insert `item` into a fixed-length list sorted by `keys`, if its key is small enough."""
    slot = len(keys) - 1
    if key < keys[slot]:
        while slot > 0 and key < keys[slot - 1]:
            items[slot], keys[slot] = items[slot - 1], keys[slot - 1]
            slot -= 1
        items[slot], keys[slot] = item, key


@device_function
def _meets(quadrant: int, left: float, right: float, bottom: float, top: float) -> bool:
    """Return whether a box reaches into a quadrant.

    Each quadrant owns one half-axis, so a point on a grid gets all four of its neighbours.
    """
    if quadrant < 2:
        return right > 0 and top >= 0 if quadrant == 0 else left <= 0 and top > 0
    return left < 0 and bottom <= 0 if quadrant == 2 else right >= 0 and bottom < 0


@device_function
def _gap_to_box(tree: Tree, node: int, point: Any) -> float:
    total = 0.0
    for axis in range(len(point)):
        gap = max(tree.low[node, axis] - point[axis], point[axis] - tree.high[node, axis], 0.0)
        total += gap * gap
    return total


@kernel
def _search(
    tree: Tree, first: int, last: int, nearest: Any, gaps: Any, spread: Any, reach: Any, stack: Any
) -> None:
    leaves = len(tree.leaf_starts) - 1
    for me in range(first, last):
        point, height, visits = tree.points[me], 1, 0
        stack[0] = 1
        while height and visits < MOST_LEAVES:
            height -= 1
            node = stack[height]
            gap = _gap_to_box(tree, node, point)
            useful = gap < gaps[me, -1]
            left, right = tree.low[node, 0] - point[0], tree.high[node, 0] - point[0]
            bottom, top = tree.low[node, 1] - point[1], tree.high[node, 1] - point[1]
            for quadrant in range(4):
                useful |= gap < reach[me, quadrant] and _meets(quadrant, left, right, bottom, top)
            if useful and node < leaves:
                near = _gap_to_box(tree, 2 * node + 1, point) < _gap_to_box(tree, 2 * node, point)
                stack[height], stack[height + 1] = 2 * node + 1 - near, 2 * node + near
                height += 2
            elif useful:
                visits += 1
                _scan_leaf(tree, node - leaves, me, nearest[me], gaps[me], spread[me], reach[me])


@device_function
def _scan_leaf(
    tree: Tree, leaf: int, me: int, nearest: Any, gaps: Any, spread: Any, reach: Any
) -> None:
    """Update the neighbours of point `me`, and their squared distances, from a leaf's points."""
    point = tree.points[me]
    for other in range(tree.leaf_starts[leaf], tree.leaf_starts[leaf + 1]):
        gap = 0.0
        for axis in range(len(point)):
            gap += (tree.points[other, axis] - point[axis]) ** 2
        if other != me:
            insert_sorted(nearest, gaps, other, gap)
        dx, dy = tree.points[other, 0] - point[0], tree.points[other, 1] - point[1]
        for quadrant in range(4):
            if gap < reach[quadrant] and _meets(quadrant, dx, dx, dy, dy):
                spread[quadrant], reach[quadrant] = other, gap
