"""Named parameters with their constraints, and the map between points and the unit cube."""

import math
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from torchopt.bayes.space.conditions import Condition, Conditional
from torchopt.bayes.space.constraints import Constraint, ConstraintFunction, Linear, Mixture
from torchopt.bayes.space.parameters import (
    Categorical,
    Integer,
    Parameter,
    Real,
    as_finite,
    as_parameter,
)
from torchopt.runtime.arrays import aligned, labels_of
from torchopt.runtime.errors import InputError, choose

Point = dict[str, Any]


class Space:
    """The parameters of an optimisation and the constraints on them.

    Attributes:
        parameters: Each parameter, without its conditions.
        given: Each parameter as the user described it.
        conditions: What must hold for a point to have a parameter, with parents before children.
        constraints: The linear constraints and mixtures.
        functions: The constraint functions.
        columns: The slice of the unit cube of each parameter that is not a constant.
        width: The number of columns in the unit cube.
    """

    def __init__(
        self, parameters: Mapping[str, Any], constraints: Iterable[Constraint] = ()
    ) -> None:
        if not isinstance(parameters, Mapping) or not parameters:
            raise InputError(f"expected a space such as {{'x': (0, 1)}}, not {parameters!r}")
        if wrong := [name for name in parameters if not isinstance(name, str)]:
            raise InputError(f"the name of a parameter must be text, not {wrong[0]!r}")
        self.parameters = {
            name: as_parameter(name, p.parameter if isinstance(p, Conditional) else p)
            for name, p in parameters.items()
        }
        self.given = dict(parameters)
        self.conditions = self._read_conditions(parameters)

        self.columns: dict[str, slice] = {}
        self.width = 0
        for name, parameter in self.parameters.items():
            if parameter.width:
                self.columns[name] = slice(self.width, self.width + parameter.width)
                self.width += parameter.width

        self.constraints: list[Linear] = []
        self.functions: list[ConstraintFunction] = []
        for constraint in constraints if isinstance(constraints, Iterable) else [constraints]:
            self._add_constraint(constraint)

    def _add_constraint(self, constraint: Any) -> None:
        if isinstance(constraint, Linear):
            self._check_linear(constraint)
            self.constraints.append(constraint)
        elif callable(constraint):
            self.functions.append(ConstraintFunction(constraint, self.parameters, self.conditions))
        else:
            kinds = "Linear, Mixture or a function"
            raise InputError(f"a constraint must be {kinds}, not {constraint!r}")

    def _check_linear(self, constraint: Linear) -> None:
        for name in constraint.coefficients:
            if isinstance(choose("parameter", name, self.parameters), Categorical):
                raise InputError(f"a linear constraint cannot use the categorical {name!r}")
            if name in self.conditions:
                raise InputError(f"a linear constraint cannot use the conditional {name!r}")
        if isinstance(constraint, Mixture) and constraint.at_most is not None:
            required = self.required_ingredients(constraint)
            if len(required) > constraint.at_most:
                raise InputError(
                    f"at_most is {constraint.at_most}, but the ranges of {', '.join(required)} "
                    "start above 0, so none of them can be left out"
                )

    def required_ingredients(self, mixture: Mixture) -> list[str]:
        """Return the ingredients that every recipe uses, since their ranges start above 0."""
        required = []
        for name in mixture.coefficients:
            parameter = self.parameters[name]
            assert isinstance(parameter, Real)
            if parameter.low < 0:
                raise InputError(f"with at_most, the range of {name!r} cannot start below 0")
            if parameter.low > 0:
                required.append(name)
        return required

    def _read_conditions(self, given: Mapping[str, Any]) -> dict[str, list[Condition]]:
        """Return the conditions of each conditional parameter, with parents before children."""
        whens = {name: p.when for name, p in given.items() if isinstance(p, Conditional)}
        conditions = {}
        for name, when in whens.items():
            if not isinstance(when, Mapping) or not when:
                raise InputError(
                    f"parameter {name!r}: expected when={{name: values}}, not {when!r}"
                )
            conditions[name] = [
                Condition.of(parent, choose("parameter", parent, self.parameters), values)
                for parent, values in when.items()
            ]
        try:
            return {n: conditions[n] for n in TopologicalSorter(whens).static_order() if n in whens}
        except CycleError as error:
            raise InputError(f"the conditions form a circle: {', '.join(error.args[1])}") from None

    def inactive(self, units: Tensor) -> Tensor:
        """Return which columns [..., width] belong to parameters whose conditions fail."""
        mask, is_off = torch.zeros_like(units, dtype=torch.bool), {}
        for name, conditions in self.conditions.items():
            is_off[name] = torch.zeros_like(mask[..., 0])
            for c in conditions:
                columns = units[..., self.columns.get(c.parent, slice(0))]
                is_off[name] |= ~c.holds_in_cube(self.parameters[c.parent], columns)
                is_off[name] |= is_off.get(c.parent, False)
            mask[..., self.columns.get(name, slice(0))] = is_off[name][..., None]
        return mask

    def canonical(self, units: Tensor) -> Tensor:
        """Set every inactive column to one half, so that equal points coincide."""
        return units.masked_fill(self.inactive(units), 0.5) if self.conditions else units

    def mask(self, names: Iterable[str]) -> Tensor:
        """Return which columns [width] belong to the named parameters, on the CPU."""
        mask = torch.zeros(self.width, dtype=torch.bool, device="cpu")
        for name in names:
            mask[self.columns.get(name, slice(0))] = True
        return mask

    def varying(self) -> list[tuple[Parameter, slice]]:
        """Return each parameter that is not a constant, with its columns."""
        return [(self.parameters[name], columns) for name, columns in self.columns.items()]

    def check(self, point: Mapping[str, Any]) -> Point:
        """Return a copy of a told point in plain Python values, or say what is wrong with it."""
        if not hasattr(point, "keys"):
            raise InputError(
                f"a point must be a dict of {', '.join(self.parameters)}, not {point!r}"
            )
        point = dict(point)
        for name in point.keys() - self.parameters.keys():
            choose("parameter", name, self.parameters)
        checked: Point = {}
        for name in [*(n for n in self.parameters if n not in self.conditions), *self.conditions]:
            if all(condition.holds(checked) for condition in self.conditions.get(name, ())):
                if name not in point:
                    raise InputError(f"the point has no value for {name!r}")
                checked[name] = self.parameters[name].check(name, point[name])
        return {name: checked[name] for name in self.parameters if name in checked}

    def check_fixed(self, fixed: Mapping[str, Any]) -> Point:
        """Return the values that an `ask` is to keep, refusing any outside the space."""
        if not hasattr(fixed, "keys"):
            raise InputError(f"fixed must be a dict from parameters to values, not {fixed!r}")
        checked = {}
        for name, value in dict(fixed).items():
            parameter = choose("parameter", name, self.parameters)
            checked[name] = parameter.check(name, value)
            if not parameter.offers(checked[name]):
                is_choice = isinstance(parameter, Categorical)
                cause = "it is retired" if is_choice else f"it takes {parameter}"
                raise InputError(f"cannot fix {name!r} at {value!r}: {cause}")
        return checked

    def pick(self, row: Mapping[str, Any]) -> Point:
        """Return the checked point in a table's row, which may have other columns."""
        return self.check({name: row[name] for name in self.parameters if name in row})

    def rounding(self, told: Point, exact: Point) -> float:
        """Return the distance between two points if `told` could be `exact` after rounding.

        Otherwise the result is infinite.
        """
        if told.keys() != exact.keys():
            return math.inf
        gap = 0.0
        for name, value in told.items():
            if value != exact[name] and gap < math.inf:
                gap = max(gap, self.parameters[name].rounding(value, exact[name]))
        return gap

    def encode(self, points: Sequence[Point]) -> Tensor:
        """Map points to rows [n, width] of the unit cube, on the CPU. A missing value gives 0.5."""
        units = torch.full((len(points), self.width), 0.5, dtype=torch.float64, device="cpu")
        for name, columns in self.columns.items():
            rows = [row for row, point in enumerate(points) if name in point]
            units[rows, columns] = self.parameters[name].encode([points[i][name] for i in rows])
        return units

    def decode_rows(self, units: Tensor, held: Mapping[str, Any] | None = None) -> list[Point]:
        """Map rows [n, width] of the unit cube to points, in which `held` values stay as given."""
        units, held = units.detach().cpu(), held or {}
        columns = [
            [held[name]] * len(units)
            if name in held
            else parameter.decode(units[:, self.columns.get(name, slice(0))])
            for name, parameter in self.parameters.items()
        ]
        points = [
            dict(zip(self.parameters, row, strict=True)) for row in zip(*columns, strict=True)
        ]
        for name, conditions in self.conditions.items():
            for point in points:
                if not all(condition.holds(point) for condition in conditions):
                    del point[name]
        return points

    def grid(self, held: Mapping[str, Any]) -> Tensor:
        """Return every point [n, width] that has the held values, ignoring the constraints."""
        rows = torch.empty(1, 0, dtype=torch.float64, device="cpu")
        for name in self.columns:
            parameter = self.parameters[name]
            levels = parameter.encode([held[name]] if name in held else parameter.levels())
            rows = torch.cat(
                [rows.repeat_interleave(len(levels), 0), levels.repeat(len(rows), 1)], 1
            )
        return self.canonical(rows).unique(dim=0) if self.conditions and self.width else rows


