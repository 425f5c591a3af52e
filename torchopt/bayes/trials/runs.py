"""The rows of a table, as points and their results."""

from collections.abc import Mapping
from typing import Any

from torchopt.bayes.space import Categorical, Point, Space
from torchopt.bayes.trials.cells import is_percent, is_same_choice
from torchopt.bayes.trials.tables import STATUSES
from torchopt.formats.tables import Table
from torchopt.formats.tables.numerals import loose_number
from torchopt.formats.text import fold
from torchopt.runtime.errors import InputError


def read_points(table: Table, space: Space) -> list[Point]:
    """A cell is read only if the row has that parameter."""
    columns = {name: _values(table, name, space) for name in space.parameters}
    points = []
    for row, values in enumerate(zip(*columns.values(), strict=True)):
        try:
            points.append(space.check(dict(zip(columns, values, strict=True))))
        except InputError as error:
            raise table.error(str(error), row) from None
    return points


def read_rows(
    table: Table, space: Space, values: Mapping[str, str], noises: Mapping[str, str]
) -> list[Point]:
    """Each row's point, its numbers in the columns of `values` and `noises`, and its status."""
    taken = set(map(table.find, space.parameters))
    rows, outcomes = read_points(table, space), [table.find(name) for name in values.values()]
    for name in [*values.values(), *noises.values()]:
        if (column := table.find(name)) in taken:
            raise table.error("this is an outcome, so it cannot be a parameter too", column=column)
        is_percent(table, column)
        for i, row in enumerate(rows):
            row[name], word = table.number(i, column), fold(table.cell(i, column))
            is_status = not word or _says(word, "failed") or _says(word, "pending")
            if row[name] is None and not is_status:
                raise table.unexpected("a number, 'failed', or nothing if pending", i, column)
    others = {
        fold(table.name(j)).rstrip("_"): j
        for j in range(table.width)
        if j not in {*taken, *outcomes}
    }
    for i, row in enumerate(rows):
        extras = {n: table.cell(i, others[n]) for n in ("status", "notes", "error") if n in others}
        is_empty = all(row[name] is None for name in values.values())
        if is_empty and _says(fold(extras.get("status", "")), "done"):
            has_failed = any(_says(fold(table.cell(i, j)), "failed") for j in outcomes)
            extras["status"] = "failed" if has_failed else "pending"
        for name, cell in extras.items():
            row[name + "_" * (name in row)] = cell or None
    return rows


def _says(word: str, status: str) -> bool:
    return bool(STATUSES[status].fullmatch(word))


def _values(table: Table, name: str, space: Space) -> list[Any]:
    parameter, column = space.parameters[name], table.find(name)
    cells = table.column(column)
    if parameter.is_numeric:
        is_percent(table, column)
        if name not in space.conditions:
            return table.numbers([column])[:, 0].tolist()
        return [
            cell if loose_number(cell) is None else table.number(i, column)
            for i, cell in enumerate(cells)
        ]
    choices = parameter.choices if isinstance(parameter, Categorical) else parameter.levels()
    meanings = {str(choice): choice for choice in choices}
    for cell in set(cells) - set(meanings):
        number = loose_number(cell)
        alike = (
            c
            for c in choices
            if is_same_choice(str(c), cell) or (c == number and number is not None)
        )
        meanings[cell] = next(alike, cell)
    return [meanings[cell] for cell in cells]
