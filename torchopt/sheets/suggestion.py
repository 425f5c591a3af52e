"""Setting up an optimiser from a sheet, and describing its best runs and its choices."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torchopt.bayes.models import QUICK_OBSERVATIONS
from torchopt.bayes.optimizer import BayesOptimizer
from torchopt.bayes.search import design_size
from torchopt.bayes.space import Linear, Point
from torchopt.bayes.space.candidates import Candidates
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.trials import Trial
from torchopt.bayes.trials.file_rows import read_points
from torchopt.bayes.trials.tables import TrialReader
from torchopt.formats.tables import Table
from torchopt.formats.tables.cells import is_percent
from torchopt.formats.text import fold
from torchopt.runtime.errors import InputError
from torchopt.sheets.aims import Aims
from torchopt.sheets.reading import Sheet
from torchopt.sheets.tables import has_column

_LISTED = 20  # runs of a Pareto front that are shown in full
_NO_BEST = "no run so far has every outcome measured and within its limits"


class Suggester:
    """Tells an optimiser the runs of a sheet.

    A limit on a parameter becomes a constraint, and an outcome that the candidates list is known.

    Attributes:
        optimizer: It has been told every run.
        goal: The outcomes, with their aims and limits.
        candidates: The rows to choose among, if there is such a table.
        measured: The outcomes that are not known beforehand.
        remarks: The best runs so far, and results that look mistyped.
    """

    def __init__(self, sheet: Sheet, aims: Aims, remaining: int | None, **options: Any) -> None:
        space, runs, locate = sheet.space, sheet.tables.runs, sheet.tables.locate
        require, direction = aims.require(locate), aims.direction(locate)
        bounds = _take_limits_on_parameters(sheet, require)
        self.goal = goal = Goal(direction, require)
        rows = _candidate_rows(sheet, goal)
        self.candidates = None if rows is None else Candidates(rows, space, goal)
        known = [] if self.candidates is None else self.candidates.known
        self.measured = [name for name in goal.outcomes if name not in known]
        self._budget = None if remaining is None else len(runs) + remaining
        self._initial = design_size(len(space.columns), self._budget)
        limits = [Linear({name: 1}, *ends) for name, ends in bounds.items()]
        self.optimizer = BayesOptimizer(
            space.given,
            constraints=[*space.constraints, *limits],
            candidates=rows,
            direction=direction,
            require=require,
            noise=aims.noise(locate) or None,
            budget=self._budget,
            initial=self._initial,
            max_observations=QUICK_OBSERVATIONS,
            **options,
        )
        noises = {runs.name(runs.find(name)): sd for name, sd in aims.noise_columns.items()}
        reader = TrialReader(space, goal, {name: name for name in self.measured}, noises, known)
        trials, warnings = reader.read_file(runs)
        told = self._tell(trials)
        self.remarks = _describe_best(runs, goal, told, bounds)
        self.remarks += self._describe_recommendation(runs, told)
        self.remarks += [f"warning: {warning}" for warning in warnings]

    def _tell(self, trials: list[Trial]) -> dict[int, Trial]:
        """Record the trials, and return the finished ones by row, with any known outcomes added."""
        self.optimizer.tell_trials(trials)
        rows = [row for row, trial in enumerate(trials) if trial.status != "pending"]
        return dict(zip(rows, self.optimizer.trials, strict=False))  # pending trials come last

    def describe_choice(self, count: int) -> str:
        """Say how the last `count` points were chosen."""
        total = sum(trial.status != "lost" for trial in self.optimizer.trials)
        if total <= self._initial:
            return f"new rows fill the space evenly, until there are {self._initial} runs"
        text = f"new rows are chosen by {self.optimizer.criterion}"
        if total - count < self._initial:
            text = f"until there are {self._initial} runs, rows fill the space evenly; then {text}"
        if self._budget is None and not self.goal.uses_hypervolume:
            text += "; to look ahead, give --remaining"
        return text

    def _describe_recommendation(self, runs: Table, told: Mapping[int, Trial]) -> list[str]:
        """Name the run that the model prefers, since a measurement may meet a limit by luck."""
        is_limited = any(outcome.name in self.measured for outcome in self.goal.limited)
        if len(self.goal.objectives) > 1 or not is_limited:
            return []
        try:
            found = self.optimizer.recommend()
        except InputError:
            has_met = any(self.goal.is_met(trial.outcomes) for trial in told.values())
            return ["the model expects no run so far to meet the limits again"] if has_met else []
        row = next(i for i, t in told.items() if t.status == "done" and t.point == found.point)
        return [
            f"best run by the model: line {runs.lines[row]}, "
            f"whose chance of meeting the limits is {found.chance:.0%}"
        ]


def _take_limits_on_parameters(
    sheet: Sheet, require: dict[str, tuple[float, float]]
) -> dict[str, tuple[float, float]]:
    """Remove from `require` the limits on parameters, and return them."""
    parameters = {fold(name): name for name in sheet.space.parameters}
    limited = {name: parameters[fold(name)] for name in require if fold(name) in parameters}
    for name in limited.values():
        if not sheet.space.parameters[name].is_numeric:
            raise InputError(f"{name!r} is a list of choices, so it cannot have a limit")
    return {parameter: require.pop(name) for name, parameter in limited.items()}


def _candidate_rows(sheet: Sheet, goal: Goal) -> list[Point] | None:
    """Return each candidate's point, with its numbers in any outcome's column."""
    if (pool := sheet.tables.pool) is None:
        return None
    rows = read_points(pool, sheet.space)
    for name in (name for name in goal.outcomes if has_column(pool, name)):
        is_percent(pool, column := pool.find(name))
        # A column that the runs lack can only be known, so every candidate needs a number in it.
        is_needed = not has_column(sheet.tables.runs, name)
        for number, row in enumerate(rows):
            row[name] = pool.number(number, column)
            if row[name] is None and is_needed:
                raise pool.unexpected("a number", number, column)
    return rows


def _describe_best(
    runs: Table, goal: Goal, told: Mapping[int, Trial], bounds: Mapping[str, Sequence[float]]
) -> list[str]:
    """Describe the best run within the `bounds`, or the runs of the Pareto front."""

    def is_within_bounds(point: Point) -> bool:
        return all(low <= point.get(name, math.nan) <= high for name, (low, high) in bounds.items())

    rows = [row for row, trial in told.items() if is_within_bounds(trial.point)]
    front = [rows[i] for i in goal.front([told[row].outcomes for row in rows])]
    if not front:
        is_started = any(trial.outcomes for trial in told.values())
        return [_NO_BEST] if is_started else []
    if len(goal.objectives) == 1:
        return [f"best run so far: {_describe_run(runs, front[0], told[front[0]])}"]
    lines = [_describe_run(runs, row, told[row]) for row in front[:_LISTED]]
    if rest := [str(runs.lines[row]) for row in front[_LISTED:]]:
        lines.append(f"lines {', '.join(rest)}")
    return [f"on the Pareto front: {line}" for line in lines]


def _describe_run(runs: Table, row: int, trial: Trial) -> str:
    """Return a run's line, its outcomes and its settings, as they were typed in the sheet."""

    def cells(values: Mapping[str, Any]) -> str:
        typed = {n: runs.cell(row, runs.find(n)) for n in values if has_column(runs, n)}
        return ", ".join(f"{n} {typed.get(n) or format(value, 'g')}" for n, value in values.items())

    return f"line {runs.lines[row]}, {cells(trial.outcomes)} at {cells(trial.point)}"
