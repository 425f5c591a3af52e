"""Finding the numbers in a table that look mistyped, so that the user can check them."""

from collections.abc import Sequence

import numpy as np

from torchopt.formats.tables import Table
from torchopt.formats.tables.cells import is_percent

_LEAST = 4  # different values that must remain, to say what is usual
_NAMED = 5  # rows that are pointed out one by one
_RARE = 0.1  # the share of a column that can stand apart
_OVERSHOOT = 1.1  # the factor by which a real measurement may pass a ceiling, as a yield of 103%


def find_outliers(values: Sequence[float], ceiling: float = np.inf) -> dict[int, str]:
    """Return the rows whose values stand apart from the rest, each with a sentence that says so.

    They are the few beyond a gap that is wider than the range of all the others; the fewer the
    others, the wider it must be. `ceiling` is a value that is seldom passed, such as 100%.
    """
    numbers = np.array(values, dtype=float)
    finite = np.sort(numbers[np.isfinite(numbers)])
    if len(set(finite)) <= _LEAST:
        return {}
    low, high = -_last_usual(-finite[::-1], np.inf), _last_usual(finite, ceiling)
    rows = np.flatnonzero(np.isfinite(numbers) & ((numbers < low) | (numbers > high)))
    usual = f"the others go from {low:g} to {high:g}"
    warnings = {int(row): f"check {numbers[row]:g}, since {usual}" for row in rows[:_NAMED]}
    if len(rows) > _NAMED:
        warnings[int(rows[_NAMED - 1])] += f"; {len(rows) - _NAMED} later rows stand apart too"
    return warnings


def describe_outliers(table: Table, column: int) -> list[str]:
    """Return a warning, with its file and line, for each outlier in a column of a file."""
    has_signs = is_percent(table, column)
    numbers = np.array([table.number(row, column) for row in range(len(table))], dtype=float)
    ceiling = 100 if has_signs or "%" in table.name(column) else np.inf
    outliers = find_outliers((numbers * (100 if has_signs else 1)).tolist(), ceiling)
    return [str(table.error(cause, row, column)) for row, cause in outliers.items()]


def _last_usual(rising: np.ndarray, ceiling: float) -> float:
    """Return the greatest of the sorted values that is not an outlier above the rest."""
    for count in range(max(int(_RARE * len(rising)), 1), 0, -1):
        others, first = rising[:-count], rising[-count]
        is_far = first - others[-1] > (1 + 10 / len(others)) * np.ptp(others)
        if (is_far or others[-1] <= ceiling < first / _OVERSHOOT) and len(set(others)) >= _LEAST:
            return float(others[-1])
    return float(rising[-1])
