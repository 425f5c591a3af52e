"""The bounds of a continuous problem, and which of its variables are integers."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from torchopt.annealing.schedules import Floats
from torchopt.problems.functions import TRIAL_CHAINS
from torchopt.runtime.arrays import Labels, aligned, as_numbers, labels_of, refuse_entries
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import generator

TRIAL_ENTRIES = 2**21  # of all the trial points together, at most
Flags = NDArray[np.bool_]
LOW_NAMES, HIGH_NAMES = {"low", "lower", "min", "lb"}, {"high", "upper", "max", "ub"}


def checked_bounds(bounds: Any) -> tuple[Floats, Labels]:
    """Return the bounds `[d, 2]` and the variables' names, from pairs, a table or `Bounds`."""
    labels = labels_of(bounds)
    if isinstance(bounds, dict):
        labels, bounds = list(bounds), list(bounds.values())
    elif hasattr(bounds, "keep_feasible"):
        bounds = np.column_stack([bounds.lb, bounds.ub])
    elif _are_ends(labels):  # a column for each variable, as from `DataFrame.agg(["min", "max"])`
        labels, bounds = labels_of(bounds, 1), bounds.T
    if _are_ends(ends := labels_of(bounds, 1)):
        bounds = aligned("bounds", bounds, sorted(ends or (), key=_is_high), axis=1)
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
    return pairs, labels


def _is_high(label: Any) -> bool:
    return str(label).lower() in HIGH_NAMES


def _are_ends(labels: Labels) -> bool:
    ends = sorted(labels or (), key=_is_high)
    return len(ends) == 2 and str(ends[0]).lower() in LOW_NAMES and _is_high(ends[1])


def checked_integrality(integrality: Any, bounds: Floats, labels: Labels) -> tuple[Flags, Floats]:
    """Return which variables are integers, and the bounds, rounded inwards for those."""
    given = False if integrality is None else aligned("integrality", integrality, labels)
    flags = as_numbers("integrality", np.atleast_1d(given) if np.isscalar(given) else given)
    if flags.shape not in ((1,), (len(bounds),)) or not np.isin(flags, (0, 1)).all():
        raise InputError(
            f"integrality must be True or False for each of the {len(bounds)} variables, "
            "or one of them for all"
        )
    integers = np.broadcast_to(flags == 1, len(bounds)).copy()
    inwards = np.column_stack([np.ceil(bounds[:, 0]), np.floor(bounds[:, 1])])
    if (empty := integers & (inwards[:, 0] > inwards[:, 1])).any():
        low, high = bounds[row := empty.argmax()]
        raise InputError(f"bounds[{row}], from {low:g} to {high:g}, hold no integer")
    return integers, np.where(integers[:, None], inwards, bounds)


class Box(NamedTuple):
    """The bounds as tensors, in the dtype and on the device of the user's function."""

    low: Tensor
    high: Tensor
    width: Tensor
    integers: Tensor | None  # flags, or None if there are no integers

    @classmethod
    def of(cls, bounds: Floats, integers: Flags, dtype: torch.dtype, device: torch.device) -> "Box":
        """Build a box, rounding inwards the bounds that `dtype` cannot hold."""
        exact = torch.from_numpy(bounds).T
        low, high = exact.to(dtype)
        low = low.where(low >= exact[0], low.nextafter(high))
        high = high.where(high <= exact[1], high.nextafter(low))
        if not (high - low).isfinite().all():
            raise InputError(f"the bounds are too wide for {dtype}")
        flags = torch.from_numpy(integers).to(device) if integers.any() else None
        return cls(low.to(device), high.to(device), (high - low).to(device), flags)

    def uniform(self, count: int, generator: Generator) -> Tensor:
        """Draw `count` uniform points."""
        shares = self.low.new_empty(count, len(self.low)).uniform_(generator=generator)
        offsets = shares * self.width
        if self.integers is not None:
            offsets = (offsets + shares).floor().where(self.integers, offsets)
        return self.clamp(self.low + offsets)

    def trial_points(self) -> Tensor:
        """Return the few points at which a function is checked and timed."""
        count = max(min(TRIAL_CHAINS, TRIAL_ENTRIES // len(self.low)), 2)
        return self.uniform(count, generator(0, device=self.low.device))

    def rounded(self, steps: Tensor) -> Tensor:
        """Round the steps along the integer variables, and leave the others as they are."""
        return steps if self.integers is None else steps.round().where(self.integers, steps)

    def clamp(self, points: Tensor) -> Tensor:
        return points.clamp(self.low, self.high)

    def holding(self, points: Tensor) -> Tensor:
        """Convert points to this box's dtype, and clamp any that rounding has put outside it."""
        return self.clamp(points.to(self.low))
