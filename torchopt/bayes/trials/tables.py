"""Trials as the rows of a table, and rows as trials."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torchopt.bayes.space import Point, Space
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.trials.ledger import Trial
from torchopt.formats.text import fold
from torchopt.runtime.errors import InputError, choose

if TYPE_CHECKING:
    from pandas import DataFrame

Blame = Callable[[str, int], InputError]

STATUSES = {
    "done": re.compile(r"|done|ok|okay|good|valid|completed?|finished|success(ful)?|pass(ed)?"),
    "failed": re.compile(
        r"fail(ed|ure)?|error|crashed|aborted|invalid|excluded?|reject(ed)?|discard(ed)?"
    ),
    "pending": re.compile(r"pending|planned|queued|running|in progress|ongoing|to ?do|tbd"),
}


def as_table(
    trials: Sequence[Trial], names: Sequence[str], space: Space, goal: Goal
) -> "DataFrame":
    """A row for each trial, with the `names` in its point first."""
    from pandas import DataFrame, RangeIndex

    def field(name: str) -> str:
        is_outcome = goal.is_named and name in goal.outcomes
        return field(name + "_") if is_outcome else space.unused_name(name)

    columns: dict[str, list[Any]] = {name: [t.point.get(name) for t in trials] for name in names}
    each = {name: [trial.only(name) for trial in trials] for name in goal.outcomes}
    columns |= {space.unused_name(name): [t.value for t in each[name]] for name in each}
    columns[field("status")] = [trial.status for trial in trials]
    for name in each:
        noises = [trial.noise for trial in each[name]]
        if not goal.is_named or any(noise is not None for noise in noises):
            columns[field(f"{name} noise" if goal.is_named else "noise")] = noises
    columns[field("error")] = [trial.error for trial in trials]
    if any(trial.notes is not None for trial in trials):
        columns[field("notes")] = [trial.notes for trial in trials]
    return DataFrame(columns, RangeIndex(1, len(trials) + 1, name="evaluation"))


def trials_of_rows(
    rows: Sequence[Point],
    space: Space,
    goal: Goal,
    values: Mapping[str, str],
    noises: Mapping[str, str],
    blame: Blame | None = None,
) -> list[Trial]:
    """`values` and `noises` name each outcome's columns. A status overrules the outcomes."""
    trials = []
    named = [*values.values(), *noises.values()]
    blanks = {column: None for column in named if any(column in row for row in rows)}
    for number, row in enumerate(rows):
        try:
            trials.append(
                _trial(blanks | row if goal.is_named else row, space, goal, values, noises)
            )
        except InputError as error:
            if blame is not None:
                raise blame(str(error), number) from None
            raise InputError(f"row {number + 1} of the table: {error}") from None
    return trials


def _trial(
    row: Point, space: Space, goal: Goal, values: Mapping[str, str], noises: Mapping[str, str]
) -> Trial:
    def cell(column: str) -> Any:
        found = choose("column", column, row)
        return None if isinstance(found, float) and math.isnan(found) else found

    def extra(name: str) -> Any:
        taken = {*space.parameters, *values.values()}
        columns = [c for c in row if c not in taken and fold(str(c)).rstrip("_") == name]
        return cell(columns[0]) if columns else None

    point, word = space.pick(row), fold(str(extra("status") or ""))
    status = next((kind for kind, words in STATUSES.items() if words.fullmatch(word)), None)
    if status is None:
        raise InputError(f"expected the status done, failed or pending, not {word!r}")
    if status == "failed":
        return Trial(point, status="failed", error=extra("error"), notes=extra("notes"))
    if status == "pending":
        if any(cell(column) for column in values.values() if column in row):
            raise InputError(f"this run has a result, but its status is {word!r}")
        return Trial(point)
    told, deviations = ({name: cell(c) for name, c in each.items()} for each in (values, noises))
    return Trial.of(goal, point, told, deviations, extra("notes"))
