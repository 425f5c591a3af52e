"""Lanes are the workers that share one chain: one on the CPU, and a warp of 32 on CUDA.

These are the CPU's versions; the CUDA driver supplies its own. All lanes run the same code. They
split a loop as `range(lane(), count, lanes())`, and `sync()` between a write and another's read.
"""

from typing import Any

import numpy as np

from torchopt.kernels.jit import device_function

Array = Any  # a tensor in Python, an array inside a kernel

# Numba widens integers to 64 bits, and checks signed indices for wrap-around. Hot code casts.
i32: Any = np.int32
i64: Any = np.int64
u32: Any = np.uint32
u64: Any = np.uint64
# It also takes a literal, and a float32 times an integer, for float64, which most GPUs do slowly.
f32: Any = np.float32
f64: Any = np.float64
INF32 = f32(np.inf)


@device_function
def lane() -> int:
    """Return this lane's number."""
    return 0


@device_function
def lanes() -> int:
    """Return how many lanes share the chain."""
    return 1


@device_function
def sync() -> None:
    """Wait for the other lanes, and see what they wrote."""


@device_function
def first_lane(flag: bool) -> int:
    """Return the lowest lane whose `flag` is set, or -1."""
    return 0 if flag else -1


@device_function
def lane_sum(value: Any) -> Any:
    """Return the sum of every lane's `value`. All the lanes must call it together."""
    return value


@device_function
def from_lane(value: Any, source: int) -> Any:
    """Return the `value` of the lane `source`. All the lanes must call it together."""
    return value


@device_function
def add_at(array: Array, index: int, value: Any) -> Any:
    """Add to an entry that other lanes may add to at once, and return what it held before.

    The entries must have 32 or 64 bits.
    """
    before = array[u64(index)]
    array[u64(index)] = before + value
    return before


@device_function
def min_at(array: Array, index: int, value: Any) -> Any:
    """Lower an entry that other lanes may lower at once, and return what it held before."""
    before = array[u64(index)]
    array[u64(index)] = min(before, value)
    return before


@device_function
def count_lanes(flag: bool) -> tuple[int, int]:
    """Return how many lower lanes have `flag` set, and how many lanes in all."""
    return i64(0), i64(flag)


@device_function
def times(a: float, b: float) -> float:
    """Return the rounded product. CUDA would fuse `a * b` with the next sum, and get other bits."""
    return a * b


@device_function
def counter(value: int) -> int:
    """Cast a number under 2**31 to the integer type that the device counts fastest in."""
    return i64(value)


@device_function
def bits_of(value: float) -> int:
    """Return the bits of a float32, as an int32. The CUDA compiler has no `view`."""
    return f32(value).view(i32)


@device_function
def float_of(bits: int) -> float:
    """Return the float32 that has these bits."""
    return i32(bits).view(f32)
