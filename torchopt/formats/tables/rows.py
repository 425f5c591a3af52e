"""Splitting text into rows of cells.

A row is kept as one string, with `GAP` between its cells: as separate strings, the cells of a
large matrix would take ten times the memory of its file.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from torchopt.formats.tables.writing import unguard
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath

GAP = "\x01"

_BLANK = f"{GAP} \t\n\xa0"
_SEP_LINE = re.compile(r'"?sep=.*', re.IGNORECASE)  # tells Excel the separator
_CODE_FENCE = re.compile(r"```(?<![^\n]```)\w* *$", re.MULTILINE)
_SPACED_NUMBERS = re.compile(r"\S+(?<!,)(?: +[-+]?\d[-+.,\deE]*+(?<!,))+")


class Rows(NamedTuple):
    """A file's rows that are not blank, with their line numbers."""

    rows: list[str]  # none is empty, or ends in an empty cell
    lines: list[int]
    widths: list[int]  # how many cells were written, empty ones included
    separator: str


def split_rows(text: str, path: FilePath, first_line: int = 1) -> Rows:
    """Find the separator of the text, and split it into rows."""
    text = text.replace("\0", "").replace(GAP, "")
    text = _CODE_FENCE.sub("", text[hint.end() :] if (hint := _SEP_LINE.match(text)) else text)
    separator = _find_separator(text)
    source = _lines(text)
    records: Iterator[tuple[int, str]]
    if separator == " ":
        source = (" ".join(line.removeprefix("# ").split()) for line in source)
    if '"' in text:
        records = _quoted_records(source, separator, path, first_line)
    else:  # no cell need become a string of its own
        records = enumerate((line.replace(separator, GAP) for line in source), first_line)
    return collect_rows(records, separator)


def collect_rows(records: Iterator[tuple[int, str]], separator: str) -> Rows:
    """Keep the rows that are not blank, given each line's number and cells."""
    found = Rows([], [], [], separator)
    for line, record in records:
        if row := record.rstrip(_BLANK):
            found.rows.append(row)
            found.lines.append(line)
            found.widths.append(record.count(GAP) + 1)
    return found


def cells_of(row: str) -> list[str]:
    """Split a row into clean cells."""
    return [clean(cell) for cell in row.split(GAP)]


def clean(cell: str) -> str:
    """Remove the spaces around a cell, and the quote that kept it from being a formula."""
    cell = cell.strip()
    return unguard(cell) if "'" in cell else cell


def _lines(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def _quoted_records(
    source: Iterator[str], separator: str, path: FilePath, first_line: int
) -> Iterator[tuple[int, str]]:
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    line = first_line
    with suppress(csv.Error):  # raised for a cell of over 100 kB
        for cells in reader:
            if "\n" in (record := GAP.join(cells)) and _swallows_rows(cells, separator):
                break
            yield line, record
            line = first_line + reader.line_num
        else:
            return
    raise InputError('a cell does not end; is a closing " missing?', path, line)


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Return whether a quote left open took in whole rows, rather than the lines of a note."""
    gaps = max(len(cells) - 1, 1)
    below = [cell.strip().split("\n")[1:] for cell in cells]
    return any(rows and all(row.count(separator) >= gaps for row in rows if row) for rows in below)


def _find_separator(text: str) -> str:
    """Return the separator that most lines hold. A comma loses a tie, as it may be decimal."""
    top = "".join(line[:1000] + "\n" for line in islice(filter(str.strip, _lines(text)), 50))
    top = re.sub(r'"[^"]*"', "0", top).replace(",\t", ",")
    lines = [line.strip() for line in top.split("\n") if line.strip()]
    holding = {mark: [line for line in lines if mark in line] for mark in "\t;|, "}
    best = max("\t;|,", key=lambda mark: len(holding[mark]))
    if best == "," and all(_SPACED_NUMBERS.fullmatch(line) for line in holding[","]):
        return " " if holding[" "] else ","
    if best == "\t" and any(_SPACED_NUMBERS.fullmatch(line) for line in lines):
        return " "  # tabs on some lines and spaces on others
    return " " if 2 * len(holding[best]) < len(holding[" "]) else best
