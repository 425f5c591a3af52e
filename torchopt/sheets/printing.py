"""New rows as CSV in the sheet's own columns and style, ready to be pasted in as pending runs."""

import math
from typing import Any

from torchopt.bayes.space import Linear, Ordinal, Point, Real, Space
from torchopt.formats.tables import format_csv
from torchopt.formats.tables.cells import is_percent
from torchopt.formats.text import fold
from torchopt.sheets.reading import Sheet
from torchopt.sheets.suggestion import Suggester
from torchopt.sheets.tables import PREDICTED

_DIGITS = 6, 12  # significant digits of a parameter's range; the second is for a tight constraint


def format_rows(sheet: Sheet, suggester: Suggester, points: list[Point]) -> str:
    """Return a row for each point: its settings, its predictions, and a candidate's other cells."""
    runs, rows = sheet.tables.runs, []
    header = list(runs.header or [])
    predictions = _predictions(sheet, suggester, points)
    for point, predicted in zip(points, predictions, strict=True):
        settings = {name: _setting(sheet, name, v) for name, v in _shortened(sheet, point).items()}
        placed = {}
        for name, cell in (settings | predicted | _other_cells(sheet, suggester, point)).items():
            if fold(name) not in map(fold, header):
                header.append(name)
            placed[header.index(name) if name in header else runs.find(name)] = cell
        rows.append([placed.get(column) for column in range(len(header))])
    return format_csv(header, rows, runs.separator, runs.decimal)


def _other_cells(sheet: Sheet, suggester: Suggester, point: Point) -> dict[str, str]:
    """Return a candidate's cells that are not settings or results, such as its name and price."""
    if (pool := sheet.tables.pool) is None or suggester.candidates is None:
        return {}
    row = pool.row(suggester.candidates.row_of(point))
    skipped = {"", "status", *map(fold, [*sheet.space.parameters, *suggester.measured])}
    return {pool.name(j): cell for j, cell in enumerate(row) if fold(pool.name(j)) not in skipped}


def _predictions(sheet: Sheet, suggester: Suggester, points: list[Point]) -> list[dict[str, Any]]:
    """Return each point's predictions and intervals, which are empty while there is no model."""
    rows: list[dict[str, Any]] = [{} for _ in points]
    for outcome in suggester.measured:
        names = [PREDICTED + outcome + end for end in ("", " low", " high")]
        estimate = suggester.optimizer.about(outcome).predict(points)
        for row, *numbers in zip(rows, *estimate, strict=True):
            row |= dict.fromkeys(names)
            if math.isfinite(width := numbers[2] - numbers[1]):
                rounded = (_round(float(number), width, 3) for number in numbers)
                row |= {n: _styled(sheet, outcome, r) for n, r in zip(names, rounded, strict=True)}
    return rows


def _shortened(sheet: Sheet, point: Point) -> Point:
    """Round the continuous parameters to the fewest digits that keep to the constraints."""
    if sheet.tables.pool is not None:
        return point
    short = dict(point)
    for digits in _DIGITS:
        for name in point.keys() - sheet.fixed:
            p = sheet.space.parameters[name]
            if isinstance(p, Real) and p.size == math.inf:
                rounded = _round(point[name], point[name] if p.log else p.high - p.low, digits)
                short[name] = min(max(rounded, p.low), p.high)
        if all(_holds(constraint, sheet.space, short) for constraint in sheet.space.constraints):
            break
    return short


def _holds(constraint: Linear, space: Space, point: Point) -> bool:
    """Return whether a point meets a constraint, in which named levels count as 0, 1, 2, ..."""
    total = 0.0
    for name, coefficient in constraint.coefficients.items():
        p, value = space.parameters[name], point[name]
        total += coefficient * (value if p.is_numeric else p.levels().index(value))
    return constraint.low <= float(f"{total:.12g}") <= constraint.high


def _setting(sheet: Sheet, name: str, value: Any) -> Any:
    """Return a parameter's value as its cell should show it."""
    parameter = sheet.space.parameters[name]
    if not isinstance(parameter, Real) or isinstance(parameter, Ordinal):
        return value
    is_exact = parameter.step or sheet.tables.pool is not None or name in sheet.fixed
    is_whole = is_exact and value % 1 == 0 and (parameter.step or 1) % 1 == 0
    return _styled(sheet, name, int(value) if is_whole else value)


def _styled(sheet: Sheet, name: str, number: float) -> float | str:
    """Write a number as a percentage if the cells of its column are."""
    if is_percent(*sheet.tables.locate(name)):
        return f"{100 * number:.12g}%".replace(".", sheet.tables.runs.decimal)
    return number


def _round(value: float, scale: float, digits: int) -> float:
    """Round a value to the place of the last of `digits` significant digits of `scale`."""
    return round(value, digits - 1 - math.floor(math.log10(scale))) + 0.0 if scale > 0 else value
