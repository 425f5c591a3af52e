"""Uniformly random first states."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.problems.energy.proposals.base import integers, label_counts
from torchopt.runtime.arrays import as_numbers
from torchopt.runtime.errors import InputError, whole_number

Initial = Callable[[int, Generator], Tensor]


def random_permutations(size: int) -> Initial:
    """An `initial` that draws orders of `range(size)`."""
    size = whole_number("size", size, 1)
    return lambda chains, generator: integers(0, 2**62, (chains, size), generator).argsort(1)


def random_arrangements(state: Any, dim: int | None = None) -> Initial:
    """An `initial` that shuffles the entries of `state`, or those of each line along `dim`."""
    entries = (
        state.detach().cpu()
        if isinstance(state, Tensor)
        else torch.from_numpy(as_numbers("state", state))
    )
    lines = entries.flatten() if dim is None else entries
    along = 1 + (dim or 0) % lines.ndim

    def initial(chains: int, generator: Generator) -> Tensor:
        order = integers(0, 2**62, (chains, *lines.shape), generator).argsort(along)
        return lines.to(order.device).expand_as(order).gather(along, order).view(-1, *entries.shape)

    return initial


def random_categories(size: Any, categories: Any) -> Initial:
    """An `initial` that draws `size` labels from `range(categories)`. `size` may be a shape.

    `categories` is one number, or one for each entry.
    """
    shape = tuple(whole_number("size", length, 1) for length in np.atleast_1d(size).tolist())
    counts = label_counts(categories)
    if isinstance(counts, int):
        return lambda chains, generator: integers(0, counts, (chains, *shape), generator)
    if len(counts) != math.prod(shape):
        raise InputError(f"{len(counts)} numbers of labels, but {math.prod(shape)} entries")

    def initial(chains: int, generator: Generator) -> Tensor:
        high = torch.tensor(counts, device=generator.device).view(shape)
        return integers(0, 2**62, (chains, *shape), generator) % high

    return initial


def random_bits(size: Any, dtype: torch.dtype = torch.int64) -> Initial:
    """An `initial` that draws 0 or 1."""
    labels = random_categories(size, 2)
    return lambda chains, generator: labels(chains, generator).to(dtype)


def random_spins(size: Any, dtype: torch.dtype = torch.int64) -> Initial:
    """An `initial` that draws -1 or 1."""
    bits = random_bits(size, dtype)
    return lambda chains, generator: 2 * bits(chains, generator) - 1
