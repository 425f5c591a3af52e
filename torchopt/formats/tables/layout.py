"""Where the table lies in a file: below any title, with or without a header."""

import re

from torchopt.formats.tables.numerals import is_number
from torchopt.formats.tables.rows import GAP, Rows, cells_of, clean, split_rows
from torchopt.formats.tables.table import Table
from torchopt.formats.text import excerpt, read_text
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath

MAX_CELLS = 400_000_000
_TOP = 30  # rows in which to look for the header
_NO_VALUE = re.compile(r"n/?a|null|none|#\S+[!?]|#n/a", re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def read_table(path: FilePath, header: bool = False) -> Table:
    """Read a table. A header is recognised if there is one; with `header=True` there must be."""
    return parse_table(read_text(path), path, header)


def parse_table(text: str, path: FilePath, header: bool = False) -> Table:
    found = _without_margin(split_rows(text, path))
    if not found.rows:
        raise InputError("every cell is empty", path)
    top, named = _find_top(found, header)
    names = cells_of(found.rows[top])
    if header and not named and not any(map(_is_word, names)):
        raise InputError("expected a header that names the columns", path, found.lines[top])

    start = top + (header or named)
    rows, lines = found.rows[start:], found.lines[start:]
    widths = [row.count(GAP) + 1 for row in rows]
    width = max([len(names), *widths])
    if len(rows) * width > MAX_CELLS:
        raise InputError(f"the table has more than the limit of {MAX_CELLS:,} cells", path)
    if start == top:
        return _refuse_totals(Table(path, None, rows, lines, width, found.separator))

    if width == len(names) + 1 and names == [clean(row.partition(GAP)[0]) for row in rows]:
        names.insert(0, "")  # a labelled matrix with no corner cell
    elif width > found.widths[top]:
        cause = f"this row has {width} cells, but the header on line {found.lines[top]} has "
        hint = "; put quotes around a cell that holds a comma" if found.separator == "," else ""
        raise InputError(f"{cause}{len(names)}{hint}", path, lines[widths.index(width)])
    names += [""] * (width - len(names))
    return _refuse_totals(Table(path, names, rows, lines, width, found.separator))


def _without_margin(found: Rows) -> Rows:
    """Drop the empty columns on the left, as when a table starts in a spreadsheet's column B."""
    if not found.rows or not all(row.startswith(GAP) for row in found.rows):
        return found
    margin = min(len(row) - len(row.lstrip(GAP)) for row in found.rows)
    rows, widths = [row[margin:] for row in found.rows], [n - margin for n in found.widths]
    return found._replace(rows=rows, widths=widths)


def _find_top(found: Rows, required: bool) -> tuple[int, bool]:
    """The table's first row, and whether that is a header."""
    if cells_of(found.rows[0])[:3] == ["", "0", "1"]:
        return 0, True  # pandas numbers the columns that have no names
    filled = [[cell for cell in cells_of(row) if cell] for row in found.rows[:_TOP]]
    words = [sum(map(_is_word, cells[:50])) for cells in filled]
    usual = sorted(map(len, filled))[len(filled) // 2]

    candidates = []
    for row, cells in enumerate(filled):
        below = words[row + 1] if row + 1 < len(words) else words[row]
        if words[row] == len(cells[:50]) or (words[row] >= below + 2 and len(cells) >= usual):
            candidates.append(row)
        elif len(cells) >= usual or not (cells and _is_word(cells[0])):
            break  # data; a shorter row, such as "Runs, 12", may still belong to a title

    def follows_gap(row: int) -> bool:
        return row > 0 and found.lines[row] > found.lines[row - 1] + 1

    if not candidates:
        return 0, False
    best = max(candidates, key=lambda row: (len(filled[row]), not required and follows_gap(row)))
    if len(filled[best]) > 1 or usual == 1:
        return best, True
    last = candidates[-1]  # only titles; but a name with empty cells beside it may be a row
    alone = (
        required or found.widths[last] == 1 or (last + 1 < len(filled) and follows_gap(last + 1))
    )
    if alone and last + 1 < len(filled) and candidates == list(range(last + 1)):
        return last + 1, False
    return 0, found.rows[0].startswith(GAP)


def _is_word(cell: str) -> bool:
    """Whether a cell could name a column."""
    has_letter = any(character.isalpha() or character == "#" for character in cell)
    return has_letter and not is_number(cell) and not _NO_VALUE.fullmatch(cell)


def _refuse_totals(table: Table) -> Table:
    """A last row of totals would otherwise pass for data."""
    label = table.cell(len(table) - 1, 0) if len(table) > 1 else ""
    if _TOTAL.fullmatch(label) and table.column(0).count(label) == 1:
        cause = f"the row {excerpt(label)} looks like a sum of the others; delete or rename it"
        raise table.error(cause, len(table) - 1)
    return table
