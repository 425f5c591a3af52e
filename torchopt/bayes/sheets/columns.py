"""Which columns of a table are parameters, and which only label or describe the runs."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from torchopt.bayes.sheets.runs import distinct
from torchopt.formats.tables import Table
from torchopt.formats.tables.table import fold

_NUMBERED = r"(run|trial|exp|expt|experiment|evaluation|sample|row|test|batch|lot|serial|std)"
_LABEL = re.compile(
    rf"(run|trial|exp|expt|experiment|evaluation|row|{_NUMBERED} ?(no|nr|num|number|order|#))"
    r"|(.* )?(id|uuid|barcode|date|datetime|timestamp|notes?|comments?|remarks?)"
    r"|#|nr|idx|index|unnamed.*|name|label|description|observations?|operator|status|error"
)
_DATE = re.compile(r"\d{1,4}[-/.](\d{1,2}|[a-z]{3})[-/.]\d{2,4}.*", re.IGNORECASE)
PREDICTED = "predicted "  # starts the names of the columns that `suggest` adds


def parameter_columns(
    table: Table, skip: Collection[int], unfinished: Sequence[bool] = ()
) -> tuple[list[int], dict[int, str]]:
    """The parameters among the columns not in `skip`, and why each of the others is not one.

    `unfinished` tells which rows have no outcome.
    """
    columns = [column for column in range(table.width) if column not in skip]
    reasons = {j: reason for j in columns if (reason := _objection(table, j, unfinished))}
    left = [column for column in columns if column not in reasons]
    counters = [column for column in left if _counts_rows(table, column)]
    if len(counters) < len(left):  # alone, 1, 2, 3, ... is a sweep
        reasons |= dict.fromkeys(counters, "it looks like a run number")
    return [column for column in columns if column not in reasons], reasons


def _objection(table: Table, column: int, unfinished: Sequence[bool]) -> str | None:
    name, cells = fold((table.header or [])[column]), table.column(column)
    filled = [cell for cell in cells if cell]
    if not name:
        return "it has no name"
    if name.startswith(PREDICTED):
        return "it is an earlier prediction"
    if _LABEL.fullmatch(re.sub(r"[\W_]+(?<!#)", " ", name).strip()):
        return "its name is that of a label"
    if 2 * len(filled) <= len(cells):
        return "it is mostly empty"
    if any(unfinished) and not any(c for c, u in zip(cells, unfinished, strict=True) if u):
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
