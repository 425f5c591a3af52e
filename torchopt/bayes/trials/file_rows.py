"""Parsing the text in a file's rows as points, numbers and statuses."""

from collections.abc import Sequence
from typing import Any

from torchopt.bayes.space import Categorical, Parameter, Point, Space
from torchopt.bayes.trials.statuses import status_of
from torchopt.formats.tables import Table
from torchopt.formats.tables.cells import is_percent, is_same_choice
from torchopt.formats.tables.numerals import loose_number
from torchopt.formats.text import fold
from torchopt.runtime.errors import InputError

EXTRAS = ("status", "error", "notes")  # columns that are read if they are there


def only_runs(table: Table, columns: Sequence[int]) -> Table:
    """Drop the rows that have nothing in the given columns, or that repeat the header there.

    Such a row was only numbered or dated in advance, or holds a remark beside the table.
    """
    return table.keeping(
        i
        for i, row in enumerate(table.cells)
        if any(row[j] not in ("", table.name(j)) for j in columns)
    )


def read_points(table: Table, space: Space) -> list[Point]:
    """Return the point in each row. A cell is read only if its row has that parameter."""
    columns = {name: _values(table, name, space) for name in space.parameters}
    points = []
    for row, values in enumerate(zip(*columns.values(), strict=True)):
        try:
            points.append(space.check(dict(zip(columns, values, strict=True))))
        except InputError as error:
            raise table.error(str(error), row) from None
    return points


def read_rows(
    table: Table, space: Space, outcomes: Sequence[str], others: Sequence[str]
) -> list[Point]:
    """Return each row's point, its numbers in the columns `outcomes` and `others`, and its status.

    A row with no outcome is pending, unless a cell says that it failed or was lost.
    """
    rows, parameters = read_points(table, space), set(map(table.find, space.parameters))
    for name in [*outcomes, *others]:
        if (column := table.find(name)) in parameters:
            raise table.error("this is an outcome, so it cannot be a parameter too", column=column)
        for row, number in zip(rows, _results(table, column), strict=True):
            row[name] = number

    results = [table.find(name) for name in outcomes]
    unread = [j for j in range(table.width) if j not in {*parameters, *results}]
    columns = {fold(table.name(j)).rstrip("_"): j for j in unread}
    for row, cells in zip(rows, table.cells, strict=True):
        extras = {name: cells[columns[name]] for name in EXTRAS if name in columns}
        if all(row[name] is None for name in outcomes):
            extras["status"] = _status(extras.get("status", ""), [cells[j] for j in results])
        for name, cell in extras.items():
            row[f"{name}_" if name in row else name] = cell or None
    return rows


def _status(stated: str, results: Sequence[str]) -> str:
    """Return the status of a run with no numbers, from its status cell and its outcomes' cells."""
    statuses = set(map(status_of, [stated, *results]))
    if None in statuses:
        return stated  # an unknown word, which the caller will refuse
    return next((status for status in ("lost", "failed") if status in statuses), "pending")


def read_choice(parameter: Parameter, cell: str) -> Any:
    """Return the choice or level that a cell's text stands for, or the text if there is none."""
    choices = parameter.choices if isinstance(parameter, Categorical) else parameter.levels()
    number = loose_number(cell)
    exact = (choice for choice in choices if str(choice) == cell)
    alike = (
        choice
        for choice in choices
        if is_same_choice(str(choice), cell) or (number is not None and choice == number)
    )
    return next(exact, next(alike, cell))


def _results(table: Table, column: int) -> list[float | None]:
    """Return a column's numbers, with None for a cell that is empty or gives a status."""
    is_percent(table, column)
    numbers = [table.number(row, column) for row in range(len(table))]
    for row, cell in enumerate(table.column(column)):
        if numbers[row] is None and cell and status_of(cell) in (None, "done"):
            raise table.unexpected("a number, 'failed', 'lost', or nothing if pending", row, column)
    return numbers


def _values(table: Table, name: str, space: Space) -> list[Any]:
    parameter, column = space.parameters[name], table.find(name)
    cells = table.column(column)
    if not parameter.is_numeric:
        meanings = {cell: read_choice(parameter, cell) for cell in set(cells)}
        return [meanings[cell] for cell in cells]
    is_percent(table, column)
    if name not in space.conditions:
        return table.numbers([column])[:, 0].tolist()
    return [
        cell if loose_number(cell) is None else table.number(row, column)
        for row, cell in enumerate(cells)
    ]
