"""Named parameters with their constraints, and the map between points and the unit cube."""

import math
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from torchopt.bayes.space.conditions import Condition, Conditional
from torchopt.bayes.space.constraints import Linear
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
    """`columns` has the slice of the unit cube of each parameter that is not fixed.

    Points lack a parameter unless all its `conditions` hold; those list parents before children.
    """

    def __init__(self, parameters: Mapping[str, Any], constraints: Iterable[Linear] = ()) -> None:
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
        self.constraints = [constraints] if isinstance(constraints, Linear) else list(constraints)
        for constraint in self.constraints:
            if not isinstance(constraint, Linear):
                raise InputError(f"a constraint must be Linear or Mixture, not {constraint!r}")
            for name in constraint.coefficients:
                if isinstance(choose("parameter", name, self.parameters), Categorical):
                    raise InputError(f"a constraint cannot use the categorical parameter {name!r}")
                if name in self.conditions:
                    raise InputError(f"a constraint cannot use the conditional parameter {name!r}")

    def _read_conditions(self, given: Mapping[str, Any]) -> dict[str, list[Condition]]:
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
        """Which columns of `units` [..., width] belong to parameters whose conditions fail."""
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
        """`units` with every inactive column at one half, so that equal points coincide."""
        return units.masked_fill(self.inactive(units), 0.5) if self.conditions else units

    @property
    def size(self) -> float:
        """How many points there are, constraints aside."""
        return math.prod(float(parameter.size) for parameter in self.parameters.values())

    def varying(self) -> list[tuple[Parameter, slice]]:
        return [(self.parameters[name], columns) for name, columns in self.columns.items()]

    def unused_name(self, name: str) -> str:
        """`name`, changed if a parameter has it, for another column of a table."""
        return self.unused_name(name + "_") if name in self.parameters else name

    def check(self, point: Mapping[str, Any]) -> Point:
        """A copy of `point` in plain Python values."""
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

    def pick(self, row: Mapping[str, Any]) -> Point:
        """Like `check`, for a row of a table that may have other columns."""
        return self.check({name: row[name] for name in self.parameters if name in row})

    def rounding(self, told: Point, exact: Point) -> float:
        """How far `told` is from `exact` if it may be that point rounded, or else infinity."""
        if told.keys() != exact.keys():
            return math.inf
        changed = [name for name in told if told[name] != exact[name]]
        return max((self.parameters[n].rounding(told[n], exact[n]) for n in changed), default=0.0)

    def encode(self, points: Sequence[Point]) -> Tensor:
        """[points, width], on the CPU."""
        units = torch.full((len(points), self.width), 0.5, dtype=torch.float64, device="cpu")
        for name, columns in self.columns.items():
            rows = [row for row, point in enumerate(points) if name in point]
            units[rows, columns] = self.parameters[name].encode([points[i][name] for i in rows])
        return units

    def decode(self, unit: Tensor) -> Point:
        unit = unit.cpu()
        return self.check(
            {n: p.decode(unit[self.columns.get(n, slice(0))]) for n, p in self.parameters.items()}
        )

    def grid(self) -> Tensor:
        """Every point [size, width] of a finite space, constraints aside."""
        rows = torch.empty(1, 0, dtype=torch.float64, device="cpu")
        for parameter, _ in self.varying():
            levels = parameter.encode(parameter.levels())
            rows = torch.cat(
                [rows.repeat_interleave(len(levels), 0), levels.repeat(len(rows), 1)], 1
            )
        return self.canonical(rows).unique(dim=0) if self.conditions else rows


def as_points(table: Any, with_index: bool = True) -> list[Point]:
    """The rows of a DataFrame, of a dict of columns, or of a list of dicts.

    `with_index`, the named levels of a DataFrame's index are columns too.
    """
    if isinstance(table, Mapping):  # pandas columns are matched by their labels
        first = next((column for column in table.values() if hasattr(column, "iloc")), None)
        labels = labels_of(first)
        table = {n: aligned(f"the column {n!r}", c, labels) for n, c in table.items()}
    if hasattr(table, "columns"):
        named = [name for name in table.index.names if name not in (None, *table.columns)]
        if table.columns.has_duplicates:
            raise InputError(
                f"the column {table.columns[table.columns.duplicated()][0]!r} is there twice"
            )
        return list(
            (table.reset_index(named) if with_index and named else table).to_dict("records")
        )
    if isinstance(table, Mapping):
        if len({len(column) for column in table.values()}) > 1:
            raise InputError("the columns of the table differ in length")
        return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    rows = list(table) if isinstance(table, Iterable) else [table]
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f"expected a DataFrame or a list of dicts, not {type(table).__name__}")
    return [dict(row) for row in rows]


def spanning(points: Sequence[Point]) -> dict[str, Parameter]:
    """The least parameters that hold `points`."""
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
