"""Descriptions of the changes to a state whose effect the compiled code can find.

A state is a flat vector of *sites*. A move is the tuple `(kind, a, b, u, v)` of its kind, two sites
and their new values, so it lives in registers, and each lane of a warp can hold a different one.
"""

from dataclasses import dataclass

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, f64, i64, u64

NONE, ONE, TWO, REVERSAL, ROTATION, LISTED = range(6)

Move = tuple[int, int, int, float, float]


@dataclass(frozen=True)
class Domain:
    """The values that each site can hold, and the kinds of move that can occur.

    Attributes:
        low: The least value of each site, or -inf.
        high: The greatest value of each site, or inf.
        is_whole: Whether each site holds only whole numbers.
        kinds: Some of `ONE`, `TWO`, `REVERSAL`, `ROTATION` and `LISTED`.
        spacing: The difference between consecutive whole values, which is 2 for spins.
    """

    low: Array
    high: Array
    is_whole: Array
    kinds: frozenset[int]
    spacing: int = 1


@device_function
def no_move() -> Move:
    """Describe a move that leaves the state as it is."""
    return i64(NONE), i64(0), i64(0), 0.0, 0.0


@device_function
def set_one(a: int, u: float) -> Move:
    """Describe giving site `a` the value `u`."""
    return i64(ONE), i64(a), i64(a), f64(u), f64(u)


@device_function
def set_two(a: int, u: float, b: int, v: float) -> Move:
    """Describe giving site `a` the value `u`, and site `b` the value `v`."""
    return i64(TWO if a != b else NONE), i64(a), i64(b), f64(u), f64(v)


@device_function
def swap(state: Array, a: int, b: int) -> Move:
    """Describe exchanging the values of two sites."""
    u, v = f64(state[u64(b)]), f64(state[u64(a)])
    return i64(TWO if u != v else NONE), i64(a), i64(b), u, v


@device_function
def reversal(a: int, b: int) -> Move:
    """Describe reversing the sites from `a` to `b`, both included."""
    return i64(REVERSAL if a != b else NONE), i64(min(a, b)), i64(max(a, b)), 0.0, 0.0


@device_function
def rotation(first: int, last: int, count: int) -> Move:
    """Describe taking the first `count` values of the sites `first` to `last` to their end."""
    kind = ROTATION if 0 < count <= last - first else NONE
    return i64(kind), i64(first), i64(last), f64(count), 0.0


@device_function
def insertion(a: int, b: int) -> Move:
    """Describe taking the value at `a` to `b`, which shifts the values between them by one."""
    return rotation(min(a, b), max(a, b), 1 if a < b else a - b)


@device_function
def listed(count: int) -> Move:
    """Describe setting `count` distinct sites, which are listed with their values elsewhere."""
    return i64(LISTED if count > 0 else NONE), i64(count), i64(0), 0.0, 0.0
