"""Parameters that exist only for some values of another."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from torchopt.bayes.space.parameters import Parameter, Real, as_finite
from torchopt.runtime.errors import InputError


@dataclass(frozen=True)
class Conditional:
    """A parameter that a point has only when other parameters take certain values.

    Args:
        parameter: The parameter, in any of the forms that a space accepts.
        when: For each of the other parameters, a value, a list of values or a (low, high) pair.
            All the conditions must hold.

    Example:
        >>> degree = to.bayes.Conditional(range(2, 5), when={"kernel": "poly"})
        >>> opt = to.BayesOptimizer({"kernel": ["rbf", "poly"], "degree": degree})
        >>> opt.ask(fixed={"kernel": "rbf"})
        {'kernel': 'rbf'}
    """

    parameter: Any
    when: Mapping[str, Any]


@dataclass(frozen=True)
class Condition:
    """The demand that `parent` equals one of `values`, or lies between them if `is_range`."""

    parent: str
    values: tuple[Any, ...]
    is_range: bool

    @staticmethod
    def of(parent: str, parameter: Parameter, given: Any) -> "Condition":
        """Read one entry of a `when`, whose key is `parent`."""
        if isinstance(given, tuple) and isinstance(parameter, Real) and parameter.is_numeric:
            ends = tuple(as_finite(end, f"a limit on {parent!r}") for end in given)
            if len(ends) != 2 or ends[0] > ends[1]:
                raise InputError(f"expected (low, high) or a list for {parent!r}, not {given}")
            return Condition(parent, ends, is_range=True)
        values = given if isinstance(given, list | tuple | range) else [given]
        if not values:
            raise InputError(f"expected at least one value of {parent!r}")
        return Condition(parent, tuple(parameter.check(parent, v) for v in values), is_range=False)

    def holds(self, point: Mapping[str, Any]) -> bool:
        """Return whether the point meets the condition."""
        if self.parent not in point:
            return False
        value = point[self.parent]
        return self.values[0] <= value <= self.values[1] if self.is_range else value in self.values

    def holds_in_cube(self, parameter: Parameter, columns: Tensor) -> Tensor:
        """Return where the condition holds [...], given the parent's columns [..., width]."""
        if not parameter.width:
            value = self.holds({self.parent: parameter.levels()[0]})
            return columns.new_full(columns.shape[:-1], value).bool()
        if self.is_range and isinstance(parameter, Real):
            values, slack = parameter.from_unit(columns[..., 0]), 1e-12 * abs(parameter.high)
            return (self.values[0] - slack <= values) & (values <= self.values[1] + slack)
        allowed = parameter.encode(self.values).to(columns)
        return ((columns[..., None, :] - allowed).abs().amax(-1) < 1e-9).any(-1)
