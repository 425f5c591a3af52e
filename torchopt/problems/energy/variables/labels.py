"""Variables whose entries each take one of a few unordered values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.kernels.lanes import Array
from torchopt.problems.energy.moves.options import (
    BOUNDED_SWAP,
    CLOSE_LABEL,
    COPY,
    NULL_ODDS,
    RELABEL,
    SWAP,
    Option,
    along_edges,
    closest_values,
    entries_of,
    mutual,
)
from torchopt.problems.energy.variables.base import (
    CLOSE_COUNTS,
    Fixed,
    Variable,
    as_coordinates,
    as_shape,
    for_each_entry,
    uniform_integers,
)
from torchopt.runtime.arrays import as_numbers, refuse_entries
from torchopt.runtime.errors import InputError

EXCHANGE_SHARE = 0.5  # at first, against 1 for a change of one entry
MOST_LABELS = 2**31 - 1


class Categorical(Variable):
    """Entries that take evenly spaced whole values. A move changes one entry, or exchanges two."""

    gap = 1  # between two values
    change_name = "flip"

    @property
    def counts(self) -> Array:
        """The number of values of each entry."""
        return np.asarray((self.high - self.low) // self.gap + 1).astype(np.int64)

    def random(self, chains: int, generator: Generator) -> Tensor:
        low = torch.tensor(self.low, dtype=torch.int64, device=generator.device)
        return low + self.gap * uniform_integers(self.counts, chains, generator)

    def options(self, sites: Array, exact: bool) -> Iterator[Option]:
        free = self.is_free
        entries = entries_of(sites[free], self.low[free], self.counts[free])
        yield Option(self.change_name, RELABEL, entries, width=self.gap, parameter=NULL_ODDS)
        are_alike = len(np.unique(self.high[free])) <= 1
        yield from self._pair_options(
            "exchange", SWAP if are_alike else BOUNDED_SWAP, sites, EXCHANGE_SHARE
        )

    def log_count(self) -> float:
        return float(np.log(self.counts).sum())


class Bits(Categorical):
    """Entries that are 0 or 1. A move flips one, or exchanges two.

    Args:
        shape: The number of entries, or a shape.
        fixed: Entries that keep a value, as a dict from their indices to those values.

    Example:
        >>> sizes = torch.tensor([3, 5, 9, 14])
        >>> last_taken = to.variables.Bits(4, fixed={3: 1})
        >>> problem = to.Energy(lambda x: ((x * sizes).sum(1) - 17).abs(), last_taken)
        >>> to.anneal(problem, steps=100, seed=0, engine="tensor").solution
        tensor([1, 0, 0, 1])
    """

    def __init__(self, shape: Any, *, fixed: Fixed = None) -> None:
        super().__init__(as_shape(shape), 0, 1, fixed)


class Spins(Categorical):
    """Entries that are -1 or 1. A move flips one, or exchanges two.

    Args:
        shape: The number of entries, or a shape.
        fixed: Entries that keep a value, as a dict from their indices to those values.
    """

    gap = 2

    def __init__(self, shape: Any, *, fixed: Fixed = None) -> None:
        super().__init__(as_shape(shape), -1, 1, fixed)

    def _is_wrong(self, value: Array) -> Array:
        return super()._is_wrong(value) | (value == 0)

    def _expected(self, low: float, high: float) -> str:
        return "-1 or 1"


class Labels(Categorical):
    """Entries that each take a label from `range(count)`, such as a colour, a machine or a slot.

    A move relabels one entry, or exchanges the labels of two.

    Args:
        shape: The number of entries, or a shape.
        count: The number of labels. An array gives each entry its own.
        fixed: Entries that keep a label, as a dict from their indices to those labels.
        near: A row of coordinates for each label. Moves then also try labels close to the present
            one.
        edges: Pairs `[pairs, 2]` of entries that touch, numbered in flat order. An entry can then
            take its neighbour's label, and a search starts with one region for each label.

    Example:
        >>> ring = to.Energy(lambda x: (x == x.roll(1, 1)).sum(1), to.variables.Labels(5, 3))
        >>> to.anneal(ring, steps=100, seed=0, engine="tensor").value
        0
    """

    change_name = "relabel"

    def __init__(
        self, shape: Any, count: Any, *, fixed: Fixed = None, near: Any = None, edges: Any = None
    ) -> None:
        shape = as_shape(shape)
        counts = for_each_entry("count", count, shape, is_whole=True)
        if not 1 <= counts.min() <= counts.max() <= MOST_LABELS:
            wrong = counts.min() if counts.min() < 1 else counts.max()
            raise InputError(f"count must be from 1 to {MOST_LABELS:,}, not {wrong:.15g}")
        super().__init__(shape, 0, counts - 1, fixed)
        self.near = as_coordinates(near, int(counts.max()))
        self.edges = None if edges is None else _as_edges(edges, self.size)

    def start(self, chains: int, generator: Generator) -> Tensor:
        """Draw labels. With edges, each label starts as one region around a random entry."""
        labels = self.random(chains, generator)
        if self.edges is None:
            return labels
        from scipy.sparse import csgraph, csr_array

        graph = csr_array(
            (np.ones(len(self.edges)), tuple(self.edges.T.astype(np.int32))), (self.size,) * 2
        )
        rows, low, high = (
            labels.view(chains, -1).numpy(force=True),
            self.low.ravel(),
            self.high.ravel(),
        )
        source = np.random.default_rng(
            int(torch.randint(2**62, (), generator=generator, device=generator.device))
        )
        for row in rows:
            centres = source.choice(self.size, min(int(high.max()) + 1, self.size), replace=False)
            nearest = csgraph.dijkstra(graph, False, centres, True, min_only=True)[2]
            label_of = np.full(self.size, -1)
            label_of[centres] = np.arange(len(centres))
            grown = np.where(nearest < 0, -1, label_of[nearest.clip(0)])
            np.copyto(row, grown, where=(low <= grown) & (grown <= high))
        return torch.from_numpy(rows).view_as(labels).to(labels.device)

    def options(self, sites: Array, exact: bool) -> Iterator[Option]:
        yield from (usual := list(super().options(sites, exact)))
        if self.near is not None:
            labels = np.arange(len(self.near))
            for count in (count for count in CLOSE_COUNTS if 2 * count <= len(labels)):
                close = closest_values(self.near, labels, count)
                name = f"relabel among the {count} closest"
                yield Option(
                    name, CLOSE_LABEL, usual[0].entries, close=mutual(close) if exact else close
                )
        if self.edges is not None:
            pairs = along_edges(sites.ravel()[self.edges], sites[self.is_free])
            yield Option("take a neighbour's label", COPY, **pairs, share=2.0)
            yield Option("exchange with a neighbour", BOUNDED_SWAP, **pairs, share=EXCHANGE_SHARE)


def _as_edges(edges: Any, size: int) -> Array:
    """Check pairs of entries, given as rows or as two columns, and return `[pairs, 2]`."""
    pairs = as_numbers("edges", edges)
    if pairs.size and (pairs.ndim != 2 or 2 not in pairs.shape):
        raise InputError(f"edges must have the shape [pairs, 2], not {list(pairs.shape)}")
    is_wrong = (pairs != pairs.round()) | (pairs < 0) | (pairs >= size)
    refuse_entries("edges", pairs, is_wrong, f"the number of an entry, from 0 to {size - 1}")
    pairs = (pairs if pairs.shape[-1] == 2 else pairs.T).reshape(-1, 2).astype(np.int64)
    return pairs[pairs[:, 0] != pairs[:, 1]]
