"""Variables whose entries are amounts, so that close values have close effects."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.kernels.lanes import Array
from torchopt.problems.energy.moves.options import (
    BOUNDED_SWAP,
    DOUBLE_STEP,
    STEP,
    TRANSFER,
    Option,
    entries_of,
)
from torchopt.problems.energy.variables.base import (
    Fixed,
    Variable,
    as_shape,
    for_each_entry,
    uniform_integers,
)
from torchopt.runtime.errors import InputError

PAIR_SHARE, EXCHANGE_SHARE = 0.5, 0.25  # at first, against 1 for a step of one entry
WIDEST_RANGE = 1e290  # beyond it, the longest steps would overflow
SAMPLING_SCALES = 2.0, 2.0**-3, 2.0**-8  # exact steps cannot adapt, so they have all these sizes


class Amounts(Variable):
    """Entries between two bounds. A move steps one or two, or transfers an amount between two."""

    def __init__(self, shape: Any, low: Any, high: Any, *, fixed: Fixed = None) -> None:
        shape = as_shape(shape)
        low = for_each_entry("low", low, shape, self.is_whole)
        high = for_each_entry("high", high, shape, self.is_whole)
        if (is_wrong := np.atleast_1d(low > high)).any():
            first, last = (np.atleast_1d(end)[is_wrong][0] for end in (low, high))
            raise InputError(f"low must not be above high, but {first:.15g} is above {last:.15g}")
        if (high / 2 - low / 2).max() > WIDEST_RANGE / 2:
            raise InputError(f"high - low must be at most {WIDEST_RANGE:g}; rescale the variable")
        super().__init__(shape, low, high, fixed)

    def options(self, sites: Array, exact: bool) -> Iterator[Option]:
        steps = [
            Option("step", STEP, entries_of(sites[self.is_free], 0, 2), parameter=1.0),
            *self._pair_options("transfer", TRANSFER, sites, PAIR_SHARE),
            *self._pair_options("double step", DOUBLE_STEP, sites, PAIR_SHARE),
        ]
        widest = (self.high - self.low).max() if self.is_whole else np.inf
        scales = [scale for scale in SAMPLING_SCALES if exact and scale * widest >= 2] or [1.0]
        for scale in scales:
            yield from (replace(o, parameter=scale, share=o.share / len(scales)) for o in steps)
        yield from self._pair_options("exchange", BOUNDED_SWAP, sites, EXCHANGE_SHARE)


class Integers(Amounts):
    """Whole numbers from `low` to `high`, both included, such as quantities or starting times.

    A move steps one entry or two, transfers an amount from one to another, or exchanges two. The
    steps at each entry keep to the size that is being accepted.

    Args:
        shape: The number of entries, or a shape.
        low: The least value. An array gives each entry its own.
        high: The greatest value, likewise.
        fixed: Entries that keep a value, as a dict from their indices to those values.

    Example:
        >>> amounts = to.variables.Integers(2, 0, [5, 99])
        >>> problem = to.Energy(lambda x: (x - 7).abs().sum(1), amounts)
        >>> to.anneal(problem, steps=200, seed=0, engine="tensor").solution
        tensor([5, 7])
    """

    def random(self, chains: int, generator: Generator) -> Tensor:
        low, high = (np.asarray(end).astype(np.int64) for end in (self.low, self.high))
        steps = uniform_integers(np.asarray(high - low + 1), chains, generator)
        return steps + torch.tensor(low, device=generator.device)

    def log_count(self) -> float:
        return float(np.log1p(self.high - self.low).sum())


class Reals(Amounts):
    """Real numbers from `low` to `high`, both included. A function receives them as float64.

    The moves are those of `Integers`. For a smooth function of a few dozen numbers and nothing
    else, `torchopt.Continuous` is usually quicker, since it follows gradients.

    Args:
        shape: The number of entries, or a shape. Points in the plane are `(points, 2)`.
        low: The least value. An array gives each entry its own.
        high: The greatest value, likewise.
        fixed: Entries that keep a value, as a dict from their indices to those values.
    """

    dtype = torch.float64

    def random(self, chains: int, generator: Generator) -> Tensor:
        on = generator.device
        low, high = (torch.tensor(end, device=on) for end in (self.low, self.high))
        shares = torch.rand((chains, *self.shape), generator=generator, dtype=self.dtype, device=on)
        return (low + shares * (high - low)).clamp(low, high)

    def log_count(self) -> float:
        return float(np.log(np.asarray(self.high - self.low)[self.is_free]).sum())
