"""Tables of differences, for moves that relabel one site.

The terms of a total that read one or two sites are summed for each site under each label. A move's
difference is then two reads, and only an accepted move costs work: it updates its neighbours.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from torchopt.compiler.expressions import (
    CELL,
    CELL_AT,
    CONSTANT,
    Expression,
    evaluate,
    product,
    split_coefficient,
)
from torchopt.compiler.graph import Graph, Stage, Terms
from torchopt.kernels.lanes import Array, i64, u32, u64
from torchopt.kernels.rules import routine, rule

ENTRIES_A_TERM = 16  # so that memory grows with the terms
MOST_CHANGED_LABELS = 32  # of a neighbour, when a site takes a label; more cost more than they save


class Tables(NamedTuple):
    """A chain's table is `[total, label, site]`, flat. Sites act on it in runs of neighbours.

    The neighbours in a run share one function of the two labels, whose non-zero entries for the
    site's own label are listed in `offsets` and `values`, from `row_starts[function + label]`.
    """

    base: Array  # from the terms that read one site
    run_starts: Array  # by site
    runs: Array  # [runs, 3]: the function, then the first and the last neighbour
    neighbours: Array
    weights: Array
    row_starts: Array
    offsets: Array
    values: Array


@rule
def label(value: Any) -> int:
    """A spin of -1 has the label 0."""
    return max(i64(value), 0)


@routine
def fill_table(tables: Tables, table: Array, sites: Array) -> None:
    for entry in range(len(tables.base)):
        table[entry] = tables.base[entry]
    for site in range(len(tables.run_starts) - 1):
        spread(tables, table, site, label(sites[site]), 1)


@routine
def spread(tables: Tables, table: Array, site: int, own: int, sign: int) -> None:
    """Add or take away what `site` gives to its neighbours while it has the label `own`."""
    for run in range(tables.run_starts[u64(site)], tables.run_starts[u64(site + 1)]):
        row = tables.runs[u64(run), 0] + own
        for entry in range(tables.row_starts[u64(row)], tables.row_starts[u64(row + 1)]):
            offset, value = tables.offsets[u64(entry)], sign * tables.values[u64(entry)]
            for k in range(tables.runs[u64(run), 1], tables.runs[u64(run), 2]):
                table[u32(offset + tables.neighbours[u64(k)])] += value * tables.weights[u64(k)]


@dataclass
class TableBuilder:
    graph: Graph
    labels: Array  # the value that a site holds for each label; none if moves change several sites
    totals: dict[Stage, int] = field(default_factory=dict)  # where each one's table starts
    taken: set[Terms] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.sites = len(self.graph.stages[0].cells)
        self._size = self.sites * len(self.labels)
        self._base: list[Array] = []
        self._functions: list[Array] = []  # [functions, own label, other label]
        self._function_totals: list[int] = []
        self._edges: list[tuple[Array, ...]] = []  # site, function, neighbour, weight
        for stage in self.graph.stages[1:]:
            count = sum(terms.count for terms in stage.groups)
            is_total = stage.kind == "sum" and len(stage.cells) == 1
            if is_total and 0 < self._size <= ENTRIES_A_TERM * count:
                self._take(stage)

    def tables(self, dtype: torch.dtype) -> Tables:
        labels = max(len(self.labels), 1)
        edges = self._edges or [(np.zeros(0, np.int64),) * 4]
        site, function, neighbour, weight = map(np.concatenate, zip(*edges, strict=True))
        order = np.argsort(site * len(self._function_totals) + function, kind="stable")
        site, function = site[order], function[order]
        first = np.flatnonzero(np.diff(site, prepend=-1) | np.diff(function, prepend=-1))
        runs = np.stack([function[first] * labels, first, np.append(first, len(site))[1:]], 1)
        rows = np.concatenate([np.zeros((0, labels, labels)), *self._functions]).reshape(-1, labels)
        row, other = rows.nonzero()
        offsets = np.array(self._function_totals, np.int64)[row // labels] + other * self.sites

        def tensor(array: Array, dtype: torch.dtype = torch.int32) -> torch.Tensor:
            return torch.as_tensor(array, device="cpu").to(dtype)

        return Tables(
            tensor(np.concatenate([np.zeros(0), *self._base], axis=None), dtype),
            tensor(np.searchsorted(site[first], np.arange(self.sites + 1))),
            tensor(runs),
            tensor(neighbour[order]),
            tensor(weight[order], dtype),
            tensor(np.searchsorted(row, np.arange(len(rows) + 1))),
            tensor(offsets),
            tensor(rows[row, other], dtype),
        )

    def _take(self, stage: Stage) -> None:
        base, start = np.zeros((self.sites, len(self.labels))), len(self._base) * self._size
        for terms in stage.groups:
            leaves = terms.value.leaves(CELL)
            reads_sites = all((leaf.entries < self.sites).all() for leaf in leaves)
            if terms.count and reads_sites and not terms.value.leaves(CELL_AT):
                take = {1: self._take_singles, 2: self._take_pairs}.get(len(leaves))
                if take and take(terms, base, start):
                    self.taken.add(terms)
        if self.taken.intersection(stage.groups):
            self.totals[stage] = start
            self._base.append(base.T)

    def _take_singles(self, terms: Terms, base: Array, start: int) -> bool:
        """Terms whose leaves all read the same site."""
        if terms.count * len(self.labels) > max(ENTRIES_A_TERM * terms.count, 2**22):
            return False
        values = evaluate(
            terms.value,
            lambda leaf: self.labels if leaf.code == CELL else leaf.entries[..., None],
        )
        if is_usable := _are_exact(values):
            sites = terms.value.leaves(CELL)[0].entries
            np.add.at(base, sites, np.broadcast_to(values, (terms.count, len(self.labels))))
        return is_usable

    def _take_pairs(self, terms: Terms, base: Array, start: int) -> bool:
        a, b = terms.value.leaves(CELL)
        weight, factors = split_coefficient(terms.value)
        value, labels = product(factors), len(self.labels)
        # Terms that differ only in their weights share one function of the two labels.
        columns = [leaf.entries for leaf in value.leaves(CONSTANT) if leaf.entries.ndim]
        examples, function = np.zeros(1, np.int64), np.zeros(terms.count, np.int64)
        for column in columns:
            keys = function * terms.count + np.unique(column, return_inverse=True)[1]
            _, examples, function = np.unique(keys, return_index=True, return_inverse=True)
        if len(examples) * labels**2 > max(ENTRIES_A_TERM * terms.count, 2**16):
            return False

        def read(leaf: Expression) -> Array:
            if leaf.code == CELL:
                return self.labels[:, None] if leaf is a else self.labels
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
        function = function + len(self._function_totals)
        backward = function if is_symmetric else function + len(examples)
        for edges in (a.entries, function, b.entries), (b.entries, backward, a.entries):
            self._edges.append(tuple(column[~loops] for column in (*edges, weights)))
        self._functions.append(rows)
        self._function_totals += [start] * len(rows)
        return True


def _are_exact(values: Array) -> bool:
    """Whether they can be added and taken away again, in float64."""
    return bool((np.abs(values) < 2**50).all())
