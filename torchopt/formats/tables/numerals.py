"""Numbers as people write them: 1.5, 1,5, 1,234.5, 1.234,5, 1/3, 25%, −2 and ∞."""

import re
from functools import cached_property
from itertools import zip_longest

from torchopt.formats.tables.rows import GAP

_PLAIN = re.compile(r"[-+]?(?:(?:\d++[.,]?\d*+|[.,]\d++)(?:[eE][-+]?\d++)?|(?ai:inf|infinity|nan))")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'’\xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234: a little over one, or a thousand?
_EVIDENCE = 1 << 20  # characters to search for a kind of number


class AmbiguousNumberError(ValueError):
    """A mark could be for decimals or for thousands, and the table does not show which."""


def is_number(cell: str) -> bool:
    """Return whether a cell holds a number in any style."""
    return loose_number(cell) is not None


def loose_number(cell: str) -> float | None:
    """Read the number in a cell on its own, taking a point or a comma for the decimal mark."""
    return _parse(cell, {".": ".", ",": "."})


class Numerals:
    """Parses one table's numbers. Its unambiguous cells settle what 1,234 means in it."""

    def __init__(self, rows: list[str], separator: str) -> None:
        self._rows, self._separator = rows, separator

    def parse(self, cell: str) -> float | None:
        """Return the number in a cell, or None if it holds anything else."""
        return _parse(cell, self.marks)

    @cached_property
    def decimal(self) -> str:
        """The table's decimal mark."""
        return "," if self.marks.get(",") == "." and self._has(r"\d*,\d+") else "."

    @cached_property
    def marks(self) -> dict[str, str]:
        """Map a decimal mark to "." and a thousands mark to "". An unclear mark is left out."""
        has_commas = self._has(r"[\d.]*,\d[-+\d.,eE]*")
        if not has_commas and self._separator in (",", " "):
            return {".": "."}
        decimal, thousands = self._proven_marks()
        doubtful = {mark for mark in ".," if mark not in decimal and self._looks_grouped(mark)}
        if self._separator == "," and decimal == {"."}:
            thousands.add(",")
        elif self._separator == ";" and has_commas and not decimal and "," not in thousands:
            decimal.add(",")  # spreadsheets take semicolons because the comma is their decimal mark
        elif "," not in decimal:
            decimal.add(".")
        decimal, thousands = decimal - thousands - doubtful, thousands - decimal
        return dict.fromkeys(decimal, ".") | dict.fromkeys(thousands, "")

    def _proven_marks(self) -> tuple[set[str], set[str]]:
        """Return the decimal marks and the thousands marks that some cell leaves no doubt of."""
        decimal, thousands = set(), set()
        for mark, other in (".", ","), (",", "."):
            if self._has(rf"(?![1-9]\d{{0,2}}[{mark}]\d{{3}}\b)\d*[{mark}]\d[-+\deE]*", mark):
                decimal.add(mark)  # as in 1.5 or 0.125
            if self._has(rf"\d{{1,3}}[{mark}]\d{{3}}(?:[{mark}]\d{{3}})*[{other}]\d+", mark):
                thousands.add(mark)  # as in 1,234.5
                decimal.add(other)
            elif self._has(rf"\d{{1,3}}(?:[{mark}]\d{{3}}){{2,}}", mark):
                thousands.add(mark)  # as in 1,234,567
        return decimal, thousands

    def _looks_grouped(self, mark: str) -> bool:
        """Return whether `mark` seems to separate thousands, as when 1.054 stands beside 680."""
        top = [row.replace(" ", "").split(GAP, 200) for row in self._rows[:200]]
        for cells in zip_longest(*top, fillvalue=""):
            marked = [cell for cell in cells if mark in cell and _EITHER.fullmatch(cell)]
            digits = 1 if any(cell.endswith("0") for cell in marked) else 3
            if marked and any(
                cell.lstrip("-").isdecimal() and len(cell) >= digits for cell in cells
            ):
                return True
        return False

    def _has(self, number: str, mark: str = ",") -> bool:
        """Return whether a cell near the top matches the pattern `number`, which holds `mark`."""
        cell = re.compile(rf"{GAP} *[-+−]?{number} *%? *{GAP}")
        unread = _EVIDENCE
        for row in self._rows:
            if mark in row:
                if cell.search(GAP + row + GAP):
                    return True
                if (unread := unread - len(row)) < 0:
                    break
        return False


def _parse(cell: str, marks: dict[str, str]) -> float | None:
    cell = cell.replace("−", "-").replace("∞", "inf").replace("．", ".")
    if cell.endswith("%"):
        percent = _decimal(cell[:-1].strip(), marks)
        return None if percent is None else float(f"{percent / 100:.15g}")  # 0.7% is 0.007
    if "/" not in cell:
        return _decimal(cell, marks)
    above, _, below = cell.partition("/")
    numerator, denominator = _decimal(above.strip(), marks), _decimal(below.strip(), marks)
    return numerator / denominator if numerator is not None and denominator else None


def _decimal(cell: str, marks: dict[str, str]) -> float | None:
    if either := _EITHER.fullmatch(cell):
        if either[1] not in marks:
            whole, part = cell.split(either[1])
            raise AmbiguousNumberError(
                f"the {either[1]!r} in {cell} may mark decimals or thousands; "
                f"write {cell}0 or {whole}{part}"
            )
        return float(cell.replace(either[1], marks[either[1]]))
    if _PLAIN.fullmatch(cell):
        return float(cell.replace(",", "."))
    if grouped := _GROUPED.fullmatch(cell):
        return float(cell.replace(grouped[1], "").replace(",", "."))
    return None