def as_points(table: Any, with_index: bool = True) -> list[Point]:
    """Return the rows of a DataFrame, of a dict of columns, or of a list of dicts.

    If `with_index`, the named levels of a DataFrame's index are columns too.
    """
    if isinstance(table, Mapping):
        return _rows_of_columns(table)
    if hasattr(table, "columns"):
        return _rows_of_frame(table, with_index)
    rows = list(table) if isinstance(table, Iterable) else [table]
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f"expected a DataFrame or a list of dicts, not {type(table).__name__}")
    return [dict(row) for row in rows]


def _rows_of_columns(table: Mapping[str, Any]) -> list[Point]:
    """Return the rows of a dict of columns. Those that are Series are matched by their labels."""
    labels = labels_of(next((each for each in table.values() if hasattr(each, "iloc")), None))
    columns = [aligned(f"the column {name!r}", each, labels) for name, each in table.items()]
    if len(set(map(len, columns))) > 1:
        raise InputError("the columns of the table differ in length")
    return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]


def _rows_of_frame(frame: Any, with_index: bool) -> list[Point]:
    if len(twice := frame.columns[frame.columns.duplicated()]):
        raise InputError(f"the column {twice[0]!r} is there twice")
    levels = [name for name in frame.index.names if name not in (None, *frame.columns)]
    if with_index and levels:
        frame = frame.reset_index(levels)
    return frame.to_dict("records")


def spanning(points: Sequence[Point]) -> dict[str, Parameter]:
    """Return the narrowest parameters that hold all the points."""
    if not points:
        raise InputError("there are no candidates")
    parameters: dict[str, Parameter] = {}
    for name in points[0]:
        values = [point[name] for point in points if name in point]
        if any(isinstance(value, str | bool) for value in values):
            parameters[name] = Categorical(list(dict.fromkeys(values)))
        else:
            numbers = [as_finite(value, f"parameter {name!r}") for value in values]
            kind = Integer if all(isinstance(value, Integral) for value in values) else Real
            parameters[name] = kind(min(numbers), max(numbers))
    return parameters
