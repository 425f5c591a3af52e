"""Read runs of numbers inside the benchmark libraries' files.

NumPy's parser reads them; only text that it rejects goes through the slower table reader, which
knows other separators and decimal commas, or else names the bad cell.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from torchopt.formats.tables import Table
from torchopt.formats.tables.rows import GAP, split_rows
from torchopt.formats.text import excerpt
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath

MAX_SIZE = 10_000_000  # cities, vertices or variables
NUMBERED_LINE = re.compile(r'^[^\S\n]*+"?[-+]?\d.*', re.MULTILINE)
_CHUNK = 1 << 18  # characters parsed at once
_SPACE = re.compile(r"\s")
_FILLED_LINE = re.compile(r"^(?:[^\S\n]|[,;|])*+\S", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    """Holds the text of part of a file, which starts on `line`, and parses its numbers."""

    text: str = field(repr=False)
    path: FilePath
    line: int = 1

    def numbers(self) -> np.ndarray:
        """Return every number in order, however they are spread over lines. NaN is refused."""
        parts = [chunk._stream() for chunk in self._chunks()]
        values = np.concatenate(parts) if parts else np.empty(0, np.int64)
        if values.dtype.kind == "f" and (missing := np.isnan(values)).any():
            raise self.error_at_number("expected a number, found NaN", int(missing.argmax()))
        return values

    def rows(self, width: int, layout: str) -> np.ndarray:
        """Return finite numbers as `[lines, width]`. An error quotes `layout` as the form due."""
        parts = [chunk._grid(width, layout) for chunk in self._chunks()]
        return np.concatenate(parts) if parts else np.empty((0, width), np.int64)

    def split_first_line(self) -> tuple["Block", "Block"]:
        """Return the first line that starts with a number, past any title, and the rest."""
        found = NUMBERED_LINE.search(self.text)
        if found is None:
            raise InputError("no line starts with a number", self.path)
        line = self.line + self.text.count("\n", 0, found.start())
        first = re.sub(r"[,;]", " ", found[0])
        return Block(first, self.path, line), Block(self.text[found.end() :], self.path, line)

    def error(self, cause: str) -> InputError:
        return InputError(cause, self.path, self.line)

    def error_at_row(self, cause: str, row: int) -> InputError:
        return InputError(cause, self.path, self.line_of_row(row))

    def error_at_number(self, cause: str, index: int) -> InputError:
        for chunk in self._chunks():
            table = chunk._table()
            for row, line in enumerate(table.lines):
                if (index := index - sum(map(bool, table.row(row)))) < 0:
                    return InputError(cause, self.path, line)
        return self.error(cause)

    def line_of_row(self, row: int) -> int:
        found = next(islice(_FILLED_LINE.finditer(self.text), row, None), None)
        return self.line + (self.text.count("\n", 0, found.start()) if found else 0)

    def _chunks(self) -> Iterator["Block"]:
        start, line = 0, self.line
        while start < len(self.text):
            end = self.text.find("\n", start + _CHUNK, start + 2 * _CHUNK) + 1
            if not end:  # the last chunk, or a whole matrix on one line
                space = _SPACE.search(self.text, start + 2 * _CHUNK)
                end = space.end() if space else len(self.text)
            text, start = self.text[start:end], end
            if not text.isspace():
                yield Block(text, self.path, line)
            line += text.count("\n")

    def _stream(self) -> np.ndarray:
        lines = self.text.split("\n")
        if (plain := _load(lines)) is not None or (plain := _load([" ".join(lines)])) is not None:
            return plain.ravel()
        table = self._table()
        return whole_if_exact(np.array([x for row in range(len(table)) for x in table.filled(row)]))

    def _grid(self, width: int, layout: str) -> np.ndarray:
        plain = _load(self.text.split("\n"))
        if plain is not None and plain.shape[1] == width and np.isfinite(plain).all():
            return plain
        table = self._table()
        for row, cells in enumerate(table.rows):
            if cells.count(GAP) + 1 != width:
                found = excerpt(cells.replace(GAP, table.separator))
                raise table.error(f"expected {layout}, found {found}", row)
        return whole_if_exact(table.numbers(range(width)))

    def _table(self) -> Table:
        rows, lines, _, separator = split_rows(self.text, self.path, self.line)
        width = max((row.count(GAP) + 1 for row in rows), default=1)
        return Table(self.path, None, rows, lines, width, separator)


def check_size(size: float, what: str, block: Block) -> int:
    """Check a count from a header, before anything is allocated for it."""
    if not 1 <= size <= MAX_SIZE or size != int(size):
        raise block.error(f"{what} must be a whole number from 1 to {MAX_SIZE:,}, not {size:,.15g}")
    return int(size)


def whole_if_exact(values: np.ndarray) -> np.ndarray:
    """Return the values as int64 if that changes none of them."""
    exact = max(values.max(initial=0), -values.min(initial=0)) <= 2**53
    if exact and ((whole := values.astype(np.int64)) == values).all():
        return whole
    return values


def _load(lines: list[str]) -> np.ndarray | None:
    for dtype in (np.int64, np.float64):
        with suppress(ValueError):
            return np.loadtxt(lines, dtype, comments=None, ndmin=2)
    return None
