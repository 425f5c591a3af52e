"""The kinds of parameter, and how each maps to the unit cube where the model works.

Every kind has the same methods. `encode` turns values into columns [n, width] of the cube, `decode`
turns columns back into values, and `snap` moves columns to the nearest value that may be proposed.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.runtime.errors import InputError

# How far, as a share of its range, a value that is told may lie from the one that was asked for.
_ROUNDED = 0.01  # people run 0.12 when asked for 0.1234
_WRITTEN_SHORT = 0.05  # and write 0.33 for a third, which is the same number in fewer digits


def as_number(value: Any, what: str) -> float:
    """Convert a Python, NumPy or PyTorch scalar to a float. Text is refused, even "1"."""
    try:
        if not isinstance(value, str | bytes):
            return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise InputError(f"{what} must be one number, not {value!r}")


def as_finite(value: Any, what: str) -> float:
    """Convert a scalar to a float, refusing NaN and infinities."""
    if not math.isfinite(number := as_number(value, what)):
        raise InputError(f"{what} must be finite, not {number}")
    return number


@dataclass(frozen=True)
class Real:
    """A parameter that takes any number in a range. The pair `(low, high)` is short for it.

    Args:
        low: The least value.
        high: The greatest value. Equal ends make the parameter a constant.
        log: Whether ratios matter rather than differences, as for a learning rate.
        step: The spacing of the values, counted from `low`, if they lie on a grid.

    Example:
        >>> print(to.bayes.Real(0.5, 8, step=0.25))
        numbers from 0.5 to 8 in steps of 0.25
    """

    low: float
    high: float
    log: bool = False
    step: float | None = None

    is_numeric = True

    def __post_init__(self) -> None:
        for name in ("low", "high") if self.step is None else ("low", "high", "step"):
            object.__setattr__(self, name, self._cast(as_finite(getattr(self, name), name), name))
        if self.low > self.high:
            raise InputError(f"low ({self.low}) is above high ({self.high})")
        if not isinstance(self.log, bool):
            raise InputError(f"log must be true or false, not {self.log!r}")
        if self.log and self.low <= 0:
            raise InputError(f"a logarithmic scale needs low above 0, not {self.low}")
        if self.step is not None and self.step <= 0:
            raise InputError(f"step must be above 0, not {self.step}")

    def __str__(self) -> str:
        step = f" in steps of {self.step:.12g}" if self.step not in (None, 1) else ""
        kind = "whole numbers" if self.step == 1 and self.low % 1 == 0 else "numbers"
        return f"{kind} from {self.low:.12g} to {self.high:.12g}{step}" + ", log scale" * self.log

    @property
    def size(self) -> float:
        """The number of values, which may be infinite."""
        if self.step is None:
            return math.inf if self.low < self.high else 1
        return math.floor((self.high - self.low) / self.step + 1e-9) + 1

    @property
    def width(self) -> int:
        """The number of columns that the parameter takes in the unit cube."""
        return int(self.size > 1)

    def levels(self) -> list[Any]:
        """Return every value that may be proposed, if they are finitely many."""
        return [self._level(index) for index in range(int(self.size))]

    def check(self, name: str, value: Any) -> Any:
        """Validate a value that the user told. It may be out of bounds or off the grid."""
        number = as_finite(value, f"parameter {name!r}")
        if self.log and number <= 0:
            raise InputError(f"parameter {name!r} has a logarithmic scale, so cannot be {number}")
        return number

    def offers(self, value: Any) -> bool:
        """Return whether a checked value lies within the bounds."""
        return bool(self.low <= value <= self.high)

    def rounding(self, told: float, exact: float) -> float:
        """Return the distance between two values if `told` could be `exact` after rounding.

        The distance is a share of the range. Otherwise the result is infinite.
        """
        if not self.width or (self.step is not None and abs(told - exact) >= self.step / 2):
            return math.inf
        scale = math.log if self.log else float
        gap = abs(scale(told) - scale(exact)) / (scale(self.high) - scale(self.low))
        if gap > _WRITTEN_SHORT:
            return math.inf
        decimals = -min(int(Decimal(repr(told)).normalize().as_tuple().exponent), 0)
        return gap if gap <= _ROUNDED or round(exact, decimals) == told else math.inf

    def encode(self, values: Sequence[Any]) -> Tensor:
        """Map values to columns [n, width] of the unit cube, on the CPU."""
        column = torch.tensor(values, dtype=torch.float64, device="cpu")[:, None]
        return self.to_unit(column)[:, : self.width]

    def decode(self, columns: Tensor) -> list[Any]:
        """Map columns [n, width] of the unit cube to values within the bounds and on the grid."""
        if not self.width:
            return [self.low] * len(columns)
        units = columns[:, 0]
        if self.step is None:
            values = self.from_unit(units).clamp(self.low, self.high)
            return values.masked_fill(units >= 1, self.high).tolist()
        indices = self._index(units).tolist()
        levels = {index: self._level(int(index)) for index in set(indices)}
        return [levels[index] for index in indices]

    def snap(self, columns: Tensor) -> Tensor:
        """Move columns [..., width] to the nearest values on the grid."""
        if self.step is None:
            return columns
        return self.to_unit(self.low + self.step * self._index(columns))

    def to_unit(self, values: Tensor) -> Tensor:
        """Map `low` to 0 and `high` to 1."""
        if self.log:
            return (values / self.low).log() / math.log(self.high / self.low)
        return (values - self.low) / (self.high - self.low)

    def from_unit(self, units: Tensor) -> Tensor:
        """Map 0 to `low` and 1 to `high`."""
        if self.log:
            return self.low * (self.high / self.low) ** units
        return self.low + (self.high - self.low) * units

    def _index(self, units: Tensor) -> Tensor:
        """Return the number of steps from `low` to the nearest value on the grid."""
        steps = (self.from_unit(units) - self.low) / (self.step or 1)
        return steps.round().clamp(0, self.size - 1)

    def _level(self, index: int) -> Any:
        # In decimal, three steps of 0.1 make 0.3, as the user would type it.
        exact = Decimal(str(self.low)) + index * Decimal(str(self.step or 0))
        return min(type(self.low)(exact), self.high)

    def _cast(self, number: float, name: str) -> float:
        return number


@dataclass(frozen=True)
class Integer(Real):
    """A parameter that takes whole numbers. A `range` is short for it.

    Args:
        low: The least value.
        high: The greatest value, which is included.
        log: Whether ratios matter rather than differences, as for a layer's width.
        step: The spacing of the values, counted from `low`.
    """

    step: float = 1

    def check(self, name: str, value: Any) -> int:
        return self._cast(super().check(name, value), f"parameter {name!r}")

    def _cast(self, number: float, name: str) -> int:
        if not number.is_integer():
            raise InputError(f"{name} must be a whole number, not {number}")
        return int(number)


@dataclass(frozen=True, init=False)
class Ordinal(Real):
    """A parameter that takes one of a few ordered levels.

    Args:
        levels: Numbers at any spacing, or names in order. In a linear constraint, names count as
            0, 1, 2 and so on.
        log: Whether ratios of the numbers matter rather than differences.

    Example:
        >>> print(to.bayes.Ordinal(["coarse", "medium", "fine"]))
        one of coarse < medium < fine
    """

    values: tuple[Any, ...] = ()

    def __init__(self, levels: Iterable[Any], log: bool = False) -> None:
        values = _listed("level", levels)
        if not any(isinstance(value, str) for value in values):
            values = tuple(sorted(values, key=lambda value: as_finite(value, "a level")))
        object.__setattr__(self, "values", values)
        super().__init__(self._number(values[0]), self._number(values[-1]), log)

    def __str__(self) -> str:
        return "one of " + " < ".join(map(str, self.values))

    @property
    def is_numeric(self) -> bool:  # type: ignore[override]
        return not any(isinstance(value, str) for value in self.values)

    @property
    def size(self) -> int:
        return len(self.values)

    def levels(self) -> list[Any]:
        return list(self.values)

    def check(self, name: str, value: Any) -> Any:
        if value in self.values:
            return self.values[self.values.index(value)]
        if self.is_numeric:
            return super().check(name, value)
        raise InputError(f"parameter {name!r} must be {self}, not {value!r}")

    def offers(self, value: Any) -> bool:
        return super().offers(self._number(value))

    def rounding(self, told: Any, exact: Any) -> float:
        return math.inf if told in self.values else super().rounding(told, exact)

    def encode(self, values: Sequence[Any]) -> Tensor:
        return super().encode(values if self.is_numeric else [*map(self.values.index, values)])

    def decode(self, columns: Tensor) -> list[Any]:
        indices = self._index(columns).tolist() if self.width else [0] * len(columns)
        return [self.values[index] for index in indices]

    def snap(self, columns: Tensor) -> Tensor:
        return self.encode(self.values).to(columns)[self._index(columns)]

    def _index(self, units: Tensor) -> Tensor:
        return (units - self.encode(self.values).to(units)[:, 0]).abs().argmin(-1)

    def _number(self, value: Any) -> float:
        return value if self.is_numeric else self.values.index(value)


@dataclass(frozen=True, init=False)
class Categorical:
    """A parameter that takes one of some choices with no order. A list is short for it.

    Args:
        choices: The values. Each takes a column of its own in the unit cube.
        retired: Choices that are no longer proposed, though their runs stay as data.

    Example:
        >>> to.bayes.Categorical(["DMF", "THF", "water"], retired=["DMF"]).levels()
        ['THF', 'water']
    """

    choices: tuple[Any, ...]
    retired: tuple[Any, ...]

    is_numeric = False

    def __init__(self, choices: Iterable[Any], retired: Iterable[Any] = ()) -> None:
        object.__setattr__(self, "choices", _listed("choice", choices))
        retired = [retired] if isinstance(retired, str) else retired
        object.__setattr__(self, "retired", tuple(self.check("retired", c) for c in retired))
        if not self.levels():
            raise InputError("every choice is retired")

    def __str__(self) -> str:
        return "one of " + ", ".join(map(str, self.choices))

    @property
    def size(self) -> int:
        return len(self.choices)

    @property
    def width(self) -> int:
        return self.size if self.size > 1 else 0

    def levels(self) -> list[Any]:
        return [choice for choice in self.choices if choice not in self.retired]

    def check(self, name: str, value: Any) -> Any:
        if value not in self.choices:
            raise InputError(f"parameter {name!r} must be {self}, not {value!r}")
        return self.choices[self.choices.index(value)]

    def offers(self, value: Any) -> bool:
        return value not in self.retired

    def rounding(self, told: Any, exact: Any) -> float:
        return math.inf

    def encode(self, values: Sequence[Any]) -> Tensor:
        rows = torch.eye(self.size, self.width, dtype=torch.float64, device="cpu")
        return rows[[self.choices.index(value) for value in values]]

    def decode(self, columns: Tensor) -> list[Any]:
        indices = columns.argmax(-1).tolist() if self.width else [0] * len(columns)
        return [self.choices[index] for index in indices]

    def snap(self, columns: Tensor) -> Tensor:
        scores = columns.masked_fill(self.retired_columns().to(columns.device), -math.inf)
        return torch.zeros_like(columns).scatter_(-1, scores.argmax(-1, keepdim=True), 1.0)

    def retired_columns(self) -> Tensor:
        """Return which of the columns [width] belong to retired choices."""
        return torch.tensor([choice in self.retired for choice in self.choices], device="cpu")


Parameter = Real | Categorical


def _listed(what: str, given: Any) -> tuple[Any, ...]:
    """Return levels or choices as a tuple. Refuse an empty list, a repeat or an unordered set."""
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise InputError(f"{what}s must be a list, not {given!r}")
    plain = tuple(each.item() if isinstance(each, np.generic) else each for each in given)
    if not plain:
        raise InputError(f"there must be at least one {what}")
    for index, each in enumerate(plain):
        if plain.index(each) < index:
            raise InputError(f"the {what} {each!r} is listed twice")
    return plain


def as_parameter(name: str, description: Any) -> Parameter:
    """Make a parameter of a (low, high) pair, a range or a list of choices."""
    try:
        match description:
            case Real() | Categorical():
                return description
            case range() if description:
                ends = sorted((description[0], description[-1]))
                return Integer(ends[0], ends[1], step=abs(description.step))
            case tuple((low, high)) if not isinstance(low, str | bool):
                return Real(low, high)
            case list((int() | float() as low, int() | float())) if not isinstance(low, bool):
                raise InputError(
                    f"{description} could be a range or two choices; "
                    f"write {tuple(description)} or Categorical({description})"
                )
            case list() | tuple((str() | bool(), *_)):
                return Categorical(description)
        raise InputError(
            f"expected (low, high), a list of choices, Real, Integer, Ordinal or Categorical, "
            f"not {description!r}"
        )
    except InputError as error:
        raise InputError(f"parameter {name!r}: {error}") from None
