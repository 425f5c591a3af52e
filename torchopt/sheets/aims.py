"""What the command's options ask of a sheet's outcomes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torchopt.bayes.trials.cells import is_percent
from torchopt.formats.tables import Table
from torchopt.formats.tables.numerals import is_number, loose_number
from torchopt.runtime.errors import InputError

_RELATION = re.compile(r"\s*([<>≤≥])=?\s*")


@dataclass(frozen=True)
class Aims:
    """Columns and numbers are as the user typed them, until a table says what they mean."""

    directions: list[tuple[str, str]]  # "maximize", "minimize" or a target
    limits: list[tuple[str, bool, str]]  # whether it is a lower one, and the number
    noises: list[tuple[str, str]]  # a deviation, or a column of them

    @staticmethod
    def parse(
        maximize: Sequence[str],
        minimize: Sequence[str],
        targets: Sequence[str],
        requirements: Sequence[str],
        noises: Sequence[str],
    ) -> "Aims":
        directions = [(c, "maximize") for c in maximize] + [(c, "minimize") for c in minimize]
        for text in targets:
            column, _, number = text.rpartition("=")
            if not column or not is_number(number.strip()):
                raise InputError(f"expected --target COLUMN=NUMBER, not {text!r}")
            directions.append((column.strip(), number.strip()))
        if not directions:
            raise InputError("name an outcome with --maximize, --minimize or --target")
        limits = [limit for text in requirements for limit in _limits(text)]
        pairs = [(c.strip(), sd.strip()) for c, _, sd in (text.rpartition("=") for text in noises)]
        if len(directions) + len(limits) > 1 and not all(column for column, _ in pairs):
            raise InputError("with several outcomes, say whose noise it is: --noise OUTCOME=SD")
        return Aims(directions, limits, [(c or directions[0][0], sd) for c, sd in pairs])

    @property
    def columns(self) -> list[str]:
        return [aim[0] for aim in self.directions] + [limit[0] for limit in self.limits]

    @property
    def noise_columns(self) -> list[str]:
        return [sd for _, sd in self.noises if not is_number(sd)]

    def settings(self, table: Table) -> tuple[dict[str, Any], dict[str, str]]:
        """An optimiser's `direction`, `require` and `noise`, and each outcome's column of noise."""

        def name(column: str) -> str:
            return table.name(table.find(column))

        direction: dict[str, str | float] = {}
        for column, text in self.directions:
            aim = _number(table, column, text) if is_number(text) else text
            if direction.setdefault(name(column), aim) != aim:
                raise InputError(f"{column!r} is given two different aims")
        require: dict[str, tuple[float, float]] = {}
        for column, is_lower, text in self.limits:
            low, high = require.get(name(column), (-math.inf, math.inf))
            end = _number(table, column, text)
            require[name(column)] = (max(low, end), high) if is_lower else (low, min(high, end))
        known = {name(c): _number(table, c, sd) for c, sd in self.noises if is_number(sd)}
        columns = {name(column): sd for column, sd in self.noises if not is_number(sd)}
        return {"direction": direction, "require": require, "noise": known}, columns


def _limits(text: str) -> list[tuple[str, bool, str]]:
    """Those in purity>=95, 10>=cost or 6<=pH<=8."""
    parts = _RELATION.split(text.strip())
    limits = [
        (left, sign in ">≥", right) if is_number(right) else (right, sign in "<≤", left)
        for left, sign, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False)
    ]
    if not limits or not all(name and is_number(number) for name, _, number in limits):
        # Without quotes, the shell takes > for a redirection and leaves only the name.
        raise InputError(f'expected a limit in quotes, as in --require "purity>=95", not {text!r}')
    return limits


def _number(table: Table, column: str, text: str) -> float:
    """A number on the scale of the column's cells: beside 97%, 95 is 95%."""
    number, has_signs = loose_number(text) or 0.0, is_percent(table, table.find(column))
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise InputError(f"the ',' in {text} may mark decimals or thousands; write it without")
    if has_signs == text.endswith("%"):
        return number
    if has_signs and not 0 < abs(number) <= 1:
        return number / 100
    remedy = f"write {text}% or {100 * number:g}%" if has_signs else "leave out the % sign"
    raise InputError(f"{text} is unlike the cells of {column!r}; {remedy}")
