"""The rows of a DataFrame, a list of dicts or a file, as trials."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torchopt.bayes.space import Point, Space
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.trials.file_rows import EXTRAS, only_runs, read_rows
from torchopt.bayes.trials.outliers import describe_outliers, find_outliers
from torchopt.bayes.trials.statuses import status_of
from torchopt.bayes.trials.trial import Trial, finished_trial
from torchopt.formats.tables import Table
from torchopt.formats.text import fold
from torchopt.runtime.errors import InputError, choose


class Runs(NamedTuple):
    """A table's trials, and a warning that names the row of each result that looks mistyped."""

    trials: list[Trial]
    warnings: list[str]


@dataclass(frozen=True)
class TrialReader:
    """Makes a trial of each row of a table.

    Attributes:
        space: The parameters, each of which is in the column of its name.
        goal: The outcomes.
        values: The column of each outcome that runs measure.
        noises: The column of each outcome's standard deviations, where it has one.
        known: Outcomes that are known beforehand. Their columns are optional, and a value in one
            does not mean that the run has finished.
    """

    space: Space
    goal: Goal
    values: Mapping[str, str]
    noises: Mapping[str, str]
    known: Sequence[str] = ()

    def read_file(self, table: Table) -> Runs:
        """Read a table from a file, in which an empty outcome is pending."""
        outcomes = [*self.values.values()]
        table = only_runs(table, [*map(table.find, [*self.space.parameters, *outcomes])])
        known = [name for name in self.known if fold(name) in map(fold, table.header or [])]
        rows = read_rows(table, self.space, outcomes, [*self.noises.values(), *known])
        trials = self._read(rows, table.error)
        columns = map(table.find, outcomes)
        return Runs(trials, [each for j in columns for each in describe_outliers(table, j)])

    def read_dicts(self, rows: Sequence[Point]) -> Runs:
        """Read rows of Python values, in which a missing outcome is a failure."""

        def error(cause: str, row: int) -> InputError:
            return InputError(f"row {row + 1} of the table: {cause}")

        trials, warnings = self._read(rows, error), []
        for name, column in self.values.items():
            outliers = find_outliers([trial.outcomes.get(name, math.nan) for trial in trials])
            warnings += [str(error(f"column {column!r}: {d}", row)) for row, d in outliers.items()]
        return Runs(trials, warnings)

    def _read(self, rows: Sequence[Point], error: Callable[[str, int], InputError]) -> list[Trial]:
        """Make a trial of each row. `error` adds the row's place to the cause of a refusal."""
        named = [*self.values.values(), *self.noises.values()] if self.goal.is_named else []
        blanks = {column: None for column in named if any(column in row for row in rows)}
        taken = {*self.space.parameters, *self.values.values()}
        columns = dict.fromkeys(column for row in rows for column in row if column not in taken)
        extras = {fold(str(column)).rstrip("_"): column for column in reversed(columns)}
        trials = []
        for number, row in enumerate(rows):
            try:
                trials.append(self._trial(blanks | row, extras))
            except InputError as cause:
                raise error(str(cause), number) from None
        return trials

    def _trial(self, row: Point, extras: Mapping[str, str]) -> Trial:
        """Make the trial of one row, whose status overrules its outcomes.

        `extras` maps "status", "error" and "notes" to the names that the table gives them.
        """
        point = self.space.pick(row)
        word, cause, notes = (_filled(row.get(extras.get(n, n + "_"))) for n in EXTRAS)
        match status_of(str(word or "")):
            case "done":
                return self._finished(point, row, notes)
            case "failed" | "lost" as status:
                return Trial(point, status=status, error=cause, notes=notes)
            case "pending":
                # A 0 is no result here: a spreadsheet's formula gives it for empty cells.
                if any(_filled(row.get(column)) for column in self.values.values()):
                    raise InputError(f"this run has a result, but its status is {word!r}")
                return Trial(point)
        raise InputError(f"expected the status done, failed, lost or pending, not {word!r}")

    def _finished(self, point: Point, row: Point, notes: Any) -> Trial:
        def cells(columns: Mapping[str, str]) -> dict[str, Any]:
            return {name: _filled(choose("column", each, row)) for name, each in columns.items()}

        told, noise = cells(self.values), cells(self.noises)
        trial = finished_trial(self.goal, point, told, noise, notes)
        known = {name: _filled(row[name]) for name in self.known if name in row}
        if known and trial.status == "done":
            return finished_trial(self.goal, point, told | known, noise, notes)
        return trial


def _filled(cell: Any) -> Any:
    """Return None for NaN, which is how pandas marks an empty cell."""
    return None if isinstance(cell, float) and math.isnan(cell) else cell
