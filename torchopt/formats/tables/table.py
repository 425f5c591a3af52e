"""A table's cells, as text or as numbers, with errors that name the file, line and column."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from torchopt.formats.tables.numerals import AmbiguousNumberError, Numerals, is_number
from torchopt.formats.tables.rows import GAP, cells_of, clean
from torchopt.formats.text import excerpt, fold
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath

_CELLS_A_BATCH = 50_000  # one unusual cell sends only this many down the slow path


@dataclass(frozen=True)
class Table:
    """The cells of a file. Rows and columns count from 0, and the header is not a row."""

    path: FilePath
    header: list[str] | None
    rows: list[str] = field(repr=False)  # as `split_rows` gives them
    lines: list[int] = field(repr=False)  # where each row starts in the file
    width: int
    separator: str
    above: dict[int, str] = field(default_factory=dict, repr=False)  # titles and header, by line

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _numerals(self) -> Numerals:
        return Numerals(self.rows, self.separator)

    @cached_property
    def _top(self) -> list[list[str]]:
        return [self.row(row) for row in range(min(len(self), 1000, 10 + 20_000 // self.width))]

    @property
    def decimal(self) -> str:
        """The decimal mark of the file, for writing rows that belong in it."""
        return self._numerals.decimal

    @cached_property
    def cells(self) -> list[list[str]]:
        """Every row's cells."""
        return [self.row(row) for row in range(len(self))]

    def row(self, row: int) -> list[str]:
        """Return a row's cells, padded to the table's width."""
        cells = cells_of(self.rows[row])
        return cells + [""] * (self.width - len(cells))

    def column(self, column: int) -> list[str]:
        """Return a column's cells."""
        if "cells" in vars(self):
            return [row[column] for row in self.cells]
        gaps = GAP * column
        return [clean((row + gaps).split(GAP, column + 1)[column]) for row in self.rows]

    def cell(self, row: int, column: int) -> str:
        """Return one cell's text."""
        cells = self.rows[row].split(GAP, column + 1)
        return clean(cells[column]) if column < len(cells) else ""

    def keeping(self, rows: Iterable[int]) -> "Table":
        """Return the table with only these rows, which keep their line numbers."""
        kept = list(rows)
        return replace(self, rows=[self.rows[i] for i in kept], lines=[self.lines[i] for i in kept])

    def name(self, column: int) -> str:
        """Return a column's name, which is empty if it has none."""
        return self.header[column] if self.header else ""

    def find(self, name: str) -> int:
        """Find a column by name. Letter case and spacing matter only to tell two apart."""
        names = self.header or []
        found = [j for j, other in enumerate(names) if other == name]
        found = found or [j for j, other in enumerate(names) if fold(other) == fold(name)]
        if len(found) > 1:
            raise self.error(f"{len(found)} columns are called {name!r}; rename all but one")
        if not found:
            close = get_close_matches(name, names, n=1)
            hint = f" (did you mean {excerpt(close[0])}?)" if close else ""
            known = ", ".join(map(excerpt, names[:30])) + ", ..." * (len(names) > 30)
            raise self.error(f"there is no column {name!r}{hint}; the header has {known}")
        return found[0]

    def is_numeric(self, column: int) -> bool:
        """Return whether at least half of the filled cells in the top rows hold numbers."""
        filled = [row[column] for row in self._top if row[column]]
        if not filled and len(self._top) < len(self) and self.width < 1000:
            filled = list(filter(None, self.column(column)))
        return bool(filled) and 2 * sum(map(is_number, filled)) >= len(filled)

    def number(self, row: int, column: int) -> float | None:
        """Return the number in a cell, or None if it is empty or holds text."""
        return self._parse(self.cell(row, column), row, column)

    def numbers(self, columns: Sequence[int] | None = None, finite: bool = True) -> np.ndarray:
        """Return floats [rows, columns]. Unless `finite`, inf passes and an empty cell is NaN."""
        columns = range(self.width) if columns is None else columns
        values = np.empty((len(self), len(columns)))
        size = _CELLS_A_BATCH // self.width + 1
        for start in range(0, len(self) if len(columns) else 0, size):
            batch = range(start, min(start + size, len(self)))
            values[start : batch.stop] = self._batch(batch, columns)
        if finite and (bad := ~np.isfinite(values)).any():
            row, position = divmod(int(bad.argmax()), len(columns))
            raise self.unexpected("a finite number", row, columns[position])
        return values

    def filled(self, row: int) -> list[float]:
        """Return the numbers in a row's filled cells."""
        return self._row_numbers(
            row, [j for j, cell in enumerate(cells_of(self.rows[row])) if cell]
        )

    def error(self, cause: str, row: int | None = None, column: int | None = None) -> InputError:
        """Make an error that names the file, and the line and column if they are given."""
        if column is not None:
            name = self.name(column)
            cause = f"column {excerpt(name) if name else column + 1}: {cause}"
        return InputError(cause, self.path, None if row is None else self.lines[row])

    def unexpected(self, expected: str, row: int, column: int) -> InputError:
        """Make an error that says what a cell should hold, and what it does."""
        found = excerpt(cell) if (cell := self.cell(row, column)) else "an empty cell"
        return self.error(f"expected {expected}, found {found}", row, column)

    def _batch(self, batch: range, columns: Sequence[int]) -> np.ndarray | list[list[float]]:
        """Read some rows with NumPy, or cell by cell if it cannot."""
        marks = self._numerals.marks
        rows = self.rows[batch.start : batch.stop]
        if marks.get(".") == "." or not any("." in row for row in rows):
            if marks.get(",") == ".":
                rows = [row.replace(",", ".") for row in rows]
            for fill in (False, True):
                with suppress(ValueError):
                    source = map(self._fill_gaps, rows) if fill else rows
                    return np.loadtxt(
                        source, delimiter=GAP, comments=None, usecols=columns, ndmin=2
                    )
        return [self._row_numbers(row, columns) for row in batch]

    def _fill_gaps(self, row: str) -> str:
        row = GAP + row + GAP * (self.width - row.count(GAP))
        return row.replace(GAP * 2, f"{GAP}nan{GAP}").replace(GAP * 2, f"{GAP}nan{GAP}")[1:-1]

    def _row_numbers(self, row: int, columns: Sequence[int]) -> list[float]:
        cells, values = self.row(row), []
        for column in columns:
            if (value := self._parse(cells[column] or "nan", row, column)) is None:
                raise self.unexpected("a number", row, column)
            values.append(value)
        return values

    def _parse(self, cell: str, row: int, column: int) -> float | None:
        try:
            return self._numerals.parse(cell)
        except AmbiguousNumberError as error:
            raise self.error(str(error), row, column) from None
