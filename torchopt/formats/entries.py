"""Read a square matrix from a table that has no header of counts.

Such a table is a list of edges, `u v` or `u v weight`, or else the whole matrix. The vertices of a
list are whole numbers or names.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from torchopt.formats.blocks import whole_if_exact
from torchopt.formats.tables import Table
from torchopt.formats.tables.matrices import Square, counts_up, find_square, has_row_labels
from torchopt.formats.tables.rows import cells_of
from torchopt.formats.text import fold, stem
from torchopt.runtime.errors import InputError

NAME_AN_EDGE_LIST = "if each line is an edge, end the file's name in .edges"
END_COLUMNS = (["source", "target"], ["from", "to"])  # as NetworkX and Gephi, or igraph, write them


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
    for ends in END_COLUMNS:
        if len(table) and set(ends) <= set(names) and ("weight" in names or table.width == 2):
            columns = [table.find(name) for name in (*ends, "weight") if name in names]
            return _edge_list(table, columns, is_graph, is_known=True)
    columns = sorted(range(table.width), key=lambda column: fold(table.name(column)) == "weight")
    may_be_a_list = len(table) > 0 and table.width in (2, 3)
    if may_be_a_list and not any(map(table.is_numeric, columns[:2])):
        return _edge_list(_with_edges_above(table, lists_edges), columns, is_graph, is_known=True)
    square = None if lists_edges else find_square(table)
    if square and not _is_a_short_list(table, square, is_graph):
        return _whole_matrix(square)
    if not may_be_a_list or (has_row_labels(table) and not lists_edges):
        raise table.error(
            "expected a square matrix, or a line 'u v' or 'u v weight' for each edge, with two "
            f"whole numbers or two names; found {len(table):,} rows of {table.width:,} cells"
        )
    return _edge_list(table, columns, is_graph, lists_edges)


def _with_edges_above(table: Table, lists_edges: bool) -> Table:
    """Put back the edges between two names that the table's reader took for its header."""
    pairs = {line: cells for line, row in table.above.items() if len(cells := cells_of(row)) == 2}
    pairs = {line: cells for line, cells in pairs.items() if [*map(fold, cells)] not in END_COLUMNS}
    if not pairs:
        return table
    uses = Counter(name for cells in (*pairs.values(), *table.cells) for name in cells)
    for line, (u, v) in pairs.items():
        if uses[u] == uses[v] == 1 and not lists_edges:
            remedy = f"{NAME_AN_EDGE_LIST}, or else call the columns source and target"
            raise InputError(f"this line could be a header or an edge; {remedy}", table.path, line)
    rows = [table.above[line] for line in pairs] + table.rows
    return replace(table, header=None, rows=rows, lines=[*pairs, *table.lines])


def _is_a_short_list(table: Table, square: Square, is_graph: bool) -> bool:
    """Return whether two or three rows list edges and not a matrix. Refuse them if in doubt."""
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
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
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
    """Read an edge from each line. `is_known` says that the first line cannot be a header."""
    has_names = not all(map(table.is_numeric, columns[:2]))
    labels, ends = (_named_ends if has_names else _numbered_ends)(table, columns[:2])
    weights = table.numbers(columns[2:])[:, 0] if columns[2:] else np.ones(len(ends))
    weights, size = whole_if_exact(weights), len(labels)
    if not is_known and table.width == 3:
        u, v = (labels[end] for end in ends[0])
        if u == labels[-1] and len(ends) - 1 in (v, weights[0] if u == v else -1):
            cause = "expected two counts in this header, the size and how many lines follow"
            raise table.error(f"{cause}; {NAME_AN_EDGE_LIST}", 0)
    if is_graph:
        ends.sort(1)
        _, kept, pair = np.unique(ends @ [size, 1], return_index=True, return_inverse=True)
        if (differs := weights != weights[kept][pair]).any():
            row = int(differs.argmax())
            earlier = table.lines[kept[pair[row]]]
            cause = f"line {earlier} gives this edge another weight; give it once, with its total"
            raise table.error(cause, row)
        ends, weights = ends[kept], weights[kept]
    return Entries(stem(table.path), size, ends[:, 0], ends[:, 1], weights, False, labels=labels)


def _numbered_ends(table: Table, columns: list[int]) -> tuple[list[Hashable], np.ndarray]:
    """Return the numbers that occur, in ascending order, and each edge's positions among them."""
    ids = table.numbers(columns)
    if (is_wrong := (ids != np.floor(ids)) | (ids < 0) | (ids >= 2**53)).any():
        row, side = np.argwhere(is_wrong)[0]
        raise table.unexpected("a whole number from 0 to 2⁵³", row, columns[side])
    labels, ends = np.unique(ids.astype(np.int64), return_inverse=True)
    return labels.tolist(), ends.reshape(-1, 2)


def _named_ends(table: Table, columns: list[int]) -> tuple[list[Hashable], np.ndarray]:
    """Return the names that occur, sorted, and each edge's positions among them."""
    sides = [table.column(column) for column in columns]
    for column, names in zip(columns, sides, strict=True):
        if "" in names:
            raise table.unexpected("the name of a vertex", names.index(""), column)
    positions = {name: k for k, name in enumerate(sorted({*sides[0], *sides[1]}))}
    return [*positions], np.column_stack([[positions[name] for name in names] for names in sides])
