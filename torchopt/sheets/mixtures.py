"""Finding columns that are the parts of one whole: their sum is constant, or within 100%."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from torchopt.formats.tables import Table
from torchopt.formats.tables.cells import is_percent, read_numbers

_ROUNDING = 0.021  # how far a sum of typed shares may miss its total, as a share of it
_SEARCHED = 14  # columns among which every subset is tried; beyond, a subset must be adjacent
_SAMPLE = 50  # rows on which the subsets are tried


class _ConstantSum(NamedTuple):
    """Columns whose sum is nearly always `total`. Sorting puts the closest and smallest first."""

    mean_miss: float
    size: int
    members: list[int]
    total: float
    slack: float


def find_mixtures(table: Table, columns: Sequence[int]) -> list[tuple[list[int], float]]:
    """Return disjoint sets of columns with their constant sums. Refuse a row that breaks one."""
    numbers = {j: read_numbers(table, j) for j in columns}
    shares = [j for j, values in numbers.items() if values.min() >= 0 and values.max() > 0]
    if len(shares) < 2:
        return []
    values = np.array([numbers[j] for j in shares])
    recipes = np.unique(values, axis=1)
    recipes = recipes[:, :: math.ceil(recipes.shape[1] / _SAMPLE)]
    mixtures: list[tuple[list[int], float]] = []
    for *_, members, total, slack in sorted(_constant_sums(recipes)):
        mixed = [shares[i] for i in members]
        if any(set(mixed) & set(other) for other, _ in mixtures):
            continue
        sums = values[members].sum(0)
        if (is_off := abs(sums - total) > slack).any():
            row, terms = int(is_off.argmax()), " + ".join(map(table.name, mixed))
            cause = f"{terms} is {total:g} on most rows, but {sums[row]:g} here; correct the row"
            raise table.error(f"{cause}, or give the parameters in a --space file", row)
        mixtures.append((mixed, total))
    return mixtures


def percentages(table: Table, columns: Sequence[int]) -> dict[int, np.ndarray]:
    """Return the values in percent of those columns that have a % in their name or their cells."""
    scales = {j: 100 if is_percent(table, j) else int("%" in table.name(j)) for j in columns}
    values = {j: scale * read_numbers(table, j) for j, scale in scales.items() if scale}
    return {j: each for j, each in values.items() if each.min() >= 0}


def find_parts_of_a_whole(percents: dict[int, np.ndarray]) -> list[int]:
    """Return the largest set of percentage columns that sums to at most 100 in every run.

    A set counts only if its columns' greatest values together would pass 100.
    """
    if len(percents) < 2:
        return []
    values, subsets = np.array(list(percents.values())), _subsets(len(percents))
    subsets = subsets[subsets @ values.max(1) > 100 * (1 + _ROUNDING)]
    for subset in subsets[np.argsort(-subsets.sum(1), kind="stable")]:
        if values[subset].sum(0).max() <= 100 * (1 + _ROUNDING):
            return [j for j, is_member in zip(percents, subset, strict=True) if is_member]
    return []


def _subsets(count: int) -> np.ndarray:
    """Return masks [subsets, count]: every subset of the first columns, and every adjacent run."""
    any_early = np.arange(1 << min(count, _SEARCHED))[:, None] >> np.arange(count).clip(0, 62) & 1
    adjacent = [np.tri(count) - np.tri(count, k=-size) for size in range(2, count + 1)]
    return np.concatenate([any_early, *adjacent]).astype(bool)


def _constant_sums(recipes: np.ndarray) -> Iterator[_ConstantSum]:
    """Yield each subset of the shares in `recipes` [shares, rows] whose sum hardly ever changes."""
    subsets = _subsets(len(recipes))
    sums = subsets @ recipes
    totals = np.sort(sums)[:, sums.shape[1] // 2]
    is_usual = np.zeros(len(totals), bool)
    for usual in (1.0, 100.0):
        is_near = abs(totals / usual - 1) <= _ROUNDING
        totals[is_near], is_usual[is_near] = usual, True
    # Shares make up for each other, so their sum varies far less than two of them do.
    second = np.sort(subsets * np.ptp(recipes, axis=1))[:, -2]
    slacks = np.where(is_usual, np.minimum(_ROUNDING * totals, second / 8), 1e-8 * totals)
    misses = abs(sums - totals[:, None])
    is_met = misses <= slacks[:, None]
    for i in np.flatnonzero((second > 0) & (is_met.mean(1) >= np.where(is_usual, 0.6, 0.8))):
        # Designs on a few levels make constant sums by accident, so odd totals need more rows.
        needed = (3 if is_usual[i] else 5) + (not is_met[i].all())
        if np.unique(recipes[subsets[i]][:, is_met[i]], axis=1).shape[1] >= needed:
            members, total = np.flatnonzero(subsets[i]).tolist(), float(f"{totals[i]:.9g}")
            miss = round(misses[i].mean() / total, 9)
            yield _ConstantSum(miss, len(members), members, total, slacks[i])
