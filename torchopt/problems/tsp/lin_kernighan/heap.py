"""A binary heap of whole numbers in an array, with the least on top."""

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, i64, u64
from torchopt.problems.tsp.geometry.positions import at


@device_function
def push(heap: Array, size: int, key: int) -> None:
    """Add a key to a heap that holds `size` of them."""
    while size > 0 and at(heap, size - 1 >> 1) > key:
        heap[u64(size)] = at(heap, size - 1 >> 1)
        size = size - 1 >> 1
    heap[u64(size)] = key


@device_function
def pop(heap: Array, size: int) -> int:
    """Remove and return the least key, which leaves `size` of them."""
    least, hole = at(heap, 0), 0
    while 2 * hole + 1 < size:  # the gap sinks to a leaf, so no branch has to be predicted
        lower = 2 * hole + 1 + i64(at(heap, 2 * hole + 2) < at(heap, 2 * hole + 1))
        heap[u64(hole)], hole = at(heap, lower), lower
    push(heap, hole, at(heap, size))
    return least
