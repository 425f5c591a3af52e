"""Uniformly random first states, as functions for an `Energy`'s `initial`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from torchopt.problems.energy.proposals.relabellings import each_count, label_counts
from torchopt.problems.energy.variables.base import as_shape, uniform_integers
from torchopt.problems.energy.variables.labels import Bits, Spins
from torchopt.problems.energy.variables.orders import Arrangement, Permutation
from torchopt.runtime.arrays import as_numbers

Initial = Callable[[int, Generator], Tensor]


def random_permutations(size: int) -> Initial:
    """Return an `initial` that draws orders of `range(size)`.

    Args:
        size: The number of items.
    """
    return Permutation(size).random


def random_arrangements(state: Any, dim: int | None = None) -> Initial:
    """Return an `initial` that shuffles the entries of a state.

    Args:
        state: An array of the values to shuffle. A tensor's dtype is kept.
        dim: If given, each line along this dimension is shuffled by itself.
    """
    values = (
        state.detach().cpu()
        if isinstance(state, Tensor)
        else torch.from_numpy(as_numbers("state", state))
    )
    places = Arrangement(torch.arange(values.numel(), device="cpu").view(values.shape), dim=dim)
    return lambda chains, generator: values.to(generator.device).flatten()[
        places.random(chains, generator)
    ]


def random_categories(size: Any, categories: Any) -> Initial:
    """Return an `initial` that draws uniform labels.

    Args:
        size: The number of entries, or a shape.
        categories: The number of labels, or one such number for each entry.
    """
    shape = torch.Size(as_shape(size))
    counts = each_count(label_counts(categories), shape.numel()).reshape(shape)
    return lambda chains, generator: uniform_integers(counts, chains, generator)


def random_bits(size: Any, dtype: torch.dtype = torch.int64) -> Initial:
    """Return an `initial` that draws 0 or 1 for each entry.

    Args:
        size: The number of entries, or a shape.
        dtype: The type of the states.
    """
    bits = Bits(size)
    return lambda chains, generator: bits.random(chains, generator).to(dtype)


def random_spins(size: Any, dtype: torch.dtype = torch.int64) -> Initial:
    """Return an `initial` that draws -1 or 1 for each entry.

    Args:
        size: The number of entries, or a shape.
        dtype: The type of the states.
    """
    spins = Spins(size)
    return lambda chains, generator: spins.random(chains, generator).to(dtype)
