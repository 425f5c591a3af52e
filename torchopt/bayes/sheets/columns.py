"""Which columns of a table are parameters, and which only label or describe the runs."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import compress

import numpy as np

from torchopt.bayes.sheets.runs import distinct
from torchopt.formats.tables import Table
from torchopt.formats.text import fold

_NUMBERED = r"(run|trial|exp|expt|experiment|evaluation|sample|row|test|batch|lot|serial|std)"
_LABEL = re.compile(
    rf"(run|trial|exp|expt|experiment|evaluation|row|{_NUMBERED} ?(no|nr|num|number|order|#))"
    r"|(.* )?(id|uuid|barcode|date|datetime|timestamp|notes?|comments?|remarks?)"
    r"|#|nr|idx|index|unnamed.*|name|label|description|observations?|operator|status|error"
)
_DATE = re.compile(r"\d{1,4}[-/.](\d{1,2}|[a-z]{3})[-/.]\d{2,4}.*", re.IGNORECASE)
PREDICTED = "predicted "  # starts the names of the columns that `suggest` adds


def without_placeholders(runs: Table, outcome: int) -> Table:
    """`runs`, less the rows that have been given a number or a date and nothing else yet."""
    labels = {j for j in range(runs.width) if _is_label(runs, j)}
    if runs.width - len(labels) > 2:
        labels |= {j for j in range(runs.width) if _counts_rows(runs, j)}
    labels.discard(outcome)
    keep = [any(cell for j, cell in enumerate(row) if j not in labels) for row in runs.cells]
    return replace(
        runs, rows=list(compress(runs.rows, keep)), lines=list(compress(runs.lines, keep))
    )


def parameter_columns(
    table: Table, skip: Collection[int], outcome: int | None = None
) -> tuple[list[int], dict[int, str]]:
    """The parameters among the columns not in `skip`, and why each of the others is not one."""
    columns = [column for column in range(table.width) if column not in {*skip, outcome}]
    reasons = {j: reason for j in columns if (reason := _objection(table, j, outcome))}
    left = [column for column in columns if column not in reasons]
    counters = [column for column in left if _counts_rows(table, column)]
    if len(counters) < len(left):  # alone, 1, 2, 3, ... is a sweep
        reasons |= dict.fromkeys(counters, "it looks like a run number")
    return [column for column in columns if column not in reasons], reasons


def _objection(table: Table, column: int, outcome: int | None) -> str | None:
    name, cells = fold((table.header or [])[column]), table.column(column)
    filled = [cell for cell in cells if cell]
    if not name:
        return "it has no name"
    if name.startswith(PREDICTED):
        return "it is an earlier prediction"
    if _is_label(table, column):
        return "its name is that of a label"
    if 2 * len(filled) <= len(cells):
        return "it is mostly empty"
    if outcome is not None and _waits_for(table, column, outcome):
        return "it is empty wherever the outcome is, like another result"
    if all(map(_DATE.fullmatch, filled)):
        return "it holds dates"
    if table.is_numeric(column):
        return None
    names = distinct(filled)
    repeats = 2 * len(names) <= len(filled) or len(names) < min(len(filled), 7) or len(cells) == 1
    if not repeats or max(len(name.split()) for name in names) > 4:
        return "it looks like free text"
    return None


def _is_label(table: Table, column: int) -> bool:
    words = re.findall(r"[^\W_]+|#", fold((table.header or [])[column]))
    return bool(_LABEL.fullmatch(" ".join(words)))


def _waits_for(table: Table, column: int, outcome: int) -> bool:
    """One gap to the left of the outcome is more likely a slip, and is reported as one."""
    unfinished = [row for row in range(len(table)) if table.number(row, outcome) is None]
    is_empty = not any(table.cell(row, column) for row in unfinished)
    return is_empty and len(unfinished) >= (1 if column > outcome else 2)


def _counts_rows(table: Table, column: int) -> bool:
    """Distinct whole numbers with few gaps, in any order, since the sheet may have been sorted."""
    if not table.is_numeric(column):
        return False
    values = np.array([table.number(row, column) for row in range(len(table))], dtype=float)
    values = values[np.isfinite(values)]
    if len(values) < 3 or (values % 1).any():
        return False
    levels = np.unique(values)
    in_order = (np.diff(values) >= 0).all() and len(levels) >= 0.8 * len(values)
    return (len(levels) == len(values) or in_order) and np.ptp(levels) < 1.3 * len(levels)
