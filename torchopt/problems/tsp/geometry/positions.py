"""Positions in a tour of `n` nodes, inside kernels.

A state holds the tour in `state[:n]`, and each node's position in `state[n:]`.
"""

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, i64, u64


@device_function
def at(array: Array, index: int) -> int:
    """Return `array[index]` as a signed 64-bit number, with no test for a negative index."""
    return i64(array[u64(index)])


@device_function
def after(position: int, n: int) -> int:
    return position + 1 if position + 1 < n else 0


@device_function
def before(position: int, n: int) -> int:
    return (position if position > 0 else n) - 1
