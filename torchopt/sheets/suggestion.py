"""From a sheet of runs to the rows to run next."""

import math
from collections.abc import Iterable
from typing import Any

from torchopt.bayes.optimizer import BayesOptimizer
from torchopt.bayes.outcomes.models import QUICK
from torchopt.bayes.space import Ordinal, Point, Real
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.trials import Trial
from torchopt.bayes.trials.cells import is_percent
from torchopt.bayes.trials.runs import read_points
from torchopt.formats.tables import Table, format_csv
from torchopt.formats.text import fold
from torchopt.sheets.aims import Aims
from torchopt.sheets.names import PREDICTED
from torchopt.sheets.reading import Sheet

_LISTED = 20  # runs of a Pareto front


def optimizer_of(sheet: Sheet, aims: Aims, remaining: int | None, **options: Any) -> BayesOptimizer:
    """An optimiser that knows the runs, and may make `remaining` more. It remarks on the best."""
    settings, noise_columns = aims.settings(sheet.runs)
    optimizer = BayesOptimizer(
        sheet.space.given,
        constraints=sheet.space.constraints,
        candidates=None if sheet.pool is None else read_points(sheet.pool, sheet.space),
        budget=None if remaining is None else len(sheet.runs) + remaining,
        max_observations=QUICK,
        **settings | options,
    )
    trials = optimizer.read_trials(sheet.data, noise=noise_columns)
    optimizer.tell_trials(trials)
    sheet.remarks += _describe_best(sheet.runs, optimizer.goal, trials)
    return optimizer


def _describe_best(runs: Table, goal: Goal, trials: list[Trial]) -> list[str]:
    """The best run so far, or those of the Pareto front, each with its line and its cells."""
    front = goal.front([trial.outcomes for trial in trials])
    if not front:
        is_started = any(trial.outcomes for trial in trials)
        return ["no run so far has every outcome measured and within its limits"] * is_started

    def cells(row: int, names: Iterable[str]) -> str:
        return ", ".join(f"{name} {runs.cell(row, runs.find(name))}" for name in names)

    is_single = len(goal.objectives) == 1
    title = "best run so far" if is_single else "on the Pareto front"
    front = front[:1] if is_single else front
    lines = [
        f"line {runs.lines[row]}, {cells(row, goal.outcomes)} at {cells(row, trials[row].point)}"
        for row in front[:_LISTED]
    ]
    if rest := [str(runs.lines[row]) for row in front[_LISTED:]]:
        lines.append(f"lines {', '.join(rest)}")
    return [f"{title}: {line}" for line in lines]


def format_rows(sheet: Sheet, optimizer: BayesOptimizer, points: list[Point]) -> str:
    """CSV in the sheet's own columns and style, then the predictions and a candidate's labels.

    The outcomes are left empty, so the rows can be pasted in as pending runs.
    """
    runs, rows = sheet.runs, []
    header = list(runs.header or [])
    for point, labels in zip(points, _labels(sheet, points), strict=True):
        settings = {name: _setting(sheet, name, value) for name, value in point.items()}
        cells = settings | _predictions(sheet, optimizer, point) | labels
        placed = {}
        for name, cell in cells.items():
            if fold(name) not in map(fold, header):
                header.append(name)
            placed[header.index(name) if name in header else runs.find(name)] = cell
        rows.append([placed.get(column) for column in range(len(header))])
    return format_csv(header, rows, runs.separator, runs.decimal)


def _labels(sheet: Sheet, points: list[Point]) -> list[dict[str, str]]:
    if (pool := sheet.pool) is None:
        return [{} for _ in points]
    rows = map(pool.row, map(read_points(pool, sheet.space).index, points))
    return [{pool.name(j): row[j] for j in sheet.labels} for row in rows]


def _predictions(sheet: Sheet, optimizer: BayesOptimizer, point: Point) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for column in sheet.outcomes:
        added = [PREDICTED + sheet.runs.name(column) + end for end in ("", " low", " high")]
        cells |= dict.fromkeys(added)
        if (view := optimizer.about(sheet.runs.name(column))).has_model:
            estimate = view.predict(point)
            rounded = (_round(number, estimate.high - estimate.low, 3) for number in estimate)
            cells |= {n: _styled(sheet, column, r) for n, r in zip(added, rounded, strict=True)}
    return cells


def _setting(sheet: Sheet, name: str, value: Any) -> Any:
    """A value with no more digits than anyone could use."""
    parameter = sheet.space.parameters[name]
    if not isinstance(parameter, Real) or isinstance(parameter, Ordinal):
        return value
    if sheet.pool is None and parameter.size == math.inf:
        is_tied = any(name in c.coefficients for c in sheet.space.constraints)
        scale = value if parameter.log else parameter.high - parameter.low
        value = _round(value, scale, 12 if is_tied else 6)
        value = min(max(value, parameter.low), parameter.high)
    column = sheet.runs.find(name)
    is_whole = value % 1 == 0 and (parameter.step or 1) % 1 == 0 and (sheet.pool or parameter.step)
    return _styled(sheet, column, int(value) if is_whole else value)


def _styled(sheet: Sheet, column: int, number: float) -> float | str:
    if is_percent(sheet.runs, column):
        return f"{100 * number:.12g}%".replace(".", sheet.runs.decimal)
    return number


def _round(value: float, scale: float, digits: int) -> float:
    """`value` to the place of the last of `digits` significant digits of `scale`."""
    return round(value, digits - 1 - math.floor(math.log10(scale))) + 0.0 if scale > 0 else value
