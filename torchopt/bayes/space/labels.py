"""The names of a pool's rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from torchopt.bayes.space.space import Point, Space
from torchopt.runtime.errors import InputError


class Labels:
    """Adds the `column` of the candidates' `rows` to points, and takes it off again.

    With no column, points pass as they are.
    """

    def __init__(self, space: Space, rows: Sequence[Point] | None, column: str | None) -> None:
        self.column, self._space = column, space
        self._points: dict[Any, Point] = {}
        if column is not None:
            if not rows or any(column not in row for row in rows) or column in space.parameters:
                raise InputError(f"the label {column!r} must be a further column of the candidates")
            for row in rows:
                if self._points.setdefault(row[column], point := space.pick(row)) != point:
                    raise InputError(f"two different candidates have the label {row[column]!r}")
        self._labels = {repr(point): label for label, point in reversed(self._points.items())}

    def add(self, point: Point) -> Point:
        if self.column is None:
            return dict(point)
        return {self.column: self._labels.get(repr(point))} | point

    def complete(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """`row` without its label, which supplies any values that the row leaves out."""
        if self.column is None or not hasattr(row, "keys") or self.column not in row:
            return row
        row = dict(row)
        label = row.pop(self.column)
        if label not in self._points and not row.keys() & self._space.parameters.keys():
            raise InputError(f"no candidate has the label {label!r}")
        return self._points.get(label, {}) | row
