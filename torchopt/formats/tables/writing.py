"""CSV that a spreadsheet opens without running users' text as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from numbers import Real

from torchopt.formats.text import write_text
from torchopt.runtime.files import FilePath

_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def format_csv(
    header: Sequence[str],
    rows: Iterable[Iterable[object]],
    separator: str = ",",
    decimal: str = ".",
) -> str:
    """Return CSV text. Numbers keep every digit, None is an empty cell, and the rest is text."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerows([_cell(value, decimal) for value in row] for row in chain([header], rows))
    return text.getvalue()


def write_csv(path: FilePath, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file that Excel opens correctly, with no text taken for a formula.

    Args:
        path: The file to write.
        header: The names of the columns.
        rows: Each row's cells. None is an empty cell.
    """
    text = format_csv(header, rows)
    # Without a byte-order mark, Excel garbles accents.
    write_text(path, text, "utf-8" if text.isascii() else "utf-8-sig")


def unguard(cell: str) -> str:
    """Remove the quote that was put before text which looks like a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _cell(value: object, decimal: str) -> str:
    if value is None:
        return ""
    if not isinstance(value, str) and isinstance(value, int | float | Real):
        return str(value).replace(".", decimal)
    text = str(value).replace("\r", "\n")
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
