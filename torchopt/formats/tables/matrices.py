"""Square tables of numbers, with labels above, on the left, in both places or in neither."""

from dataclasses import dataclass, replace

import numpy as np

from torchopt.formats.tables.numerals import is_number
from torchopt.formats.tables.rows import GAP
from torchopt.formats.tables.table import Table
from torchopt.formats.text import excerpt, fold
from torchopt.runtime.errors import InputError


@dataclass(frozen=True)
class Square:
    """A matrix within a table: entry (i, j) lies in row i and column `columns[j]`."""

    table: Table
    columns: list[int]
    labels: list[str] | None
    labelled_twice: bool = False  # above and beside, so it can only be a matrix

    def numbers(self, finite: bool = True) -> np.ndarray:
        """Return the matrix as floats. Unless `finite`, an empty cell is NaN."""
        return self.table.numbers(self.columns, finite)

    def without_diagonal_marks(self) -> "Square":
        """Empty the diagonal cells that hold a dash or a cross, as in a road atlas."""
        rows = list(self.table.rows)
        for i, column in enumerate(self.columns):
            if self.table.cell(i, column) in ("-", "–", "—", "x", "X"):
                cells = rows[i].split(GAP)
                rows[i] = GAP.join([*cells[:column], "nan", *cells[column + 1 :]])
        return replace(self, table=replace(self.table, rows=rows))


def not_square(table: Table, expected: str) -> InputError:
    """Make an error that gives the shape of a table which should have been square."""
    columns = table.width - has_row_labels(table)
    return table.error(f"expected {expected}, found {len(table)} rows of {columns} numbers")


def find_square(table: Table) -> Square | None:
    """Return the matrix that fills `table`, or None if it has another shape."""
    table = _with_numbered_header(table)
    size, header = len(table), table.header
    if size and table.width == size and not has_row_labels(table):
        return Square(table, list(range(size)), header)
    if not 0 < size < table.width:
        return None
    if square := _match_labels(table, 0) or _match_labels(table, table.width - 1):
        return square
    if table.width != size + 1:
        return None

    labels, columns = table.column(0), list(range(1, size + 1))
    if header is not None:
        above, beside = [fold(name) for name in header[1:]], [fold(name) for name in labels]
        if above == beside:
            return Square(table, columns, labels, labelled_twice=True)
        if 2 * len(set(above) & set(beside)) >= size:
            row = next(i for i in range(size) if above[i] != beside[i])
            names = excerpt(labels[row]), excerpt(header[row + 1])
            raise table.error("the row {} should match the column {}".format(*names), row)
    if has_row_labels(table):
        return Square(table, columns, labels)
    if size > 2 and counts_up(labels):
        return Square(table, columns, header[1:] if header else labels)
    return None


def _match_labels(table: Table, side: int) -> Square | None:
    """Match the labels in column `side` to the header's, and return the matrix that they name."""
    position = {fold(name): j for j, name in enumerate(table.header or []) if j != side}
    if fold(table.cell(0, side)) not in position:
        return None
    labels = table.column(side)
    columns = [position.get(fold(label), side) for label in labels]
    others = set(range(table.width)) - {side, *columns}
    if len(others) != table.width - len(table) - 1 or any(map(table.is_numeric, others)):
        return None
    return Square(table, columns, labels, labelled_twice=True)


def has_row_labels(table: Table) -> bool:
    """Return whether the first column holds names, rather than numbers with a slip among them."""
    filled = [cell for row in range(min(len(table), 1000)) if (cell := table.cell(row, 0))]
    return 2 * sum(not is_number(cell) and cell != "-" for cell in filled) > min(len(table), 1000)


def counts_up(cells: list[str]) -> bool:
    """Return whether the cells read 0, 1, 2, ... or 1, 2, 3, ..."""
    first = int(cells[:1] != ["0"])
    return all(cell == str(number) for number, cell in enumerate(cells, first))


def _with_numbered_header(table: Table) -> Table:
    """Make the first row the header if it holds a matrix's labels, even ones like 1, 2, 3."""
    if table.header is not None or len(table) < 2:
        return table
    top = table.row(0)
    if len(table) == table.width:
        # A symmetric matrix repeats its first column too, but then its diagonal is all alike.
        corner = not is_number(top[0]) and top[0] != table.cell(1, 1)
        numbered = not top[0] and len(top) > 3 and counts_up(top[1:])
        labelled = (corner or numbered) and top[1:] == table.column(0)[1:]
    else:
        labelled = len(table) == table.width + 1 and len(top) > 2 and counts_up(top)
    if not labelled:
        return table
    return replace(table, header=top, rows=table.rows[1:], lines=table.lines[1:])
