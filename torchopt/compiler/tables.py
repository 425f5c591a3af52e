"""Tables of differences, for moves that relabel one site.

The terms of an output that read one or two sites are summed for each site under each label. A
move's difference is then two reads, and only an accepted move must update its neighbours.
"""

from typing import NamedTuple

import numpy as np
import torch

from torchopt.compiler.changes import ONE
from torchopt.compiler.expressions import (
    Expression,
    evaluate,
    product,
    row_numbers,
    split_coefficient,
)
from torchopt.compiler.graph import Graph, Stage, Terms
from torchopt.compiler.ops import CELL, CONSTANT, FACTOR
from torchopt.compiler.passes.bounds import MOST_FACTOR
from torchopt.compiler.routines import opaque
from torchopt.compiler.workspace import Span
from torchopt.kernels.jit import device_function, kept
from torchopt.kernels.lanes import Array, add_at, i64, lane, lanes, sync, times, u64

ENTRIES_A_TERM = 16  # so that memory grows with the terms
MOST_CHANGED_LABELS = 32  # of a neighbour, when a site takes a label; more cost more than they save


class Tables(NamedTuple):
    """What each site adds to a chain's table, which is `[output, label, site]` in flat order.

    A site's neighbours come in runs that share one function of the two labels. Its non-zero entries
    for the site's own label are in `offsets` and `values`, from `row_starts[function + label]` on.
    """

    low: int  # the value of a site with the first label
    shift: int  # a label's values are 2**shift apart
    base: Array  # from the terms that read one site
    run_starts: Array  # by site
    runs: Array  # [runs, 3]: the function, then the first and the last neighbour
    neighbours: Array
    entries: Array  # for each neighbour, the constraint's entry whose factor counts, or -1
    weights: Array
    row_starts: Array
    offsets: Array
    values: Array


@kept
def fill_table(tables: Tables, table: Array, factors: Array, state: Array) -> None:
    """Compute a chain's table from its state."""
    for entry in range(lane(), len(tables.base), lanes()):
        table[u64(entry)] = tables.base[u64(entry)]
    sync()
    for site in range(len(tables.run_starts) - 1):
        _spread(tables, table, factors, site, i64(state[u64(site)]), 1.0)
    sync()


@kept
def update_table(
    tables: Tables, table: Array, factors: Array, new: Array, old: Array, span: Span
) -> None:
    """Follow an accepted move in a chain's table."""
    site, last, step = span
    while site <= last:
        values = i64(old[u64(site)]), i64(new[u64(site)])
        for side in range(2 if values[0] != values[1] else 0):
            _spread(tables, table, factors, site, values[1] if side else values[0], 2.0 * side - 1)
        site = opaque(site + step)


@device_function
def _spread(tables: Tables, table: Array, factors: Array, site: int, own: int, sign: float) -> None:
    """Add or take away what `site` gives to its neighbours while it has the value `own`."""
    runs, neighbours, label = tables.runs, tables.neighbours, (own - tables.low) >> tables.shift
    for run in range(tables.run_starts[u64(site)], tables.run_starts[u64(site + 1)]):
        row, first, stop = runs[u64(run), 0] + label, runs[u64(run), 1], runs[u64(run), 2]
        has_factors = tables.entries[u64(first)] >= 0
        for entry in range(tables.row_starts[u64(row)], tables.row_starts[u64(row + 1)]):
            offset, value = tables.offsets[u64(entry)], sign * tables.values[u64(entry)]
            for k in range(first + lane(), stop, lanes()):
                change = times(value, tables.weights[u64(k)])
                if has_factors:
                    change = times(change, factors[u64(tables.entries[u64(k)])])
                add_at(table, offset + neighbours[u64(k)], change)


