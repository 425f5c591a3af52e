"""A sheet of runs with its space: from a space file, from a pool of candidates or from the runs."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from torchopt.bayes.space import Categorical, Parameter, Real, Space, spanning
from torchopt.bayes.trials.cells import is_percent, read_choices, read_numbers
from torchopt.bayes.trials.runs import read_points
from torchopt.bayes.trials.tables import STATUSES
from torchopt.formats.tables import Table, read_table
from torchopt.formats.tables.layout import summary_row
from torchopt.formats.tables.numerals import loose_number
from torchopt.formats.text import excerpt, fold
from torchopt.runtime.files import FilePath
from torchopt.sheets import names
from torchopt.sheets.columns import (
    ask_about,
    find_bookkeeping,
    find_results,
    refuse_chosen_outcome,
    refuse_doubtful,
    refuse_gaps,
)
from torchopt.sheets.inference import holds_amounts, infer_space
from torchopt.sheets.space_file import read_space

_STATISTIC = re.compile(r"(mean|median|min(imum)?|max(imum)?|best|sum|sd|std|stdev|count)\.?:?")
_DESCRIBE = "describe the parameters with --space, or list --candidates"


@dataclass
class Sheet:
    """`labels` are the pool's columns that name its rows. `remarks` say what was inferred."""

    runs: Table
    outcomes: list[int]
    ignored: set[int]
    pool: Table | None
    space: Space = field(init=False)
    labels: list[int] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @staticmethod
    def read(
        path: FilePath,
        outcomes: Sequence[str],
        *,
        parameters: Sequence[str] = (),
        ignore: Sequence[str] = (),
        space: FilePath | None = None,
        candidates: FilePath | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> "Sheet":
        """Each of `parameters` is a column's name, or several with commas between them."""
        runs = read_table(path, outcomes[0], encoding=encoding, sheet=sheet, is_spare=_is_pasted)
        pool = None if candidates is None else read_table(candidates, True, encoding=encoding)
        in_pool_only = set() if pool is None else _folded(pool) - _folded(runs)
        ignored = {runs.find(name) for name in ignore if fold(name) not in in_pool_only}
        found = Sheet(runs, list(dict.fromkeys(map(runs.find, outcomes))), ignored, pool)
        chosen = [runs.find(name) for name in _split(parameters, runs)]
        if space is not None:
            found.space = read_space(space)
            found._settle([runs.find(name) for name in found.space.parameters])
        elif pool is not None:
            found.space = found._space_of_pool(pool, chosen, [*outcomes, *ignore])
        else:
            found.space = found._space_of_runs(chosen)
        if space is None:
            found.remarks += [f"inferred {n!r}: {p}" for n, p in found.space.parameters.items()]
            found.remarks += [f"inferred a mixture: {c}" for c in found.space.constraints]
        else:
            every, conditional = found.space.parameters, found.space.conditions
            usual = {name: every[name] for name in every if name not in conditional}
            found._compare_with(usual, f"in {space}")
        return found

    @property
    def data(self) -> Table:
        """The runs, with no status column if that is ignored."""
        unread = {j for j in self.ignored if fold(self.runs.name(j)) == "status"}
        header = ["" if j in unread else self.runs.name(j) for j in range(self.runs.width)]
        return replace(self.runs, header=header)

    def _space_of_runs(self, chosen: list[int]) -> Space:
        columns = chosen or self._unexplained()
        self._settle(columns)
        if not len(self.runs):
            raise self.runs.error(f"there are no runs to infer a space from; {_DESCRIBE}")
        if not chosen:
            refuse_chosen_outcome(self.runs, self.outcomes)
            refuse_doubtful(self.runs, columns, self.outcomes)
        refuse_gaps(self.runs, columns)
        if not columns or not (space := infer_space(self.runs, columns)).width:
            raise self.runs.error(f"no parameter takes two values; {_DESCRIBE}")
        return space

    def _space_of_pool(self, pool: Table, chosen: list[int], skipped: Sequence[str]) -> Space:
        if not len(pool):
            raise pool.error("there are no candidates")
        others = {j for j in range(pool.width) if fold(pool.name(j)) not in map(fold, skipped)}
        bookkeeping = find_bookkeeping(pool, set(range(pool.width)) - others)
        columns = [pool.find(self.runs.name(j)) for j in chosen]
        columns = columns or _without_labels(pool, sorted(others - set(bookkeeping)))
        self.labels = [j for j in sorted(others - set(columns)) if pool.name(j)]
        shared = [self.runs.find(pool.name(j)) for j in columns]
        self._settle(shared)
        if not chosen:
            outcomes = [self.runs.name(j) for j in self.outcomes]
            results = [j for j in columns if names.is_result(pool.name(j), outcomes)]
            ask_about(pool, dict.fromkeys(results, "it is named like a result"), columns)
            self._refuse_unlisted(pool, outcomes)
        kinds = {
            pool.name(j): Real(0, 1)
            if holds_amounts(pool, j)
            else Categorical(read_choices([pool, self.runs], pool.name(j)))
            for j in columns
        }
        listed, done = (read_points(table, Space(kinds)) for table in (pool, self.runs))
        self._compare_with(spanning(listed), f"in {pool.path}")
        return Space(spanning(listed + done))

    def _unexplained(self) -> list[int]:
        """The columns left once outcomes, bookkeeping and evident results are set aside."""
        named = {*self.outcomes, *self.ignored}
        reasons = find_bookkeeping(self.runs, named)
        columns = [j for j in range(self.runs.width) if j not in {*named, *reasons}]
        reasons |= find_results(self._having(columns), columns, self.outcomes)
        for column, reason in sorted(reasons.items()):
            name = self.runs.name(column) or column + 1
            self.remarks.append(f"left out the column {name!r}: {reason}")
        return [column for column in columns if column not in reasons]

    def _refuse_unlisted(self, pool: Table, outcomes: list[str]) -> None:
        """A setting that the runs vary and the pool lacks would be blank in every recipe."""
        for column in self._unexplained():
            name = self.runs.name(column)
            is_harmless = len(set(self.runs.column(column))) < 2 or names.is_result(name, outcomes)
            if fold(name) not in _folded(pool) and not is_harmless:
                cause = f"the candidates have no such column; add it there, or --ignore {name!r}"
                raise self.runs.error(cause, column=column)

    def _having(self, columns: Sequence[int]) -> Table:
        """Without rows that were only numbered or dated in advance, and repeats of the header."""
        runs, read = self.runs, [*columns, *self.outcomes]
        return runs.keeping(
            i
            for i, row in enumerate(runs.cells)
            if any(row[j] not in ("", runs.name(j)) for j in read)
        )

    def _settle(self, columns: Sequence[int]) -> None:
        """Take `columns` for the parameters, and keep the rows that are runs."""
        runs = self.runs = self._having(columns)
        for column in columns:
            runs.find(runs.name(column))  # refuses a name that is used twice
            if column in {*self.outcomes, *self.ignored}:
                role = "an outcome" if column in self.outcomes else "ignored"
                raise runs.error(f"this is {role}, so it cannot be a parameter too", column=column)
        numeric = [j for j in columns if runs.is_numeric(j)]
        if len(numeric) > 1 and all(runs.number(0, j) is None for j in [*numeric, *self.outcomes]):
            raise runs.error("this row has no numbers; if it gives units, delete it", 0)
        others = [j for j in range(runs.width) if j not in {*columns, *self.outcomes}]
        notes = [j for j in others if j not in self.ignored and fold(runs.name(j)) != "status"]
        for row, cells in enumerate(runs.cells):
            first = next(j for j, cell in enumerate(cells) if cell)
            if first in others and _STATISTIC.fullmatch(fold(cells[first])):
                raise runs.error(summary_row(cells[first]), row)
            for column in notes:
                is_failed = STATUSES["failed"].fullmatch(re.split(r"\W", fold(cells[column]))[0])
                if is_failed and any(runs.number(row, j) is not None for j in self.outcomes):
                    cause = f"this run has a result, but is marked {excerpt(cells[column])}"
                    remedy = (
                        f"type failed in place of the result, or --ignore {runs.name(column)!r}"
                    )
                    raise runs.error(f"{cause}; {remedy}", row)

    def _compare_with(self, parameters: dict[str, Parameter], where: str) -> None:
        """Runs far from a parameter's range are probably in other units."""
        for name, p in parameters.items():
            if not (isinstance(p, Real) and p.is_numeric) or p.size == 1 or not len(self.runs):
                continue
            values = read_numbers(self.runs, column := self.runs.find(name))
            gap = max(p.low - values.max(), values.min() - p.high)
            is_fraction = is_percent(self.runs, column) and p.high > max(1, 10 * values.max())
            ranges = (
                f"the runs go from {values.min():g} to {values.max():g}, "
                f"but the range {where} is {p.low:g} to {p.high:g}"
            )
            if is_fraction or gap > min(p.high - p.low, np.ptp(values) or np.inf):
                hint = "5% is 0.05, so drop the % signs" if is_fraction else "use the same units"
                raise self.runs.error(f"{ranges}; {hint}, or change the range", column=column)
            if gap > 0:
                self.remarks.append(f"warning: in {name!r}, {ranges}")


def _without_labels(pool: Table, columns: list[int]) -> list[int]:
    """A name for each candidate adds nothing where the other columns tell them apart."""
    labels = [
        j
        for j in columns
        if not holds_amounts(pool, j)
        and len(set(pool.column(j))) == len(pool)
        and (len(pool) >= 8 or not names.is_setting(pool.name(j)))
    ]
    rest = [column for column in columns if column not in labels]
    is_enough = len({tuple(row[j] for j in rest) for row in pool.cells}) == len(pool)
    return rest if rest and is_enough else columns


def _is_pasted(cells: list[str]) -> bool:
    """Whether cells beyond the header are the predictions of a row that `suggest` printed."""
    if fold(cells[0]).startswith(names.PREDICTED) or not any(cells[:3]):
        return True
    numbers = [n for cell in cells[:3] if (n := loose_number(cell)) is not None]
    return len(numbers) == 3 and numbers[1] <= numbers[2]


def _split(lists: Sequence[str], table: Table) -> list[str]:
    split = ([t] if fold(t) in _folded(table) else next(csv.reader([t])) for t in lists)
    return list(dict.fromkeys(name.strip() for listed in split for name in listed))


def _folded(table: Table) -> set[str]:
    return set(map(fold, table.header or []))
