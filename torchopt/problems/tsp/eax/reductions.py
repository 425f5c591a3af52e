"""Reduce a value over the lanes of a warp."""

from typing import Any

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import from_lane, lane, lanes


@device_function
def least_of_lanes(value: Any) -> Any:
    """Return the least `value` that any lane holds. All the lanes must call it together."""
    for bit in range(5 if lanes() > 1 else 0):
        value = min(value, from_lane(value, lane() ^ (1 << bit)))
    return value
