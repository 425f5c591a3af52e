"""The options of `suggest` that name outcomes: their directions, targets, limits and noise."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchopt.formats.tables import Table
from torchopt.formats.tables.cells import is_percent
from torchopt.formats.tables.numerals import is_number, loose_number
from torchopt.runtime.errors import InputError

_RELATION = re.compile(r"\s*([<>≤≥])=?\s*")

Locate = Callable[[str], tuple[Table, int]]  # finds the table that has a column, and its place


@dataclass(frozen=True)
class Aims:
    """The aims as the user typed them. Only a table can say what their numbers mean.

    Attributes:
        directions: Each objective's column, with "maximize", "minimize" or a target.
        limits: Each limit's column, whether it is a lower limit, and its number.
        noises: Each noisy outcome's column, with a standard deviation or a column of them.
    """

    directions: list[tuple[str, str]]
    limits: list[tuple[str, bool, str]]
    noises: list[tuple[str, str]]

    @staticmethod
    def parse(
        maximize: Sequence[str],
        minimize: Sequence[str],
        targets: Sequence[str],
        requirements: Sequence[str],
        noises: Sequence[str],
    ) -> "Aims":
        """Read the values of the options."""
        directions = [(c, "maximize") for c in maximize] + [(c, "minimize") for c in minimize]
        directions += map(_target, targets)
        if not directions:
            raise InputError("name an outcome with --maximize, --minimize or --target")
        limits = [limit for text in requirements for limit in _limits(text)]
        pairs = list(map(_split, noises))
        if len(directions) + len(limits) > 1 and not all(column for column, _ in pairs):
            raise InputError("with several outcomes, say whose noise it is: --noise OUTCOME=SD")
        return Aims(directions, limits, [(c or directions[0][0], sd) for c, sd in pairs])

    @property
    def columns(self) -> list[str]:
        """The objectives, and then the columns that are limited."""
        return [aim[0] for aim in self.directions] + [limit[0] for limit in self.limits]

    @property
    def noise_columns(self) -> dict[str, str]:
        """The column of standard deviations of each outcome that has one."""
        return {column: sd for column, sd in self.noises if not is_number(sd)}

    def direction(self, locate: Locate) -> dict[str, str | float]:
        """Return the `direction` argument of `BayesOptimizer`, under the columns' own names."""
        direction: dict[str, str | float] = {}
        for name, text in self.directions:
            table, column = locate(name)
            aim = number_like(table, column, text) if is_number(text) else text
            if direction.setdefault(table.name(column), aim) != aim:
                raise InputError(f"{name!r} is given two different aims")
        return direction

    def require(self, locate: Locate) -> dict[str, tuple[float, float]]:
        """Return the tightest limits on each column."""
        limits: dict[str, tuple[float, float]] = {}
        for name, is_lower, text in self.limits:
            table, column = locate(name)
            low, high = limits.get(table.name(column), (-math.inf, math.inf))
            end = number_like(table, column, text)
            tighter = (max(low, end), high) if is_lower else (low, min(high, end))
            limits[table.name(column)] = tighter
        return limits

    def noise(self, locate: Locate) -> dict[str, float]:
        """Return the standard deviations that were given as numbers."""
        given = [(*locate(name), sd) for name, sd in self.noises if is_number(sd)]
        return {table.name(j): number_like(table, j, sd) for table, j, sd in given}


def number_like(table: Table, column: int, text: str) -> float:
    """Read an option's number in the units of a column. If its cells are like 97%, 95 is 95%."""
    number, has_signs, name = loose_number(text), is_percent(table, column), table.name(column)
    if number is None or not math.isfinite(number):
        raise InputError(f"expected a number for {name!r}, not {text!r}")
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise InputError(f"the ',' in {text} may mark decimals or thousands; write it without")
    if has_signs == text.endswith("%"):
        return number
    if has_signs and not 0 < abs(number) <= 1:
        return number / 100
    remedy = f"write {text}% or {100 * number:g}%" if has_signs else "leave out the % sign"
    raise InputError(f"{text} is unlike the cells of {name!r}; {remedy}")


def _limits(text: str) -> list[tuple[str, bool, str]]:
    """Return the limits in text such as purity>=95, 10>=cost or 6<=pH<=8."""
    parts = _RELATION.split(text.strip())
    limits = [
        (left, sign in ">≥", right) if is_number(right) else (right, sign in "<≤", left)
        for left, sign, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False)
    ]
    if not limits or not all(name and is_number(number) for name, _, number in limits):
        # Without quotes, the shell takes > for a redirection and leaves only the name.
        raise InputError(f'expected a limit in quotes, as in --require "purity>=95", not {text!r}')
    return limits


def _target(text: str) -> tuple[str, str]:
    column, number = _split(text)
    if not column or not is_number(number):
        raise InputError(f"expected --target COLUMN=NUMBER, not {text!r}")
    return column, number


def _split(text: str) -> tuple[str, str]:
    """Split COLUMN=VALUE at its last equals sign. Without one, the column is empty."""
    column, _, value = text.rpartition("=")
    return column.strip(), value.strip()
