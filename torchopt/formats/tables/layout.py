"""Read a table from a file, finding its header and skipping any title."""

import re
from collections.abc import Callable

from torchopt.formats.tables.numerals import is_number
from torchopt.formats.tables.rows import GAP, Rows, cells_of, clean, split_rows
from torchopt.formats.tables.table import Table
from torchopt.formats.tables.workbook import refuse_uncalculated, workbook_rows
from torchopt.formats.text import excerpt, fold, read_text, suffix
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath

MAX_CELLS = 400_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")  # the last two, only to be refused by name
NAME_THE_ENCODING = ", or name its encoding, as in --encoding cp1252 (encoding= in Python)"
_TOP = 30  # rows in which to look for the header
_NO_VALUE = re.compile(
    r"n[/.]?[ad]\.?|null|none|tb[acd]|todo|unknown|missing|#\S+[!?]|#n/a", re.IGNORECASE
)
_SUMMARY = re.compile(r"(?i:(grand |sub)?totals?|average|avg|std\.? ?dev)\.?:?|(Mean|Sum):?")


def read_table(
    path: FilePath,
    header: bool | str = False,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    is_spare: Callable[[list[str]], bool] | None = None,
) -> Table:
    """Read a table from text, or from a `sheet` of a workbook.

    Args:
        path: The file.
        header: True if there must be a header, or the name of a column, which helps to find it.
            By default a header is recognised if there is one.
        encoding: The text's encoding, if it is not UTF-8.
        sheet: The name of a workbook's sheet. By default, the only one that fits.
        is_spare: Says whether a row's cells beyond the header may be dropped. By default they are
            an error.

    Returns:
        The table, which gives its cells as text or as numbers, and each row's line.
    """
    if suffix(path) in WORKBOOKS:
        found = workbook_rows(path, sheet, header if isinstance(header, str) else None)
        refuse_uncalculated(table := _lay_out(found, path, header, is_spare))
        return table
    if sheet is not None:
        raise InputError("only an .xlsx workbook has sheets", path)
    found = split_rows(read_text(path, encoding, NAME_THE_ENCODING), path)
    return _lay_out(found, path, header, is_spare)


def parse_table(text: str, path: FilePath) -> Table:
    """Read a table from text that came from `path`."""
    return _lay_out(split_rows(text, path), path, False, None)


def _lay_out(
    found: Rows, path: FilePath, header: bool | str, is_spare: Callable[[list[str]], bool] | None
) -> Table:
    """Find the header and the data among the rows."""
    found = _without_margin(found)
    if not found.rows:
        raise InputError("every cell is empty", path)
    top, named = _row_naming(found, header) or _find_top(found, bool(header))
    names = cells_of(found.rows[top])
    if header and not named and not any(map(_is_word, names)):
        raise InputError("expected a header that names the columns", path, found.lines[top])

    start = top + bool(header or named)
    rows, lines = found.rows[start:], found.lines[start:]
    if is_spare is not None:
        rows = [_without_spare(row, len(names), is_spare) for row in rows]
    widths = [row.count(GAP) + 1 for row in rows]
    width = max([len(names), *widths])
    if len(rows) * width > MAX_CELLS:
        raise InputError(f"the table has more than the limit of {MAX_CELLS:,} cells", path)
    if start == top:
        return _refuse_summary(Table(path, None, rows, lines, width, found.separator))

    if width == len(names) + 1 and names == [clean(row.partition(GAP)[0]) for row in rows]:
        names.insert(0, "")  # a labelled matrix with no corner cell
    elif width > found.widths[top]:
        cause = f"this row has {width} cells, but the header on line {found.lines[top]} has "
        hint = "; put quotes around a cell that holds a comma" if found.separator == "," else ""
        raise InputError(f"{cause}{len(names)}{hint}", path, lines[widths.index(width)])
    names += [""] * (width - len(names))
    above = dict(zip(found.lines[:start], found.rows[:start], strict=True))
    return _refuse_summary(Table(path, names, rows, lines, width, found.separator, above))


