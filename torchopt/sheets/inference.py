"""Inferring each parameter's kind and range, and any mixtures, from the values in the runs."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np

from torchopt.bayes.space import Categorical, Integer, Linear, Mixture, Real, Space
from torchopt.bayes.trials.outliers import describe_outliers
from torchopt.formats.tables import Table
from torchopt.formats.tables.cells import is_percent, is_same_choice, read_choices, read_numbers
from torchopt.sheets.aims import number_like
from torchopt.sheets.mixtures import find_mixtures, find_parts_of_a_whole, percentages


def infer_space(
    table: Table, columns: Sequence[int], choices: Collection[int], fixed: Mapping[int, str]
) -> tuple[Space, list[str]]:
    """Return the space of these columns, and warnings of rows that the user should look at.

    Columns of text, and those in `choices`, are lists of choices. The space includes each `fixed`
    value, even if no run has had it.
    """
    numeric = [j for j in columns if table.is_numeric(j) and j not in choices]
    numbers = {j: read_numbers(table, j) for j in numeric}
    fixed_numbers = {j: number_like(table, j, fixed[j]) for j in numeric if j in fixed}
    for j, number in fixed_numbers.items():
        numbers[j] = np.append(numbers[j], number)
    whole = {j for j in numeric if _is_typed_whole(table, j, numbers[j])}
    ranges = {j: _numeric(numbers[j], j in whole) for j in numeric}
    warnings = [each for j in numeric if not ranges[j].log for each in describe_outliers(table, j)]

    constraints: list[Linear] = []
    for members, total in find_mixtures(table, numeric):
        ranges |= _on_one_grid({j: numbers[j] for j in members}, whole.issuperset(members))
        constraints.append(Mixture(map(table.name, members), total))
        numeric = [j for j in numeric if j not in members]
    percents = percentages(table, numeric)
    if parts := find_parts_of_a_whole(percents):
        constraints.append(_at_most_100(table, parts))
        warnings.append(_describe_parts(table, {j: percents[j] for j in parts}))
    if len(percents) > max(len(parts), 1):
        warnings += _sums_over_100(table, percents)

    for j, number in fixed_numbers.items():
        if not ranges[j].offers(number):  # it lies beyond the last step
            ranges[j] = Real(*_ends(numbers[j]))
    parameters = {table.name(j): ranges.get(j) or _choices(table, j, fixed.get(j)) for j in columns}
    return Space(parameters, constraints), [f"warning: {warning}" for warning in warnings]


def _describe_parts(table: Table, parts: dict[int, np.ndarray]) -> str:
    """Say that these columns of percentages will be kept within 100%, and how to undo that."""
    sums, terms = np.sum(list(parts.values()), 0), " + ".join(map(table.name, parts))
    return (
        f"{terms} is at most {sums.max():g}% in the runs (line {table.lines[sums.argmax()]}), "
        "so new rows keep it within 100%. If these are not parts of one whole, delete that "
        "constraint from the file that --write-space saves"
    )


def _sums_over_100(table: Table, percents: dict[int, np.ndarray]) -> list[str]:
    """Name the runs whose percentages sum to over 100, if they are a quarter of all or fewer."""
    sums, terms = np.sum(list(percents.values()), 0), " + ".join(map(table.name, percents))
    rows = np.flatnonzero(sums.round() > 100).tolist()
    if 4 * len(rows) > len(table):
        return []
    usual = "and within 100% in most runs"
    return [str(table.error(f"{terms} is {sums[row]:g}% here, {usual}", row)) for row in rows]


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
    """Return the range that the values cover.

    It has a log scale if they span two decades, and most of them lie in its lowest fifth.
    """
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
    """Return the power of ten that divides the values' range into 50 to 500 steps."""
    return Decimal(10) ** math.floor(math.log10(np.ptp(values) / 50))


def _stepped(values: np.ndarray, step: Decimal) -> Real:
    low, high = (Decimal(str(end)) / step for end in _ends(values))
    ends = low.to_integral(ROUND_CEILING) * step, high.to_integral(ROUND_FLOOR) * step
    return Real(float(ends[0]), float(ends[1]), step=float(step))
