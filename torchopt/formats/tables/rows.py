"""Text to rows of cells.

A row is kept as one string, with `GAP` between its cells: as separate strings, the cells of a
large matrix would take ten times the memory of its file.
"""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from torchopt.formats.tables.writing import unguard
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath

GAP = "\x01"

_BLANK = f"{GAP} \t\n\xa0"
_WRAPPER = re.compile(r'```\w*\s*|"?sep=."?\s*', re.IGNORECASE)  # code fences, Excel's first line
_SPACED_NUMBERS = re.compile(r"\S+(?<!,)(?: +[-+]?\d[-+.,\deE]*+(?<!,))+")


class Rows(NamedTuple):
    rows: list[str]  # none is empty, or ends in an empty cell
    lines: list[int]
    widths: list[int]  # how many cells were written, empty ones included
    separator: str


def split_rows(text: str, path: FilePath, first_line: int = 1) -> Rows:
    text = text.replace("\0", "").replace(GAP, "")
    separator = _find_separator(text)
    source = _lines(text)
    if separator == " ":
        source = (" ".join(line.removeprefix("# ").split()) for line in source)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    found = Rows([], [], [], separator)
    line = first_line
    try:
        for cells in reader:
            if row := GAP.join(cells).rstrip(_BLANK):
                if "\n" in row:
                    _check_quotes(cells, separator)
                found.rows.append(row)
                found.lines.append(line)
                found.widths.append(len(cells))
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError('a cell does not end; is a closing " missing?', path, line) from None
    return found


def cells_of(row: str) -> list[str]:
    return [clean(cell) for cell in row.split(GAP)]


def clean(cell: str) -> str:
    cell = cell.strip()
    return unguard(cell) if "'" in cell else cell


def _lines(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        line, start = text[start:end], end
        yield "" if _WRAPPER.fullmatch(line) else line


def _check_quotes(cells: list[str], separator: str) -> None:
    """A quote left open swallows the rows below it, which a note of several lines does not."""
    for cell in cells:
        _, *below = cell.rstrip("\n").split("\n")
        if below and all(line.count(separator) >= max(len(cells) - 1, 1) for line in below if line):
            raise csv.Error


def _find_separator(text: str) -> str:
    """The mark that the most lines hold. Commas lose a tie, as they may be decimal commas."""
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
