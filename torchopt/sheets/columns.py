"""Which columns of a table are parameters.

Plain bookkeeping is left out. Any other column is a parameter, unless something casts doubt on it:
a wrong guess would change the recipe, so then the user is asked.
"""

import re
import shlex
from collections.abc import Collection, Sequence

import numpy as np

from torchopt.bayes.trials.cells import read_numbers
from torchopt.formats.tables import Table, format_csv
from torchopt.formats.text import fold
from torchopt.sheets import names
from torchopt.sheets.relations import find_dependents

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"((19|20)\d\d([-/.]\d\d?[-/.]\d\d?|(0[1-9]|1[0-2])[0-3]\d)|\d\d?[-/. ](\d\d?|{_MONTH})[-/. ]"
    r"(19|20)\d\d)([ T]\d.*)?",
    re.IGNORECASE,
)
_LIKE_A_DATE = re.compile(rf"\d+([-/.])\d+\1\d+.*|\d+:\d\d\b.*|(.*\W)?{_MONTH}(\W.*)?", re.I)
_AMOUNT = re.compile(
    r"[-+]?[\d.,]+ ?(°.?|[CKM]|[mµμnk]?([gLlMmsVW]|mol|bar|Pa)|h|hrs?|hours?|mins?|days?|eq\w*\.?"
    r"|rpm|atm|psi|ppm|(mol|wt) ?%)(/\w+)?"
)


def find_bookkeeping(table: Table, outcomes: Collection[int] = ()) -> dict[int, str]:
    """The columns that are surely no parameters, each with the reason."""
    reasons = {j: _bookkeeping(table, j) for j in range(table.width) if j not in outcomes}
    return {column: reason for column, reason in reasons.items() if reason}


def find_results(table: Table, columns: Sequence[int], outcomes: Sequence[int]) -> dict[int, str]:
    """The columns that are filled in only once a run is over, each with the reason.

    A single gap to the left of the outcome is more likely a slip, and is reported as one.
    """
    waiting = [
        row for row in range(len(table)) if all(table.number(row, j) is None for j in outcomes)
    ]
    return {
        column: "it is empty wherever the outcome is, like another result"
        for column in columns
        if len(waiting) >= (1 if column > min(outcomes) else 2)
        and [row for row, cell in enumerate(table.column(column)) if not cell] == waiting
        and not names.is_setting(table.name(column))
    }


def refuse_doubtful(table: Table, columns: Sequence[int], outcomes: Sequence[int]) -> None:
    """Stop unless all of `columns` are plainly parameters. One that never varies can do no harm."""
    varying = [j for j in columns if len(set(table.column(j))) > 1]
    doubts = {j: why for j in varying if (why := _doubt_of_name(table, j, varying, outcomes))}
    if len(varying := [j for j in varying if j not in doubts]) > 1:
        doubts |= {j: why for j in varying if (why := _doubt_of_cells(table, j, varying))}
    if not doubts:
        refuse_gaps(table, columns)
        doubts = find_dependents(table, varying) or _find_measured(table, varying, outcomes)
    ask_about(table, doubts, columns)


def ask_about(table: Table, doubts: dict[int, str], columns: Sequence[int]) -> None:
    """Name each column in doubt, and the option that settles it either way."""
    if doubts:
        causes = " or ".join(f"{table.name(j)!r} ({doubts[j]})" for j in sorted(doubts))
        ignore = " ".join(f"--ignore {shlex.quote(table.name(j))}" for j in sorted(doubts))
        listed = shlex.quote(format_csv([table.name(j) for j in columns], []).strip())
        raise table.error(
            f"cannot tell whether you choose {causes}. If not, add {ignore}; "
            f"if you do, add --parameters {listed}"
        )


def refuse_chosen_outcome(table: Table, outcomes: Sequence[int]) -> None:
    """A limit on the temperature, taken for an outcome, would leave it blank in every recipe."""
    for column in outcomes:
        if names.is_setting(table.name(column)) and column < max(outcomes):
            raise table.error(
                "this is named like a setting. To limit one, give its range in a --space file; to "
                "raise or lower it, name a copy of the column; if it is measured, add --parameters",
                column=column,
            )


def refuse_gaps(table: Table, columns: Sequence[int]) -> None:
    for column in columns:
        if "" in (cells := table.column(column)):
            value = "0" if table.is_numeric(column) else "none"
            option = f"--ignore {shlex.quote(table.name(column))}"
            cause = f"this cell is empty; type its value, even if {value}, or add {option}"
            raise table.error(cause, cells.index(""), column)


