"""Columns that cannot be chosen apart: the shares of a mixture, and those that others settle."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np

from torchopt.bayes.trials.cells import read_numbers
from torchopt.formats.tables import Table

_ROUNDING = 0.021  # how far a sum of typed shares may miss its total, as a share of it
_SEARCHED = 14  # columns among which every subset is tried; beyond, a mixture must be adjacent
_SAMPLE = 50  # rows on which the subsets are tried


def find_mixtures(table: Table, columns: Sequence[int]) -> list[tuple[list[int], float]]:
    """Disjoint sets of columns with their constant sums. A row that breaks one is an error."""
    numbers = {j: read_numbers(table, j) for j in columns if table.is_numeric(j)}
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


def _constant_sums(recipes: np.ndarray) -> Iterator[tuple[float, int, list[int], float, float]]:
    """(Mean miss, size, members, total, slack) of each mixture in `recipes` [shares, rows]."""
    count = len(recipes)
    any_early = np.arange(1 << min(count, _SEARCHED))[:, None] >> np.arange(count).clip(0, 62) & 1
    adjacent = [np.tri(count) - np.tri(count, k=-size) for size in range(2, count + 1)]
    subsets = np.concatenate([any_early, *adjacent]).astype(bool)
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
            yield round(misses[i].mean() / total, 9), len(members), members, total, slacks[i]


def find_dependents(table: Table, columns: Sequence[int]) -> dict[int, str]:
    """Columns that the others settle, such as a total, a ratio or a solvent's boiling point."""
    mixed = {members[-1] for members, _ in find_mixtures(table, columns)}
    columns = [column for column in columns if column not in mixed]
    recipes = list(dict.fromkeys(tuple(row[j] for j in columns) for row in table.cells))[:500]
    cells = dict(zip(columns, zip(*recipes, strict=True), strict=True))
    for source, column in permutations(columns, 2):
        if _chance_of_following(cells[column], cells[source]) < 0.01 / len(columns) ** 2:
            return {column: f"it follows from {table.name(source)!r}"}
    numeric = [column for column in columns if table.is_numeric(column)]
    values = table.numbers(numeric)[:500]
    for i, column in enumerate(numeric[1:], 1):
        positive = values[:, : i + 1][:, (values[:, : i + 1] > 0).all(0)]
        if _is_linear(values[:, : i + 1]) or (
            values[:, i].min() > 0 and _is_linear(np.log(positive))
        ):
            return {column: "it can be worked out from the columns before it"}
    return {}


def _chance_of_following(cells: Sequence[str], source: Sequence[str]) -> float:
    """1 unless each value in `source` has one in `cells`; else how often shuffled cells would."""
    levels = len(set(source))
    if len(set(zip(source, cells, strict=True))) > levels:
        return 1.0
    agreement = sum(count**2 for count in Counter(cells).values()) / len(cells) ** 2
    return agreement ** (len(cells) - levels)


def _is_linear(values: np.ndarray) -> bool:
    """Whether the last column is a linear function of the others, with rows to spare."""
    values = np.unique(values, axis=0)
    if len(values) < values.shape[1] + 3 or len(set(values[:, -1])) < 4:
        return False
    scaled = (values - values.mean(0)) / np.ptp(values, axis=0).clip(1e-300)
    weights = np.linalg.lstsq(scaled[:, :-1], scaled[:, -1])[0]
    return bool(abs(scaled[:, :-1] @ weights - scaled[:, -1]).max() < 0.005)
