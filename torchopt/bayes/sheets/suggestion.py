"""From a sheet of runs to the rows to run next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torchopt.bayes.optimizer import BayesOptimizer
from torchopt.bayes.parameters import Categorical, Real
from torchopt.bayes.sheets.columns import PREDICTED, parameter_columns, without_placeholders
from torchopt.bayes.sheets.inference import infer_space
from torchopt.bayes.sheets.runs import distinct, read_points
from torchopt.bayes.sheets.space_file import read_space
from torchopt.bayes.space import Point, Space, spanning
from torchopt.formats.tables import Table, format_csv, read_table
from torchopt.formats.text import fold
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath
from torchopt.runtime.progress import notice


@dataclass(frozen=True)
class Sheet:
    """Runs, their space, and the table of candidates with its points if there is one."""

    runs: Table
    outcome: str
    space: Space
    pool: Table | None = None
    candidates: list[Point] | None = None

    @staticmethod
    def read(
        path: FilePath,
        outcome: str,
        space: FilePath | None = None,
        candidates: FilePath | None = None,
        ignore: Sequence[str] = (),
    ) -> "Sheet":
        """Without a `space` file, the space is inferred, and announced on standard error."""
        runs = read_table(path, header=True)
        outcome = (runs.header or [])[runs.find(outcome)]
        runs = without_placeholders(runs, runs.find(outcome))
        pool = None if candidates is None else read_table(candidates, header=True)
        if space is not None:
            found = read_space(space)
        elif pool is not None:
            found = _space_of_pool(pool, runs, [outcome, *ignore])
        else:
            found = _space_of_runs(runs, outcome, ignore)
        if space is None:
            for name, parameter in found.parameters.items():
                notice(f"inferred {name!r}: {parameter}")
            for constraint in found.constraints:
                notice(f"inferred a mixture: {constraint}")
        return Sheet(runs, outcome, found, pool, None if pool is None else read_points(pool, found))

    def optimizer(self, remaining: int | None = None, **settings: Any) -> BayesOptimizer:
        """An optimiser that knows the runs, and may make `remaining` more."""
        optimizer = BayesOptimizer(
            self.space.parameters,
            constraints=self.space.constraints,
            candidates=self.candidates,
            budget=None if remaining is None else len(self.runs) + remaining,
            **settings,
        )
        optimizer.tell_table(self.runs, self.outcome)
        return optimizer

    def suggest(self, optimizer: BayesOptimizer, count: int) -> str:
        """CSV in the sheet's own columns and style, then the predictions.

        The outcome is left empty, so the rows can be pasted in as pending runs.
        """
        points = optimizer.ask(count)
        added = [PREDICTED + self.outcome + end for end in ("", " low", " high")]
        header = list(self.runs.header or [])
        header += [name for name in added if name not in header]
        rows = []
        for point in points:
            cells = self._labels(point)
            cells |= {
                self.runs.find(name): self._tidy(name, value) for name, value in point.items()
            }
            if optimizer.knowledge.surrogate is not None:
                estimate = optimizer.predict(point)
                spread = estimate.high - estimate.low
                cells |= {
                    header.index(n): _round(v, spread, 3)
                    for n, v in zip(added, estimate, strict=True)
                }
            rows.append([cells.get(column) for column in range(len(header))])
        return format_csv(header, rows, self.runs.separator, self.runs.decimal)

    def _labels(self, point: Point) -> dict[int, Any]:
        """A candidate's other cells, such as its name, where the runs have a column for them."""
        if self.pool is None or self.candidates is None:
            return {}
        names, row = map(fold, self.pool.header or []), self.pool.row(self.candidates.index(point))
        cells = dict(zip(names, row, strict=True)) | {fold(self.outcome): None}
        return {j: cells.get(fold(name)) for j, name in enumerate(self.runs.header or [])}

    def _tidy(self, name: str, value: Any) -> Any:
        """A value with no more digits than anyone could use."""
        parameter = self.space.parameters[name]
        if not isinstance(parameter, Real):
            return value
        if self.pool is None and parameter.size == math.inf:
            is_tied = any(name in c.coefficients for c in self.space.constraints)
            scale = value if parameter.log else parameter.high - parameter.low
            value = _round(value, scale, 12 if is_tied else 6)
            value = min(max(value, parameter.low), parameter.high)
        is_whole = parameter.step is not None and parameter.step % 1 == 0 and value % 1 == 0
        return int(value) if is_whole else value


def _round(value: float, scale: float, digits: int) -> float:
    """`value` to the place of the last of `digits` significant digits of `scale`."""
    return round(value, digits - 1 - math.floor(math.log10(scale))) + 0.0 if scale > 0 else value


def _space_of_runs(runs: Table, outcome: str, ignore: Sequence[str]) -> Space:
    remedy = "describe the parameters with --space, or list --candidates"
    if not len(runs):
        raise runs.error(f"there are no runs to infer a space from; {remedy}")
    columns = _parameters(runs, set(map(runs.find, ignore)), runs.find(outcome))
    if not (space := infer_space(runs, columns)).width:
        raise runs.error(f"no parameter takes two values, so there is no space to infer; {remedy}")
    return space


def _space_of_pool(pool: Table, runs: Table, skipped: Sequence[str]) -> Space:
    names = [fold(name) for name in skipped]
    skip = {j for j, name in enumerate(pool.header or []) if fold(name) in names}
    if not len(pool):
        raise pool.error("there are no candidates")
    kinds: dict[str, Any] = {}
    for column in _parameters(pool, skip):
        name = (pool.header or [])[column]
        cells = pool.column(column) + runs.column(runs.find(name))
        kinds[name] = Real(0, 1) if pool.is_numeric(column) else Categorical(distinct(cells))
    loose = Space(kinds)
    return Space(spanning(read_points(pool, loose) + read_points(runs, loose)))


def _parameters(table: Table, skip: set[int], outcome: int | None = None) -> list[int]:
    columns, reasons = parameter_columns(table, skip, outcome)
    for column, reason in sorted(reasons.items()):
        name = (table.header or [])[column]
        notice(f"left out the column {name or column + 1!r}: {reason}")
    for column in columns:
        table.find((table.header or [])[column])  # refuses a name that is used twice
    if not columns:
        raise InputError("no column looks like a parameter; describe them with --space", table.path)
    return columns
