"""The two tables that `suggest` reads: the runs so far, and any candidates."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass

from torchopt.formats.tables import Table, read_table
from torchopt.formats.tables.numerals import loose_number
from torchopt.formats.text import fold
from torchopt.runtime.files import FilePath

PREDICTED = "predicted "  # starts the names of the columns that `suggest` adds


@dataclass(frozen=True)
class Tables:
    """The runs, and the pool of candidates if there is one."""

    runs: Table
    pool: Table | None = None

    @staticmethod
    def read(
        path: FilePath,
        outcome: str,
        candidates: FilePath | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> "Tables":
        """Read both files. The name of an outcome helps to find the header of the runs."""
        runs = read_table(path, outcome, encoding=encoding, sheet=sheet, is_spare=_is_pasted)
        pool = None if candidates is None else read_table(candidates, True, encoding=encoding)
        return Tables(runs, pool)

    def locate(self, name: str) -> tuple[Table, int]:
        """Find a column among the runs or, if they have no values in it, among the candidates."""
        runs, pool = self.runs, self.pool
        is_filled = has_column(runs, name) and any(runs.column(runs.find(name)))
        table = runs if is_filled or pool is None or not has_column(pool, name) else pool
        return table, table.find(name)

    def columns(self, lists: Sequence[str]) -> list[int]:
        """Return the places of the columns that options list, each as a name or as A,B,C."""
        split = ([t] if has_column(self.runs, t) else next(csv.reader([t]), []) for t in lists)
        return list(dict.fromkeys(self.runs.find(n.strip()) for names in split for n in names))

    def unexplained(self, named: Sequence[str]) -> list[str]:
        """Return the names of the runs' columns, other than these and earlier predictions."""
        folded = set(map(fold, named))
        names = [name for name in self.runs.header or [] if name and fold(name) not in folded]
        return [name for name in names if not fold(name).startswith(PREDICTED)]


def has_column(table: Table | None, name: str) -> bool:
    """Return whether there is a table, and it has a column of that name in any letter case."""
    return table is not None and fold(name) in map(fold, table.header or [])


def _is_pasted(cells: list[str]) -> bool:
    """Return whether a row's cells beyond the header are predictions that `suggest` printed."""
    if fold(cells[0]).startswith(PREDICTED) or not any(cells[:3]):
        return True
    numbers = [n for cell in cells[:3] if (n := loose_number(cell)) is not None]
    return len(numbers) == 3 and numbers[1] <= numbers[2]
