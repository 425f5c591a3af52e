"""The space of the columns that the user has named. It reaches no further than their values do."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np

from torchopt.bayes.space import Categorical, Integer, Linear, Mixture, Parameter, Real, Space
from torchopt.bayes.trials.outliers import find_outliers_in
from torchopt.formats.tables import Table
from torchopt.formats.tables.cells import is_percent, is_same_choice, read_choices, read_numbers
from torchopt.sheets.aims import number_like
from torchopt.sheets.mixtures import find_mixtures, find_parts_of_a_whole, percentages


def infer_space(
    table: Table, columns: Sequence[int], choices: Collection[int], fixed: Mapping[int, str]
) -> tuple[Space, list[str]]:
    """Return the space of these columns, and remarks on rows that the user should look at.

    Columns of text, and those in `choices`, are lists of choices. A `fixed` value is within reach
    even if no run has had it.
    """
    numeric = [j for j in columns if table.is_numeric(j) and j not in choices]
    numbers = {j: read_numbers(table, j) for j in numeric}
    for j in numbers.keys() & fixed.keys():
        numbers[j] = np.append(numbers[j], number_like(table, j, fixed[j]))
    whole = {j for j in numeric if _is_typed_whole(table, j, numbers[j])}
    parameters: dict[int, Parameter] = {
        j: _numeric(numbers[j], j in whole) if j in numbers else _choices(table, j, fixed.get(j))
        for j in columns
    }
    linear = [j for j in numeric if not getattr(parameters[j], "log", False)]
    remarks = [
        f"warning: {table.error(doubt, row, j)}"
        for j in linear
        for row, doubt in find_outliers_in(table, j).items()
    ]
    constraints: list[Linear] = []
    for members, total in find_mixtures(table, numeric):
        parameters |= _on_one_grid({j: numbers[j] for j in members}, whole.issuperset(members))
        constraints.append(Mixture(map(table.name, members), total))
        numeric = [j for j in numeric if j not in members]
    for j in numbers.keys() & fixed.keys():
        if not parameters[j].offers(numbers[j][-1]):  # it lies beyond the last step
            parameters[j] = Real(*_ends(numbers[j]))
    percents = percentages(table, numeric)
    if parts := find_parts_of_a_whole(percents):
        constraints.append(_at_most_100(table, parts))
    remarks += describe_sums(table, percents, parts)
    return Space({table.name(j): p for j, p in parameters.items()}, constraints), remarks


def describe_sums(table: Table, percents: dict[int, np.ndarray], parts: list[int]) -> list[str]:
    """Say that the `parts` are kept within 100%, and name the odd run whose percentages are not."""
    remarks = []
    if parts:
        sums = sum(percents[j] for j in parts)
        row, terms = int(np.argmax(sums)), " + ".join(map(table.name, parts))
        remarks.append(
            f"warning: {terms} is at most {np.max(sums):g}% in the runs (line {table.lines[row]}), "
            "so new rows keep it within 100%. If these are not parts of one whole, delete that "
            "constraint from the file that --write-space saves"
        )
    if len(percents) > max(len(parts), 1):
        sums, terms = sum(percents.values()), " + ".join(map(table.name, percents))
        over = np.flatnonzero(np.round(sums) > 100).tolist()
        for row in over if 4 * len(over) <= len(table) else ():
            cause = f"{terms} is {np.take(sums, row):g}% here, and within 100% in most runs"
            remarks.append(f"warning: {table.error(cause, row)}")
    return remarks


def _at_most_100(table: Table, columns: Sequence[int]) -> Linear:
    """Return the limit on a sum of percentages. A cell with a % sign holds a fraction."""
    return Linear({table.name(j): 100 if is_percent(table, j) else 1 for j in columns}, high=100)


def _choices(table: Table, column: int, fixed: str | None) -> Categorical:
    choices = read_choices([table], table.name(column))
    if fixed is not None and not any(is_same_choice(fixed, choice) for choice in choices):
        choices.append(fixed)
    return Categorical(choices)


def _is_typed_whole(table: Table, column: int, values: np.ndarray) -> bool:
    """Return whether a column has only whole numbers. Someone who types 2.0 would accept 2.5."""
    has_decimals = any(re.search(r"[.,]0{1,2}$|%", cell) for cell in table.column(column))
    return not has_decimals and not (values % 1).any() and np.abs(values).max() < 1e15


def _numeric(values: np.ndarray, is_whole: bool) -> Real:
    """Return the range of the values, on a log scale if they cover two decades from the low end."""
    low, high = _ends(values)
    log = low > 0 and high >= 100 * low and float(np.median(np.unique(values))) < high / 5
    if is_whole:
        return Integer(low, high, log)
    return Real(low, high, log) if log or low == high else _stepped(values, _resolution(values))


def _on_one_grid(shares: dict[int, np.ndarray], is_whole: bool) -> dict[int, Real]:
    """Give the shares of a mixture one step, so that they can meet their total exactly."""
    varying = {j: values for j, values in shares.items() if np.ptp(values)}
    step = min(map(_resolution, varying.values()))
    return {j: Integer(*_ends(v)) if is_whole else _stepped(v, step) for j, v in varying.items()}


def _ends(values: np.ndarray) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _resolution(values: np.ndarray) -> Decimal:
    """Return the power of ten that gives 50 to 500 steps: fine enough, and short to type."""
    return Decimal(10) ** math.floor(math.log10(np.ptp(values) / 50))


def _stepped(values: np.ndarray, step: Decimal) -> Real:
    low, high = (Decimal(str(end)) / step for end in _ends(values))
    ends = low.to_integral(ROUND_CEILING) * step, high.to_integral(ROUND_FLOOR) * step
    return Real(float(ends[0]), float(ends[1]), step=float(step))
