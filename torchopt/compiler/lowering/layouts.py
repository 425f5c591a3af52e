"""Put a group's terms in the order in which a loop visits them."""

import numpy as np

from torchopt.compiler import ops
from torchopt.compiler.expressions import Array, Expression
from torchopt.compiler.graph import Stage, Terms
from torchopt.compiler.lowering.pools import Data
from torchopt.compiler.lowering.runs import CutRuns, Runs
from torchopt.compiler.sides import Side, even_pieces, sides_of


def in_order(data: Data, lanes: int, terms: Terms) -> Runs:
    """Lay the terms out as one run."""
    may_cut = lanes == 1 and bool(sides_of(terms))
    return _runs(data, terms, np.array([0, terms.count]), may_cut)


def by_target(data: Data, terms: Terms, cells: int) -> tuple[Runs, Expression]:
    """Lay the terms out with a run for each cell that they go to, and return their value."""
    targets = np.broadcast_to(terms.target.entries, terms.count)
    order = np.argsort(targets, kind="stable")
    value = terms.value.taken(order)
    return Runs(data, value, np.searchsorted(targets[order], np.arange(cells + 1))), value


def by_source(data: Data, terms: Terms, source: Stage, side: Side | None) -> tuple[Runs, Terms]:
    """Lay copies of the terms out with a run for each cell of the source that they read.

    With a `side`, take only its reads of cells that no leaf of an earlier side reads.
    """
    keys = np.stack([leaf.entries for leaf in terms.whole.find(ops.CELL)]) - source.cells.start
    if side is not None:
        earlier = [leaf for other in sides_of(terms) if other < side for leaf in other]
        keys = np.stack([np.where((keys[earlier] == keys[k]).any(0), -1, keys[k]) for k in side])
    is_inside = (keys >= 0) & (keys < len(source.cells))
    pairs = np.sort((keys * terms.count + np.arange(terms.count))[is_inside])
    keys, rows = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], terms.count)
    copies = terms.taken(rows)
    starts = np.searchsorted(keys, np.arange(len(source.cells) + 1))
    return _runs(data, copies, starts, side is not None), copies


def _runs(data: Data, terms: Terms, starts: Array, may_cut: bool) -> Runs:
    pieces = even_pieces(terms, starts) if may_cut else None
    if pieces is None or len(pieces) == len(np.unique(starts)):
        return Runs(data, terms.whole, starts)
    return CutRuns(data, terms.whole, starts, pieces)
