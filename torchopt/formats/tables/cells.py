"""A column's cells as amounts or as the names of choices."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from torchopt.formats.tables.table import Table
from torchopt.formats.text import excerpt, fold

_CHEMICAL_FORMULA = re.compile(r"([A-Z][a-z]?|[\W\d])++|.*c1.*")  # or aromatic SMILES

LARGEST = 1e150  # its square must be a float


def read_numbers(table: Table, column: int) -> np.ndarray:
    """Return a column's numbers, refusing a cell that holds none or one that is too large."""
    is_percent(table, column)
    numbers = table.numbers([column])[:, 0]
    if (is_huge := np.isfinite(numbers) & (np.abs(numbers) > LARGEST)).any():
        cause = f"numbers above {LARGEST:g} cannot be modelled; use other units"
        raise table.error(cause, int(is_huge.argmax()), column)
    return numbers


def is_percent(table: Table, column: int) -> bool:
    """Return whether the numbers have percent signs, refusing a slip such as 78% beside 44."""
    cells = table.column(column)
    if not any(cell.endswith("%") for cell in cells):
        return False
    rows = [row for row in range(len(table)) if table.number(row, column)]
    signed = [row for row in rows if cells[row].endswith("%")]
    if signed and (plain := [row for row in rows if not cells[row].endswith("%")]):
        odd, usual = (kind[0] for kind in sorted([signed, plain], key=len))
        cause = f"{excerpt(cells[odd])} is unlike {excerpt(cells[usual])} on line "
        raise table.error(f"{cause}{table.lines[usual]}; write % in all cells or none", odd, column)
    return bool(signed)


def read_choices(tables: Iterable[Table], name: str) -> list[str]:
    """List the different choices in a column of some tables, each in its commonest spelling."""
    spellings: dict[str, str] = {}
    for table in tables:
        cells = table.column(column := table.find(name))
        commonest = {_key(cell): cell for cell, _ in reversed(Counter(cells).most_common())}
        for row, cell in enumerate(cells):
            first = spellings.setdefault(_key(cell), commonest[_key(cell)])
            if not is_same_choice(first, cell):
                raise table.error(
                    f"{excerpt(cell)} and {excerpt(first)} may be one substance or two; "
                    "spell them alike, or list both in a --space file",
                    row,
                    column,
                )
    return list(filter(None, spellings.values()))


def is_same_choice(one: str, other: str) -> bool:
    """Compare two spellings, ignoring letter case except in a formula, where Co is not CO."""
    are_formulas = _CHEMICAL_FORMULA.fullmatch(one) and _CHEMICAL_FORMULA.fullmatch(other)
    return one.split() == other.split() or (_key(one) == _key(other) and not are_formulas)


def _key(choice: str) -> str:
    return fold(choice).removesuffix(".")
