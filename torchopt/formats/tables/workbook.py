"""The rows of an Excel workbook's sheet, as they would be in a CSV file saved from it."""

import re
import warnings
import zipfile
from collections.abc import Iterable
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from typing import Any

from torchopt.formats.tables.rows import GAP, Rows, collect_rows
from torchopt.formats.tables.table import Table
from torchopt.formats.text import MAX_BYTES, fold, normalize
from torchopt.runtime.errors import InputError, choose
from torchopt.runtime.files import FilePath

_UNCALCULATED = "\x02"  # marks the address of a formula that has no value


def workbook_rows(path: FilePath, sheet: str | None = None, naming: str | None = None) -> Rows:
    """Read `sheet`. By default, read the only sheet in use or with a column named `naming`."""
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise InputError("a workbook needs openpyxl: pip install openpyxl", path) from None
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"it unpacks to more than the limit of {MAX_BYTES / 1e9:g} GB")
        with (
            warnings.catch_warnings(action="ignore"),  # of styles and charts, which are not read
            closing(load_workbook(path, read_only=True, data_only=True)) as values,
            closing(load_workbook(path, read_only=True)) as formulas,
        ):
            name = _choose_sheet(values, sheet, naming)
            rows = zip(_cells(values[name]), _cells(formulas[name]), strict=True)
            lines = (GAP.join(map(_calculated_text, *pair)) for pair in rows)
            found = collect_rows(enumerate(lines, 1), ",")
            # Every row of a sheet has every column, so no cell lies beyond the header.
            width = max((row.count(GAP) + 1 for row in found.rows), default=0)
            return found._replace(widths=[width] * len(found.rows))
    except InputError as error:
        raise InputError(str(error), path) from None
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise InputError(f"this is not a readable .xlsx workbook: {error}", path) from None


def _cells(sheet: Any) -> Iterable[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs declare a wrong size, which would cut the table short
    return sheet.iter_rows()


def _choose_sheet(book: Any, sheet: str | None, naming: str | None) -> str:
    """Return the title of the sheet to read, refusing to choose between two that fit."""
    if sheet is not None:
        return choose("sheet", sheet, {page.title: page.title for page in book.worksheets})
    tops = {
        page.title: {fold(_text(cell)) for row in islice(_cells(page), 100) for cell in row} - {""}
        for page in book.worksheets
        if page.sheet_state == "visible"
    }
    used = [name for name, cells in tops.items() if cells]
    found = [name for name in used if fold(naming or "") in tops[name]] or used
    if len(found) > 1:
        sheets = " or ".join(map(repr, found))
        remedy = "keep only one" if naming is None else "choose one with --sheet NAME"
        raise InputError(f"the table could be on the sheet {sheets}; {remedy}")
    return found[0] if found else book.sheetnames[0]


def refuse_uncalculated(table: Table) -> None:
    """Refuse a formula that a script wrote and nothing has calculated, unless it is a side note."""
    for row in (row for row, cells in enumerate(table.rows) if _UNCALCULATED in cells):
        for column, cell in enumerate(table.row(row)):
            is_named = table.header is None or table.name(column)[:1] not in ("", _UNCALCULATED)
            if cell.startswith(_UNCALCULATED) and is_named:
                cause = f"the formula in {cell[1:]} has not been calculated"
                raise table.error(f"{cause}; open the workbook in a spreadsheet and save it")


def _calculated_text(cell: Any, formula: Any) -> str:
    is_missing = formula.data_type == "f" and cell.value is None and cell.data_type == "n"
    return _UNCALCULATED + formula.coordinate if is_missing else _text(cell)


def _text(cell: Any) -> str:
    """Return a cell's text. A number keeps all its digits, and its format's % sign or point."""
    if (value := cell.value) is None or isinstance(value, bool):
        return "" if value is None else str(value).upper()
    if isinstance(value, int | float):
        style = re.sub(r'"[^"]*"|\\.', "", cell.number_format)  # a quoted % does not scale
        digits = f"{100 * value if '%' in style else value:.15g}"
        point = ".0" * ("0.0" in style and digits.lstrip("-").isdigit())
        return digits + point + "%" * ("%" in style)
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return normalize(str(value))
