"""What the ready-made proposals share, and their mix."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.kernels.lanes import Array
from torchopt.problems.energy.moves.batched import BatchedMoves
from torchopt.problems.energy.moves.options import RELABEL, Option
from torchopt.problems.energy.moves.table import Bounds, MoveTable
from torchopt.runtime.arrays import as_numbers, as_permutations, refuse_entries
from torchopt.runtime.errors import InputError


class ReadyMade(ABC):
    """A built-in move, or several, for states of any shape."""

    @abstractmethod
    def options(self, sites: Array, exact: bool) -> list[Option]:
        """Return the types of move, given the site of each entry of a state."""

    def check_values(self, states: Tensor) -> None:  # noqa: B027
        """Refuse `states` with values that these moves cannot work on."""

    def check(self, states: Tensor, bounds: Bounds) -> None:
        """Refuse `states` that these moves cannot work on, or that do not fit `bounds`."""
        self.check_values(states)
        if np.isfinite(bounds.low).all() and not self.relabellings(states):
            as_permutations(states.flatten(1), len(bounds.low), "item")

    def bounds(self, examples: Tensor) -> Bounds:
        """Return what is known of each site's values, given some random starts."""
        size = examples[0].numel()
        low, high, is_whole = -math.inf, math.inf, not examples.is_floating_point()
        if options := self.relabellings(examples):
            least, counts = (np.stack([o.entries[:, column] for o in options]) for column in (1, 2))
            gaps = np.array([[option.width] for option in options])
            low, high, is_whole = least.min(0), (least + gaps * (counts - 1)).max(0), True
        elif not examples.is_complex() and _are_permutations(examples.reshape(len(examples), size)):
            low, high, is_whole = 0, size - 1, True
        return Bounds(
            np.full(size, low, float), np.full(size, high, float), np.full(size, is_whole)
        )

    def batched(self, shape: Sequence[int], device: torch.device) -> BatchedMoves:
        """Return these moves as the tensor engine's proposal, for states of one shape."""
        sites = sites_of(shape)
        unknown = np.full(sites.size, math.inf)
        bounds = Bounds(-unknown, unknown, np.ones(sites.size, bool))
        return BatchedMoves(MoveTable(self.options(sites, True), bounds, True), device)

    def __call__(self, states: Tensor, generator: Generator) -> Tensor:
        return _cached(self, states.shape[1:], states.device)(states, generator)

    def relabellings(self, states: Tensor) -> list[Option]:
        """Return those of the options that change which values a state holds."""
        options = self.options(sites_of(states.shape[1:]), True)
        return [option for option in options if option.action == RELABEL]


class Mix(ReadyMade):
    """Take one of several proposals at each step, more often those that pay for their cost.

    Args:
        proposals: Ready-made proposals.
        weights: Their first shares, which are otherwise equal. Exact sampling keeps to them.
    """

    def __init__(self, *proposals: Any, weights: Sequence[float] | None = None) -> None:
        is_listed = len(proposals) == 1 and isinstance(proposals[0], list | tuple)
        self.proposals = tuple(proposals[0] if is_listed else proposals)
        if not self.proposals or not all(
            isinstance(part, ReadyMade) and not isinstance(part, Mix) for part in self.proposals
        ):
            raise InputError("Mix takes ready-made proposals, as in Mix(Swap(), Insert())")
        shares = as_numbers("weights", [1] * len(self.proposals) if weights is None else weights)
        if shares.shape != (len(self.proposals),):
            raise InputError(
                f"Mix needs one weight for each of its {len(self.proposals)} proposals"
            )
        refuse_entries("weights", shares, ~(np.isfinite(shares) & (shares > 0)), "more than 0")
        self.shares = tuple((shares / shares.sum()).tolist())

    def options(self, sites: Array, exact: bool) -> list[Option]:
        options = [
            replace(option, share=share)
            for part, share in zip(self.proposals, self.shares, strict=True)
            for option in part.options(sites, exact)
        ]
        counts = [option.entries[:, 2] for option in options if option.action == RELABEL]
        if len(counts) < len(options) and any(map(np.ptp, counts)):
            raise InputError("entries with different numbers of labels cannot change places")
        return options

    def check_values(self, states: Tensor) -> None:
        for part in self.proposals:
            part.check_values(states)

    def __repr__(self) -> str:
        return f"Mix({', '.join(map(repr, self.proposals))})"


_cached = lru_cache(16)(ReadyMade.batched)  # a user's own proposal may call one at every step


def sites_of(shape: Sequence[int]) -> Array:
    """Return the flat position of each entry of a state."""
    return np.arange(math.prod(shape)).reshape(tuple(shape))


def _are_permutations(rows: Tensor) -> bool:
    return bool((rows.sort().values == torch.arange(rows.shape[1], device=rows.device)).all())
