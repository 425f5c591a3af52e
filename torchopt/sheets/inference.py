"""A space from the values in a table. It reaches no further than they do."""

import math
import re
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np

from torchopt.bayes.space import Categorical, Integer, Mixture, Parameter, Real, Space
from torchopt.bayes.trials.cells import read_choices, read_numbers
from torchopt.formats.tables import Table
from torchopt.sheets.names import is_code
from torchopt.sheets.relations import find_mixtures


def infer_space(table: Table, columns: Sequence[int]) -> Space:
    numbers = {j: read_numbers(table, j) for j in columns if holds_amounts(table, j)}
    whole = {j for j, values in numbers.items() if _typed_whole(table, j, values)}
    parameters: dict[int, Parameter] = {
        j: _numeric(numbers[j], j in whole)
        if j in numbers
        else Categorical(read_choices([table], table.name(j)))
        for j in columns
    }
    constraints = []
    for members, total in find_mixtures(table, list(numbers)):
        # One grid for all the shares, so that they can meet the total exactly.
        varying = [j for j in members if np.ptp(numbers[j])]
        step = min(_resolution(numbers[j]) for j in varying)
        for j in varying:
            is_whole = whole.issuperset(members)
            parameters[j] = Integer(*_ends(numbers[j])) if is_whole else _stepped(numbers[j], step)
        constraints.append(Mixture(map(table.name, members), total))
    return Space({table.name(j): parameter for j, parameter in parameters.items()}, constraints)


def holds_amounts(table: Table, column: int) -> bool:
    """Whether a column holds numbers, other than those that stand for ligand 1, 2 and 3."""
    cells = table.column(column)
    is_coded = is_code(table.name(column)) and all(cell.isalnum() for cell in cells)
    return table.is_numeric(column) and not is_coded


def _typed_whole(table: Table, column: int, values: np.ndarray) -> bool:
    """Someone who types 2.0 would accept 2.5."""
    has_decimals = any(re.search(r"[.,]0{1,2}$|%", cell) for cell in table.column(column))
    return not has_decimals and not (values % 1).any() and np.abs(values).max() < 1e15


def _numeric(values: np.ndarray, is_whole: bool) -> Real:
    low, high = _ends(values)
    log = low > 0 and high >= 100 * low and float(np.median(np.unique(values))) < high / 5
    if is_whole:
        return Integer(low, high, log)
    return Real(low, high, log) if log or low == high else _stepped(values, _resolution(values))


def _ends(values: np.ndarray) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _resolution(values: np.ndarray) -> Decimal:
    """A power of ten that gives 50 to 500 steps: fine enough to optimise, and short to type."""
    return Decimal(10) ** math.floor(math.log10(np.ptp(values) / 50))


def _stepped(values: np.ndarray, step: Decimal) -> Real:
    low, high = (Decimal(str(end)) / step for end in _ends(values))
    ends = low.to_integral(ROUND_CEILING) * step, high.to_integral(ROUND_FLOOR) * step
    return Real(float(ends[0]), float(ends[1]), step=float(step))
