"""A space from the values in a table. It reaches no further than they do."""

import math
import re
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from itertools import combinations

import numpy as np

from torchopt.bayes.constraints import Mixture
from torchopt.bayes.parameters import Categorical, Integer, Parameter, Real
from torchopt.bayes.sheets.runs import distinct
from torchopt.bayes.space import Space
from torchopt.formats.tables import Table

_ROUNDING = 0.021  # how far a sum of typed shares may miss its total, as a share of it
_SEARCHED = 14  # columns among which every subset is tried; beyond, a mixture must be adjacent


def infer_space(table: Table, columns: Sequence[int]) -> Space:
    names = {column: (table.header or [])[column] for column in columns}
    numbers = {j: table.numbers([j])[:, 0] for j in columns if table.is_numeric(j)}
    whole = {j for j, values in numbers.items() if _typed_whole(table, j, values)}
    parameters: dict[int, Parameter] = {
        j: _numeric(numbers[j], j in whole)
        if j in numbers
        else Categorical(distinct(table.column(j)))
        for j in columns
    }
    constraints = []
    for members, total in _mixtures(numbers):
        # One grid for all the shares, so that they can meet the total exactly.
        step = min(_resolution(numbers[j]) for j in members)
        for j in members:
            is_whole = whole.issuperset(members)
            parameters[j] = Integer(*_ends(numbers[j])) if is_whole else _stepped(numbers[j], step)
        constraints.append(Mixture([names[j] for j in members], total))
    return Space({names[j]: parameter for j, parameter in parameters.items()}, constraints)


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


def _mixtures(numbers: dict[int, np.ndarray]) -> Iterator[tuple[tuple[int, ...], float]]:
    """Disjoint sets of columns with a constant sum, the most exact first."""
    shares = [j for j, values in numbers.items() if values.min() >= 0 and np.ptp(values) > 0]
    subsets = {s for n in range(2, _SEARCHED + 1) for s in combinations(shares[:_SEARCHED], n)}
    subsets |= {tuple(shares[a:b]) for b in range(len(shares) + 1) for a in range(b - 1)}
    found = []
    for members in subsets:
        if fit := _constant_sum(np.array([numbers[j][:200] for j in members])):
            found.append((fit[0], len(members), members))
    used: set[int] = set()
    for *_, members in sorted(found):
        fit = _constant_sum(np.array([numbers[j] for j in members]))
        if fit and used.isdisjoint(members):
            used.update(members)
            yield members, fit[1]


def _constant_sum(shares: np.ndarray) -> tuple[float, float] | None:
    """The mean relative miss and the total, if `shares` [columns, rows] make up for each other."""
    sums = shares.sum(0)
    if len(sums) < 3 or np.ptp(sums) > 2 * _ROUNDING * sums[0]:
        return None
    if np.ptp(sums) > 0.25 * np.sort(np.ptp(shares, axis=1))[-2]:
        return None
    for total in (1.0, 100.0):
        if np.abs(sums / total - 1).max() <= _ROUNDING:
            return round(float(np.abs(sums / total - 1).mean()), 9), total
    # Any other total needs more evidence: two-level designs make constant sums by accident.
    if np.ptp(sums) <= 1e-9 * sums[0] and np.unique(shares, axis=1).shape[1] >= 5:
        return 0.0, float(f"{sums[0]:.9g}")
    return None