def _without_margin(found: Rows) -> Rows:
    """Drop the empty columns on the left, as when a table starts in a spreadsheet's column B."""
    if not found.rows or not all(row.startswith(GAP) for row in found.rows):
        return found
    margin = min(len(row) - len(row.lstrip(GAP)) for row in found.rows)
    rows, widths = [row[margin:] for row in found.rows], [n - margin for n in found.widths]
    return found._replace(rows=rows, widths=widths)


def _without_spare(row: str, width: int, is_spare: Callable[[list[str]], bool]) -> str:
    cells = row.split(GAP, width)
    is_cut = len(cells) > width and is_spare(cells_of(cells[width]))
    return GAP.join(cells[:width]) if is_cut else row


def _row_naming(found: Rows, column: bool | str) -> tuple[int, bool] | None:
    """Find the header as the row that has a cell named `column`, or return None."""
    top = [cells_of(row) for row in found.rows[:_TOP]]
    rows = [i for i, cells in enumerate(top) if fold(str(column)) in map(fold, cells)]
    if not isinstance(column, str) or not rows:
        return None
    return next((i for i in rows if len(top[i]) > 2), rows[-1]), True


def _find_top(found: Rows, required: bool) -> tuple[int, bool]:
    """Return the table's first row, and whether that is a header."""
    if cells_of(found.rows[0])[:3] == ["", "0", "1"]:
        return 0, True  # pandas numbers the columns that have no names
    filled = [[cell for cell in cells_of(row) if cell] for row in found.rows[:_TOP]]
    usual = sorted(map(len, filled))[len(filled) // 2]
    if not (candidates := _rows_of_words(filled, usual)):
        return 0, False

    def follows_gap(row: int) -> bool:
        return row > 0 and found.lines[row] > found.lines[row - 1] + 1

    def fullness(row: int) -> int:
        """Count the columns that a row would name, if it were the header."""
        has_corner = found.rows[row].startswith(GAP) and len(filled[row]) > 1
        data = found.widths[candidates[-1] + 1 : _TOP] or found.widths
        return min(len(filled[row]) + has_corner, max(data))

    best = max(candidates, key=lambda row: (fullness(row), not required and follows_gap(row)))
    if len(filled[best]) > 1 or usual == 1:
        return best, True
    last = candidates[-1]  # only titles; but a name with empty cells beside it may be a row
    is_on_top = last + 1 < len(filled) and candidates == list(range(last + 1))
    if is_on_top and (required or found.widths[last] == 1 or follows_gap(last + 1)):
        return last + 1, False
    return 0, found.rows[0].startswith(GAP)


def _rows_of_words(filled: list[list[str]], usual: int) -> list[int]:
    """Return the rows above the data that could be a title or a header.

    `filled` holds each row's cells that are not empty, of which most rows have `usual`.
    """
    words, rows = [sum(map(_is_word, cells[:50])) for cells in filled], []
    for row, cells in enumerate(filled):
        below = words[row + 1] if row + 1 < len(words) else words[row]
        if words[row] == len(cells[:50]) or (words[row] >= below + 2 and len(cells) >= usual):
            rows.append(row)
        elif len(cells) >= usual or not (cells and _is_word(cells[0])):
            break  # data; a shorter row, such as "Runs, 12", may still belong to a title
    return rows


def _is_word(cell: str) -> bool:
    """Return whether a cell could name a column."""
    has_letter = any(character.isalpha() or character == "#" for character in cell)
    return has_letter and not is_number(cell) and not _NO_VALUE.fullmatch(cell)


def _refuse_summary(table: Table) -> Table:
    """Refuse a table that ends in a row of totals or averages, which would pass for data."""
    for row in range(max(len(table) - 8, 1), len(table)):
        column, label = next(((j, c) for j, c in enumerate(table.row(row)) if c), (0, ""))
        is_beside = table.header is not None and not any(table.header[column:])
        if _SUMMARY.fullmatch(label) and table.column(column).count(label) == 1 and not is_beside:
            raise table.error(summary_row(label), row)
    return table


def summary_row(label: str) -> str:
    """Return the complaint about a row of totals or averages."""
    return f"the row {excerpt(label)} looks like a summary of the others; delete or rename it"
