"""The bounds of a continuous problem."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.annealing.schedules import Floats
from torchopt.runtime.arrays import as_numbers, refuse_entries
from torchopt.runtime.errors import InputError


def checked_bounds(bounds: Any) -> Floats:
    """`[d, 2]`, from (low, high) pairs or SciPy's `Bounds`."""
    if hasattr(bounds, "lb"):
        bounds = np.column_stack([bounds.lb, bounds.ub])
    pairs = as_numbers("bounds", bounds).astype(np.float64)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
        raise InputError(
            "bounds must be one (low, high) pair for each dimension, such as [(-5, 5)] * 10; "
            f"these have the shape {list(pairs.shape)}"
        )
    refuse_entries(
        "bounds", pairs, ~(np.abs(pairs) < 1e300), "a finite number: the search needs a box"
    )
    if (backwards := pairs[:, 0] > pairs[:, 1]).any():
        low, high = pairs[row := backwards.argmax()]
        raise InputError(f"bounds[{row}] has its low, {low:g}, above its high, {high:g}")
    return pairs


class Box(NamedTuple):
    low: Tensor
    high: Tensor
    width: Tensor

    @classmethod
    def of(cls, bounds: Floats, dtype: torch.dtype, device: torch.device) -> "Box":
        """Bounds that `dtype` cannot hold are rounded inwards."""
        exact = torch.from_numpy(bounds).T
        low, high = exact.to(dtype)
        low, high = (
            low.where(low >= exact[0], low.nextafter(high)),
            high.where(high <= exact[1], high.nextafter(low)),
        )
        if not (high - low).isfinite().all():
            raise InputError(f"the bounds are too wide for {dtype}")
        return cls(low.to(device), high.to(device), (high - low).to(device))

    def uniform(self, count: int, generator: Generator) -> Tensor:
        shares = self.low.new_empty(count, len(self.low)).uniform_(generator=generator)
        return self.clamp(self.low + shares * self.width)

    def jumps(self, axes: Tensor, shares: Tensor) -> Tensor:
        """Uniform `shares` as steps of up to the box's width, either way, along `axes`."""
        return (2 * shares - 1).to(self.width.dtype) * self.width.expand(len(axes), -1).gather(
            1, axes
        )

    def clamp(self, points: Tensor) -> Tensor:
        return points.clamp(self.low, self.high)

    def holding(self, points: Tensor) -> Tensor:
        """`points` in this box's dtype, and still within it after rounding."""
        return self.clamp(points.to(self.low))
