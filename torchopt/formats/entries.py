"""A square matrix as its listed entries, and the tables that hold one under no header of counts.

Such a table is a list of edges, `u v` or `u v weight`, or else the whole matrix.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from torchopt.formats.blocks import whole_if_exact
from torchopt.formats.tables import Table
from torchopt.formats.tables.matrices import Square, counts_up, find_square, has_row_labels
from torchopt.formats.text import fold, stem

NAME_AN_EDGE_LIST = "if each line is an edge, end the file's name in .edges"


@dataclass(frozen=True, eq=False)
class Entries:
    """A square matrix, counted from 0. Entries at the same place add up.

    Attributes:
        name: That of the file.
        size: The number of rows.
        rows: The row of each entry.
        columns: Its column.
        weights: Its value, in int64 if all are whole, or else in float64.
        is_mirrored: Whether the entries are the upper triangle of a symmetric matrix.
        maximize: Whether the format's problems are maximised.
        labels: The file's own name for each row, if it has any.
        vartype: "SPIN" or "BINARY", if the file says what its variables are.
    """

    name: str
    size: int
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    is_mirrored: bool = True
    maximize: bool = False
    labels: list[Hashable] | None = None
    vartype: str | None = None


def table_entries(table: Table, is_graph: bool, lists_edges: bool) -> Entries:
    """Read a list of edges or a whole matrix. `lists_edges` says that it is known to be a list."""
    names = [fold(name) for name in table.header or []]
    if len(table) and {"source", "target"} <= set(names):  # NetworkX's and Gephi's, in any order
        columns = [table.find(name) for name in ("source", "target", "weight") if name in names]
        if "weight" in names or table.width == 2:
            return _edge_list(table, columns, is_graph, True)
    square = None if lists_edges else find_square(table)
    if square and not _is_a_short_list(table, square, is_graph):
        return _whole_matrix(square)
    if not len(table) or table.width not in (2, 3) or has_row_labels(table):
        raise table.error(
            "expected a square matrix, or a line 'u v' or 'u v weight' for each edge with whole "
            f"numbers for u and v; found {len(table):,} rows of {table.width:,} cells"
        )
    columns = sorted(range(table.width), key=lambda column: fold(table.name(column)) == "weight")
    return _edge_list(table, columns, is_graph, lists_edges)


def _is_a_short_list(table: Table, square: Square, is_graph: bool) -> bool:
    """Tell two or three edges from a matrix of that size, or refuse a table that could be both."""
    if table.width > 3 or square.labelled_twice or has_row_labels(table):
        return False
    if not all(cell.isdigit() for column in (0, 1) for cell in table.column(column)):
        return False
    if len(square.columns) < table.width:
        return True  # the first column counts up, which does not make it a column of labels
    values = square.numbers()
    is_symmetric = (values == values.T).all()
    if not values.diagonal().any() and (is_symmetric or not np.tril(values).any()):
        return False
    if is_graph or not all(cell.lstrip("-").isdigit() for cell in table.column(table.width - 1)):
        return True
    raise table.error(
        f"this could be a matrix or a list of entries; {NAME_AN_EDGE_LIST}, and if it is a "
        "matrix, give its rows and columns the same labels"
    )


def _whole_matrix(square: Square) -> Entries:
    """Read a matrix. If one whole triangle is left empty, it holds zeros."""
    values = square.without_diagonal_marks().numbers(finite=False)
    below = np.tri(len(values), k=-1, dtype=bool)
    for part in (below, below.T, ~(below | below.T)):
        if np.isnan(values[part]).all():
            values[part] = 0.0
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise square.table.unexpected("a finite number", row, square.columns[column])
    rows, columns = values.nonzero()
    labels: list[Hashable] | None = list(square.labels) if square.labels else None
    if square.labels and counts_up(square.labels):
        labels = [int(label) for label in square.labels]
    if labels and len(set(labels)) < len(labels):
        raise square.table.error("two rows have the same label; give each its own")
    weights, name = whole_if_exact(values[rows, columns]), stem(square.table.path)
    return Entries(name, len(values), rows, columns, weights, False, labels=labels)


def _edge_list(table: Table, columns: list[int], is_graph: bool, is_known: bool) -> Entries:
    """Read a line for each edge. The vertices are the numbers that occur, in ascending order."""
    ids = table.numbers(columns[:2])
    for row, column in np.argwhere((ids != np.floor(ids)) | (ids < 0) | (ids >= 2**53))[:1]:
        raise table.unexpected("a whole number from 0 to 2⁵³", row, columns[column])
    weights = whole_if_exact(table.numbers(columns[2:])[:, 0] if columns[2:] else np.ones(len(ids)))
    counts = ids[0, 1], weights[0] if ids[0, 0] == ids[0, 1] else -1
    if not is_known and table.width == 3 and ids[0, 0] == ids.max() and len(ids) - 1 in counts:
        cause = "expected two counts in this header, the size and how many lines follow"
        raise table.error(f"{cause}; {NAME_AN_EDGE_LIST}", 0)
    labels, ends = np.unique(ids.astype(np.int64), return_inverse=True)
    ends, size = ends.reshape(-1, 2), len(labels)
    if is_graph:
        ends.sort(1)
        _, kept, pair = np.unique(ends @ [size, 1], return_index=True, return_inverse=True)
        for row in np.flatnonzero(weights != weights[kept][pair])[:1]:
            earlier = table.lines[kept[pair[row]]]
            cause = f"line {earlier} gives this edge another weight; give it once, with its total"
            raise table.error(cause, row)
        ends, weights = ends[kept], weights[kept]
    u, v = ends.T
    return Entries(stem(table.path), size, u, v, weights, False, labels=labels.tolist())
