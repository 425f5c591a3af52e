"""A table of candidates: the points to choose among, their labels, and outcomes that it lists."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from scipy.spatial import KDTree
from torch import Tensor

from torchopt.bayes.space.goal import Goal, Outcome
from torchopt.bayes.space.parameters import as_number
from torchopt.bayes.space.space import Point, Space
from torchopt.runtime.errors import InputError


class Candidates:
    """The rows that an optimiser chooses among.

    Attributes:
        points: The parameters of each row. Rows that break a limit come last.
        label: The column that names the rows, if there is one.
        listed: Each row's value of the outcomes that have a column, or NaN for an empty cell.
        known: The outcomes that every row lists, and that therefore need no model.
        allowed: How many rows list no value that breaks a limit.
    """

    def __init__(
        self, rows: Sequence[Point], space: Space, goal: Goal, label: str | None = None
    ) -> None:
        if not rows:
            raise InputError("there are no candidates")
        if label is not None and (label in space.parameters or any(label not in r for r in rows)):
            raise InputError(f"the label {label!r} must be a further column of the candidates")
        self._space, self.label = space, label
        outcomes = [goal.outcomes[name] for name in _listed_outcomes(rows, goal)]
        is_excluded = [_breaks_a_limit(row, outcomes) for row in rows]
        self._order = sorted(range(len(rows)), key=is_excluded.__getitem__)
        self._rows = [rows[row] for row in self._order]
        self.points = [space.pick(row) for row in self._rows]
        self.allowed = is_excluded.count(False)
        self.listed = {o.name: [_value(row, o.name) for row in self._rows] for o in outcomes}
        self.known = [name for name, each in self.listed.items() if all(map(math.isfinite, each))]
        self._by_label = {} if label is None else self._points_by(label)

    @cached_property
    def units(self) -> Tensor:
        """The points in the unit cube, [rows, d], on the CPU."""
        return self._space.encode(self.points)

    def describe(self) -> list[Point]:
        """Return the rows in a form that JSON can hold, with only the columns that are used."""
        rows = [self._labelled(row) | point for row, point in enumerate(self.points)]
        for name, values in self.listed.items():
            for row, value in zip(rows, values, strict=True):
                row[name] = value if math.isfinite(value) else None
        return rows

    def row_of(self, point: Point) -> int:
        """Return the index of a candidate among the rows as they were given."""
        return self._order[self._by_point[repr(point)]]

    def with_label(self, point: Point) -> Point:
        """Return a copy of the point with its label first. The label is None if no row matches."""
        if self.label is None:
            return dict(point)
        return self._labelled(self._by_point.get(repr(point))) | point

    def without_label(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """Replace a row's label with the parameters of that candidate, where the row lacks them."""
        if self.label is None or not hasattr(row, "keys") or self.label not in row:
            return row
        row = dict(row)
        label = row.pop(self.label)
        if label not in self._by_label and not row.keys() & self._space.parameters.keys():
            raise InputError(f"no candidate has the label {label!r}")
        return self._by_label.get(label, {}) | row

    def known_at(self, point: Point) -> dict[str, float]:
        """Return the known outcomes of the candidate that equals `point`, within rounding."""
        if not self.known:
            return {}
        if (row := self._by_point.get(repr(point))) is None:
            (row,) = self._nearest(self._space.encode([point]))
            if self._space.rounding(point, self.points[row]) == math.inf:
                return {}
        return {name: self.listed[name][row] for name in self.known}

    def look_up(self, name: str, units: Tensor) -> Tensor:
        """Return a known outcome [...] of the candidate nearest to each point [..., d]."""
        rows = self._nearest(units.detach().reshape(-1, units.shape[-1]))
        return units.new_tensor([self.listed[name][row] for row in rows]).view(units.shape[:-1])

    def _points_by(self, label: str) -> dict[Any, Point]:
        """Return the point of each label, and refuse a label that names two different points."""
        points: dict[Any, Point] = {}
        for row, point in zip(self._rows, self.points, strict=True):
            if points.setdefault(row[label], point) != point:
                raise InputError(f"two different candidates have the label {row[label]!r}")
        return points

    @cached_property
    def _by_point(self) -> dict[str, int]:
        return {repr(point): row for row, point in reversed(list(enumerate(self.points)))}

    def _labelled(self, row: int | None) -> Point:
        if self.label is None:
            return {}
        return {self.label: None if row is None else self._rows[row][self.label]}

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.units[: self.allowed].numpy(), balanced_tree=False)

    def _nearest(self, units: Tensor) -> list[int]:
        """Return the allowed row that is nearest to each point [n, d]."""
        return self._tree.query(units.cpu().numpy(), p=math.inf)[1].tolist()


def _listed_outcomes(rows: Sequence[Point], goal: Goal) -> list[str]:
    """Return the outcomes whose values are taken from the candidates' columns.

    A table with a number for every outcome in every row is a finished experiment that is being
    replayed. Its objectives are not read, or there would be nothing to find out.
    """
    listed = [name for name in goal.outcomes if name in rows[0]] if goal.is_named else []
    is_replay = len(listed) == len(goal.outcomes) and all(
        math.isfinite(_value(row, name)) for row in rows for name in listed
    )
    return [name for name in listed if not (is_replay and goal.outcomes[name].aim is not None)]


def _breaks_a_limit(row: Point, outcomes: Sequence[Outcome]) -> bool:
    """Return whether a row lists a value outside its limits. An empty cell breaks none."""
    return any(_value(row, o.name) < o.low or _value(row, o.name) > o.high for o in outcomes)


def _value(row: Point, name: str) -> float:
    cell = row.get(name)
    return math.nan if cell is None else as_number(cell, f"a candidate's {name!r}")
