"""The rows of a table as points and trials."""

import re
from collections.abc import Iterable
from typing import Any

from torchopt.bayes.sheets.cells import is_percent, is_same_choice, read_numbers
from torchopt.bayes.space import Categorical, Parameter, Point, Space
from torchopt.bayes.trials import Trial
from torchopt.formats.tables import Table
from torchopt.formats.tables.numerals import loose_number
from torchopt.formats.text import fold
from torchopt.runtime.errors import InputError, choose

FAILED = re.compile(r"fail(ed|ure)?|error|crashed|aborted|invalid|excluded?|rejected|discard(ed)?")
_PENDING = re.compile(r"pending|planned|queued|running|in progress|ongoing|to ?do|tbd")
_DONE = re.compile(r"|done|ok|okay|good|valid|complete|completed|finished|success(ful)?|pass(ed)?")


def read_points(table: Table, space: Space) -> list[Point]:
    columns = [_values(table, name, parameter) for name, parameter in space.parameters.items()]
    return [dict(zip(space.parameters, row, strict=True)) for row in zip(*columns, strict=True)]


def read_trials(table: Table, space: Space, outcome: str, noise: str | None = None) -> list[Trial]:
    """An empty outcome is pending. A run that a status column calls failed is, whatever it gave."""
    column = table.find(outcome)
    if column in map(table.find, space.parameters):
        raise table.error("this is the outcome, so it cannot be a parameter too", column=column)
    noises = (
        [None] * len(table) if noise is None else table.numbers([table.find(noise)], False)[:, 0]
    )
    is_percent(table, column)
    trials = []
    for row, (point, status) in enumerate(
        zip(read_points(table, space), _statuses(table, space, column), strict=True)
    ):
        cell, value = fold(table.cell(row, column)), table.number(row, column)
        if status == "failed" or FAILED.fullmatch(cell):
            trials.append(Trial(point, status="failed"))
        elif status == "pending" and value:
            raise table.error("this run has a result, but its status says that it is not over", row)
        elif status == "pending" or not cell or _PENDING.fullmatch(cell):
            trials.append(Trial(point))
        elif value is not None:
            trials.append(Trial.of(point, value, noises[row]))
        else:
            raise table.unexpected("a number, 'failed', or nothing if pending", row, column)
    return trials


def _statuses(table: Table, space: Space, outcome: int) -> list[str]:
    """What a status column says of each row: "done", "failed" or "pending"."""
    taken = {outcome, *map(table.find, space.parameters)}
    columns = [j for j in range(table.width) if fold(table.name(j)).rstrip("_") == "status"]
    if (column := next((j for j in columns if j not in taken), None)) is None:
        return ["done"] * len(table)
    kinds, statuses = {"done": _DONE, "failed": FAILED, "pending": _PENDING}, []
    for row, cell in enumerate(map(fold, table.column(column))):
        if not (found := [kind for kind, words in kinds.items() if words.fullmatch(cell)]):
            expected = "done, failed or pending (or --ignore this column)"
            raise table.unexpected(expected, row, column)
        statuses += found
    return statuses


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


def _values(table: Table, name: str, parameter: Parameter) -> list[Any]:
    column = table.find(name)
    if isinstance(parameter, Categorical):
        return _choices(table, column, parameter)
    values = []
    for row, number in enumerate(read_numbers(table, column).tolist()):
        try:
            values.append(parameter.check(name, number))
        except InputError as error:
            raise table.error(str(error), row) from None
    return values


def _choices(table: Table, column: int, parameter: Categorical) -> list[Any]:
    cells = table.column(column)
    meanings = {str(choice): choice for choice in parameter.choices}
    for row, cell in enumerate(cells):
        if cell not in meanings:
            number = loose_number(cell)
            alike = (c for c in parameter.choices if is_same_choice(str(c), cell) or c == number)
            if not (found := list(alike)):
                raise table.unexpected(str(parameter), row, column)
            meanings[cell] = found[0]
    return [meanings[cell] for cell in cells]