class TableBuilder:
    """Takes the groups of terms that tables can stand for.

    Attributes:
        starts: Where each output's table begins, if it has one.
        size: The length of a chain's table.
    """

    def __init__(self, graph: Graph) -> None:
        self.sites, self.bounds, self.spacing = (
            graph.sites,
            graph.stages[0].bounds,
            graph.domain.spacing,
        )
        is_usable = ONE in graph.domain.kinds and self.bounds.is_whole and self.bounds.is_finite
        self.labels = (
            int(self.bounds.high - self.bounds.low) // self.spacing + 1 if is_usable else 0
        )
        self.starts: dict[Stage, int] = {}
        self.size = 0
        self._base: dict[Stage, Array] = {}
        self._functions: list[Array] = []  # each [functions, own label, other label]
        self._function_starts: list[int] = []
        self._edges: list[tuple[Array, ...]] = []  # site, function, neighbour, entry, weight

    def take(self, output: Stage, terms: Terms) -> bool:
        """Add a group of terms that reads only sites to the output's table, if that pays."""
        count, size = sum(each.count for each in output.groups), self.sites * self.labels
        take = {1: self._take_singles, 2: self._take_pairs}.get(len(terms.value.find(CELL)))
        if not take or not 0 < size <= ENTRIES_A_TERM * count:
            return False
        base = self._base.get(output, np.zeros((self.sites, self.labels)))
        if not take(terms, base, self.starts.get(output, self.size)):
            return False
        if output not in self.starts:
            self.starts[output], self._base[output], self.size = self.size, base, self.size + size
        return True

    def tables(self) -> Tables:
        """Return all that has been taken, as arrays."""
        labels = self.labels
        edges = self._edges or [(np.zeros(0, np.int64),) * 5]
        site, function, neighbour, entry, weight = map(np.concatenate, zip(*edges, strict=True))
        order = np.argsort(site * len(self._function_starts) + function, kind="stable")
        site, function = site[order], function[order]
        first = np.flatnonzero(np.diff(site, prepend=-1) | np.diff(function, prepend=-1))
        runs = np.stack([function[first] * labels, first, np.append(first, len(site))[1:]], 1)
        rows = np.concatenate([np.zeros((0, labels, labels)), *self._functions]).reshape(-1, labels)
        row, other = rows.nonzero()
        offsets = np.array(self._function_starts, np.int64)[row // labels] + other * self.sites

        def tensor(array: Array, dtype: torch.dtype = torch.int32) -> torch.Tensor:
            return torch.as_tensor(array, device="cpu").to(dtype)

        return Tables(
            int(self.bounds.low),
            self.spacing.bit_length() - 1,
            tensor(
                np.concatenate([base.T for base in self._base.values()], axis=None), torch.float64
            ),
            tensor(np.searchsorted(site[first], np.arange(self.sites + 1))),
            tensor(runs),
            tensor(neighbour[order]),
            tensor(entry[order]),
            tensor(weight[order], torch.float64),
            tensor(np.searchsorted(row, np.arange(len(rows) + 1))),
            tensor(offsets),
            tensor(rows[row, other], torch.float64),
        )

    def _values(self) -> Array:
        return int(self.bounds.low) + self.spacing * np.arange(self.labels)

    def _take_singles(self, terms: Terms, base: Array, start: int) -> bool:
        """Take terms whose leaves all read the same site."""
        is_large = terms.count * self.labels > max(ENTRIES_A_TERM * terms.count, 2**22)
        if not terms.count or is_large or terms.value.find(FACTOR):
            return not terms.count
        values = evaluate(
            terms.value,
            lambda leaf: self._values() if leaf.op is CELL else leaf.entries[..., None],
        )
        if is_usable := _are_exact(values):
            sites = terms.value.find(CELL)[0].entries
            np.add.at(base, sites, np.broadcast_to(values, (terms.count, self.labels)))
        return is_usable

    def _take_pairs(self, terms: Terms, base: Array, start: int) -> bool:
        (a, b), labels = terms.value.find(CELL), self.labels
        weight, factors = split_coefficient(terms.value)
        entries = next((f.operands[0].entries for f in factors if f.op is FACTOR), -1)
        value = product([factor for factor in factors if factor.op is not FACTOR])
        # Terms that differ only in their weights share one function of the two labels.
        columns = [leaf.entries for leaf in value.columns() if leaf.op is CONSTANT]
        function = row_numbers(columns, terms.count)
        examples = np.unique(function, return_index=True)[1]
        if value.find(FACTOR) or len(examples) * labels**2 > max(
            ENTRIES_A_TERM * terms.count, 2**16
        ):
            return False

        def read(leaf: Expression) -> Array:
            if leaf.op is CELL:
                return self._values()[:, None] if leaf is a else self._values()
            return leaf.entries[examples, None, None] if leaf.entries.ndim else leaf.entries

        forward = np.broadcast_to(evaluate(value, read), (len(examples), labels, labels))
        weights, loops = np.broadcast_to(weight.entries, terms.count), a.entries == b.entries
        if not (_are_exact(forward) and _are_exact(weights)):
            return False
        is_symmetric = np.array_equal(forward, forward.swapaxes(1, 2))
        rows = forward if is_symmetric else np.concatenate([forward, forward.swapaxes(1, 2)])
        # What all of a neighbour's labels gain alike changes no difference.
        rows = rows - np.sort(rows)[..., (labels - 1) // 2, None]
        if np.count_nonzero(rows) > MOST_CHANGED_LABELS * len(rows) * labels or not (
            self._take_singles(terms.taken(loops.nonzero()[0]), base, start)
        ):
            return False
        function = function + len(self._function_starts)
        backward = function if is_symmetric else function + len(examples)
        shared = np.broadcast_to(entries, terms.count), weights
        for edges in (a.entries, function, b.entries), (b.entries, backward, a.entries):
            self._edges.append(tuple(column[~loops] for column in (*edges, *shared)))
        self._functions.append(rows)
        self._function_starts += [start] * len(rows)
        return True


def _are_exact(values: Array) -> bool:
    """Return whether the values can be added and taken away again in float64."""
    return bool((np.abs(values) < 2**50 / MOST_FACTOR).all())
