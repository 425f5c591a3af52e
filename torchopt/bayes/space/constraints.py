"""Constraints on the parameters, as users state them: linear ones, mixtures and functions."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchopt.bayes.space.parameters import as_finite, as_number
from torchopt.runtime.errors import InputError, choose, whole_number


@dataclass(frozen=True)
class Linear:
    """A constraint that keeps a weighted sum of parameters between two bounds.

    Args:
        coefficients: The weight of each parameter in the sum, by name.
        low: The least that the sum may be.
        high: The most that the sum may be. Equal bounds make an equation.

    Example:
        >>> print(to.bayes.Linear({"passes": 1, "rate": 4}, high=8))
        passes + 4 rate <= 8
    """

    coefficients: Mapping[str, float]
    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        if not hasattr(self.coefficients, "keys") or not len(self.coefficients):
            raise InputError(f"expected coefficients by name, not {self.coefficients!r}")
        numbers = {
            n: as_finite(c, f"the coefficient of {n!r}") for n, c in self.coefficients.items()
        }
        object.__setattr__(self, "coefficients", numbers)
        for end in ("low", "high"):
            object.__setattr__(self, end, as_number(getattr(self, end), end))
        if not self.low <= self.high or (math.isinf(self.low) and math.isinf(self.high)):
            raise InputError(f"a constraint needs low, high or both, in order, not {self}")

    def __str__(self) -> str:
        terms = " + ".join(n if c == 1 else f"{c:.12g} {n}" for n, c in self.coefficients.items())
        if self.low == self.high:
            return f"{terms} = {self.low:.12g}"
        below = f"{self.low:.12g} <= " if self.low != -math.inf else ""
        return below + terms + (f" <= {self.high:.12g}" if self.high != math.inf else "")


@dataclass(frozen=True, init=False)
class Mixture(Linear):
    """A constraint that makes the amounts of some ingredients sum to a total.

    Args:
        names: The parameters that are the ingredients.
        total: Their sum.
        at_most: The most ingredients that one recipe may use; the others are exactly 0.

    Example:
        >>> print(to.bayes.Mixture(["oil", "wax", "resin", "water"], total=100, at_most=3))
        oil + wax + resin + water = 100, with at most 3 above 0
    """

    at_most: int | None = None

    def __init__(
        self, names: Iterable[str], total: float = 1.0, at_most: int | None = None
    ) -> None:
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise InputError(f"a mixture needs a list of names, not {names!r}")
        total = as_finite(total, "the total of a mixture")
        super().__init__(dict.fromkeys(names, 1.0), total, total)
        most = None if at_most is None else whole_number("at_most", at_most, 1)
        object.__setattr__(self, "at_most", most)

    def __str__(self) -> str:
        limit = "" if self.at_most is None else f", with at most {self.at_most} above 0"
        return super().__str__() + limit


Constraint = Linear | Callable[..., Any]


class ConstraintFunction:
    """A user's function of a point, which is at most 0 wherever the point is allowed.

    Attributes:
        names: The parameters that it is given: those in its signature, or all if it takes `**`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Mapping[str, Any],
        conditional: Collection[str],
    ) -> None:
        self._function = function
        arguments = inspect.signature(function).parameters.values()
        named = [a for a in arguments if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)]
        takes_all = any(argument.kind == argument.VAR_KEYWORD for argument in arguments)
        self.names = [n for n in parameters if takes_all or any(a.name == n for a in named)]
        for name in (argument.name for argument in named if argument.default is argument.empty):
            choose(f"parameter of the constraint {self}:", name, parameters)
            if name in conditional:
                raise InputError(
                    f"the constraint {self} needs {name!r}, which only some points have; "
                    "give that argument a default"
                )
        if not self.names:
            raise InputError(f"the constraint {self} must take parameters by name")

    def __str__(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    def __call__(self, point: Mapping[str, Any]) -> float:
        arguments = {name: point[name] for name in self.names if name in point}
        value = self._function(**arguments)
        if isinstance(value, float) and not math.isnan(value):
            return value
        if isinstance(value, bool | np.bool_) or getattr(value, "dtype", None) is torch.bool:
            raise InputError(
                f"the constraint {self} gave {value}; it must give a number that is at most 0 "
                "where a point is allowed, such as x * y - 4 for x * y <= 4"
            )
        if math.isnan(value := as_number(value, f"the result of the constraint {self}")):
            raise InputError(
                f"the constraint {self} gave NaN at {arguments}; give inf to forbid a point"
            )
        return value
