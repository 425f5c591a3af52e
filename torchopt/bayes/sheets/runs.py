"""The rows of a table as points and trials."""

from collections.abc import Iterable
from typing import Any

from torchopt.bayes.parameters import Categorical, Parameter
from torchopt.bayes.space import Point, Space
from torchopt.bayes.trials import Trial
from torchopt.formats.tables import Table
from torchopt.formats.text import fold
from torchopt.runtime.errors import InputError, choose

FAILED = "failed"


def read_points(table: Table, space: Space) -> list[Point]:
    columns = [_values(table, name, parameter) for name, parameter in space.parameters.items()]
    return [dict(zip(space.parameters, row, strict=True)) for row in zip(*columns, strict=True)]


def read_trials(table: Table, space: Space, outcome: str, noise: str | None = None) -> list[Trial]:
    """An empty outcome is pending, unless a status column says that the run failed."""
    column = table.find(outcome)
    if column in map(table.find, space.parameters):
        raise table.error("this is the outcome, so it cannot be a parameter too", column=column)
    noises = (
        [None] * len(table) if noise is None else table.numbers([table.find(noise)], False)[:, 0]
    )
    statuses = [
        j for j, name in enumerate(table.header or ()) if fold(name).rstrip("_") == "status"
    ]
    trials = []
    for row, point in enumerate(read_points(table, space)):
        cell, value = table.cell(row, column), table.number(row, column)
        if value is not None:
            trials.append(Trial.of(point, value, noises[row]))
        elif any(fold(table.cell(row, j)) == FAILED for j in [column, *statuses]):
            trials.append(Trial(point, status="failed"))
        elif cell:
            raise table.unexpected(f"a number, {FAILED!r}, or nothing if pending", row, column)
        else:
            trials.append(Trial(point))
    return trials


def trials_of_rows(
    rows: Iterable[Point], space: Space, outcome: str, noise: str | None = None
) -> list[Trial]:
    """Like `read_trials` for rows in memory, where only a status column can say "pending"."""
    trials, status = [], space.unused_name("status")
    for number, row in enumerate(rows, 1):
        try:
            point = space.pick(row)
            if row.get(status) == "pending":
                trials.append(Trial(point))
            else:
                deviation = None if noise is None else choose("column", noise, row)
                trials.append(Trial.of(point, choose("column", outcome, row), deviation))
        except InputError as error:
            raise InputError(f"row {number} of the table: {error}") from None
    return trials


def distinct(cells: Iterable[str]) -> list[str]:
    """The first spelling of each name: "Water" and "water" are one solvent."""
    spellings: dict[str, str] = {}
    for cell in filter(None, cells):
        spellings.setdefault(fold(cell), cell)
    return list(spellings.values())


def _values(table: Table, name: str, parameter: Parameter) -> list[Any]:
    column = table.find(name)
    if isinstance(parameter, Categorical):
        spellings = {fold(str(choice)): choice for choice in parameter.choices}
        spellings |= {str(choice): choice for choice in parameter.choices}
        return [_choice(table, row, column, parameter, spellings) for row in range(len(table))]
    values = []
    for row, number in enumerate(table.numbers([column])[:, 0].tolist()):
        try:
            values.append(parameter.check(name, number))
        except InputError as error:
            raise table.error(str(error), row) from None
    return values


def _choice(
    table: Table, row: int, column: int, parameter: Categorical, spellings: dict[str, Any]
) -> Any:
    cell = table.cell(row, column)
    for spelling in (cell, fold(cell)):
        if spelling in spellings:
            return spellings[spelling]
    if (number := table.number(row, column)) is not None and number in parameter.choices:
        return parameter.check("", number)
    raise table.unexpected(str(parameter), row, column)