def _bookkeeping(table: Table, column: int) -> str | None:
    name, filled = table.name(column), list(filter(None, table.column(column)))
    is_unique = len(set(filled)) >= 0.8 * len(filled)
    if not filled and (len(table) or not name):
        return "it is empty"
    if not name:
        is_beyond = not any((table.header or [])[column:])
        if not is_beyond and (column or not is_unique) and not _is_sorted(table, column):
            raise table.error("this column has no name; give it one", column=column)
        return "it has no name"
    if fold(name).startswith(names.PREDICTED):
        return "it is an earlier prediction"
    if names.is_remark(name):
        return "it describes the runs"
    has_decimals = any(re.fullmatch(r"\d*[.,]\d*[1-9]", cell) for cell in filled)
    if names.is_numbering(name) and not has_decimals and (is_unique or _is_sorted(table, column)):
        return "it numbers the runs"
    if filled and all(map(_DATE.fullmatch, filled)) and not names.has_unit(name):
        return "it holds dates"
    return None


def _is_sorted(table: Table, column: int) -> bool:
    """Whether whole numbers go up in ones, as those of replicated runs do."""
    numbers = [int(cell) for cell in table.column(column) if cell.isdecimal() and len(cell) < 9]
    return len(numbers) > 1 and set(np.diff(numbers)) <= {0, 1}


def _doubt_of_name(
    table: Table, column: int, varying: Sequence[int], outcomes: Sequence[int]
) -> str | None:
    name = table.name(column)
    if names.is_result(name, [table.name(j) for j in outcomes]):
        return "it is named like a result"
    if all(_AMOUNT.fullmatch(cell) or cell in ("rt", "RT") for cell in table.column(column)):
        return "its units would make it a list of choices; to vary it, move them to the header"
    if names.is_setting(name):
        return None
    if names.is_grouping(name) or names.is_numbering(name):
        return "it is named like bookkeeping"
    if outcomes and varying[0] < min(outcomes) < column:
        return "it comes after the outcome"
    return None


def _doubt_of_cells(table: Table, column: int, varying: Sequence[int]) -> str | None:
    name, cells = table.name(column), list(filter(None, table.column(column)))
    if names.is_setting(name) or names.has_unit(name):
        return None
    if all(cell.isdecimal() and len(cell) < 19 for cell in cells):
        numbers = np.array(cells, dtype=np.int64)
        steps, is_unique = np.diff(numbers), len(set(cells)) == len(cells) > 2
        is_dense = is_unique and len(cells) > 4 and np.ptp(numbers) < 1.3 * len(cells)
        is_rising = is_unique and steps.min() > 0 and np.median(steps) < 2
        if (is_dense or is_rising) and (column == varying[0] or len(cells) > 7):
            return "it counts like a run number"
        if 2000 < numbers.min() > 0.97 * numbers.max():
            return "it looks like a date or a serial number"
    if table.is_numeric(column):
        return None
    if all(map(_LIKE_A_DATE.fullmatch, cells)):
        return "it looks like a date or a time of day"
    if max(len(cell.split()) for cell in cells) > 4:
        return "it looks like free text"
    recipes = {tuple(row[j] for j in varying) for row in table.cells}
    if len(set(cells)) == len(recipes) > (2 if column == varying[0] else 4):
        return "it is different for every recipe, like a label"
    return None


def _find_measured(table: Table, varying: Sequence[int], outcomes: Sequence[int]) -> dict[int, str]:
    """A result with an unknown name stands next to the outcome, and its values do not recur."""
    numeric = [column for column in varying if table.is_numeric(column)]
    if not outcomes or len(varying) < 3 or not numeric or len(table) < 8:
        return {}
    column = min(numeric, key=lambda j: abs(j - outcomes[0]))
    variety = {j: len(set(table.column(j))) / len(table) for j in numeric}
    if variety.pop(column) < 0.85 or names.is_setting(table.name(column)):
        return {}
    if len(variety) > 1 and max(variety.values()) <= 0.6:
        return {column: "unlike the other columns, it never repeats, like a measurement"}
    outcome = np.array([table.number(row, outcomes[0]) for row in range(len(table))], dtype=float)
    pairs = np.stack([read_numbers(table, column), outcome])[:, np.isfinite(outcome)]
    if len(set(pairs[1])) > 6 and abs(np.corrcoef(pairs)[0, 1]) > 0.95:
        return {column: "it moves with the outcome, like another result"}
    return {}
