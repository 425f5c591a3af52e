"""The workers that share one chain: a single lane on the CPU, a warp of 32 on CUDA.

These are the CPU's versions; the CUDA driver supplies its own. All lanes run the same code. They
split a loop as `range(lane(), count, lanes())`, and `sync()` between a write and another's read.
"""

from typing import Any

import numpy as np

from torchopt.kernels.rules import rule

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


@rule
def lane() -> int:
    return 0


@rule
def lanes() -> int:
    return 1


@rule
def sync() -> None:
    """Wait for the other lanes, and see what they wrote."""


@rule
def first_lane(flag: bool) -> int:
    """The lowest lane whose `flag` is set, or -1."""
    return 0 if flag else -1


@rule
def times(a: float, b: float) -> float:
    """`a * b`, rounded. CUDA would fuse a plain product with the next sum, and get other bits."""
    return a * b


@rule
def counter(value: int) -> int:
    """A number under 2**31, in the integer that the device counts fastest in."""
    return i64(value)


@rule
def bits_of(value: float) -> int:
    """The bits of a float32, as an int32. The CUDA compiler has no `view`."""
    return f32(value).view(i32)


@rule
def float_of(bits: int) -> float:
    return i32(bits).view(f32)
