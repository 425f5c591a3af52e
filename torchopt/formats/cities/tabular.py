"""Cities from a table: a row for each point, or a square of distances."""

import re
from collections.abc import Sequence

import numpy as np

from torchopt.formats.blocks import whole_if_exact
from torchopt.formats.cities.instance import Cities
from torchopt.formats.tables import Table
from torchopt.formats.tables.matrices import (
    Square,
    counts_up,
    find_square,
    not_square,
)
from torchopt.formats.text import excerpt, fold, stem, words_of
from torchopt.runtime.progress import notice

# What a column is called, as a word of its name: "x", "pos_x" and "X (m)" are all x.
_WORDS = {
    "latitude": r"lat|latitude|latitud|breitengrad",
    "longitude": r"lon|lng|long|longitude|longitud|längengrad",
    "x": r"x|xcoord|xpos|easting",
    "y": r"y|ycoord|ypos|northing",
    "z": r"z|zcoord|zpos",
    "name": r"name|label|city|town|place|location|site|stop|address",
    "id": r"id|index|idx|no|nr|number|node|point|unnamed|#",
    "from": r"from|source|origin",
    "to": r"to|target|destination",
}
_NUMBERED_AXIS = re.compile(r"(x|dim|pc|f|feature|coord)[ _]?\d+")
_CHOOSE = "name the coordinates with --columns A,B (columns= in Python)"
_EITHER = (
    "this square table could hold points or distances; for points, add a header such as x,y,z or "
    "x1,x2,...; for distances, put the cities' names above the columns and before the rows"
)


def cities_from_table(table: Table, columns: Sequence[str | int] | None = None) -> Cities:
    """Read a table as a matrix of distances if it is one, and otherwise as points."""
    if not len(table):
        raise table.error("there are no cities below the header")
    square = None if columns else find_square(table)
    if square is not None and _holds_distances(square):
        return Cities(stem(table.path), distances=_distances(square), names=square.labels)
    return _points(table, columns)


def _holds_distances(square: Square) -> bool:
    """Return whether a square table holds distances, as its labels or a uniform diagonal show."""
    table, size = square.table, len(square.columns)
    if square.labelled_twice:
        return True
    if _has(table, "latitude", "longitude") or (_has(table, "x", "y") and size <= 4):
        return False
    diagonal = {table.number(i, column) or 0.0 for i, column in enumerate(square.columns)}
    if _numbered_axes(table):  # R calls a matrix's columns X1, X2, ...
        return size > 3 and diagonal == {0}
    alike = len(diagonal) == 1 or not np.isfinite(list(diagonal)).any()
    numeric = all(map(table.is_numeric, square.columns[:50]))
    if size > 3:
        if numeric and not alike:
            raise table.error(_EITHER)
        return alike
    return alike and numeric and size > 1 and _is_a_small_matrix(square, diagonal.pop())


def _is_a_small_matrix(square: Square, marker: float) -> bool:
    """Return whether a table of two or three rows holds distances, and not points."""
    size = len(square.columns)
    roads = _entries(square)[~np.eye(size, dtype=bool)]
    if (roads < 0).any() or not roads.any():
        return False
    if size == 2 and (marker != 0 or not roads.all()):
        return False
    if marker != 0:
        return bool(roads.all() and not marker <= np.nanmax(roads, initial=0))
    if not roads.all() or (size == 2 and roads[0] != roads[1]):
        raise square.table.error(_EITHER)
    return True


def _entries(square: Square) -> np.ndarray:
    """Return the matrix, with NaN for empty cells and for any dash or cross on the diagonal."""
    return square.without_diagonal_marks().numbers(finite=False)


def _distances(square: Square) -> np.ndarray:
    distances = _entries(square)
    np.fill_diagonal(distances, 0)
    empty = np.isnan(distances)
    if empty.any():
        above = ~np.tri(len(distances), dtype=bool)
        if empty[above].all() or empty.T[above].all():  # one triangle stands for both
            distances = np.where(empty, distances.T, distances)
            empty &= empty.T & (above.T if empty[above].all() else above)
    if (bad := empty | (distances == -np.inf)).any():
        row, column = divmod(int(bad.argmax()), len(distances))
        expected = "a distance, or inf where there is no road"
        raise square.table.unexpected(expected, row, square.columns[column])
    return whole_if_exact(distances)


def _points(table: Table, columns: Sequence[str | int] | None) -> Cities:
    metric, axes = _chosen_axes(table, columns) if columns else _named(table)
    labels = _label_columns(table, axes)
    others = sorted(set(range(table.width)) - {*axes, *labels})
    if not axes:
        _check_unnamed_axes(table, axes := others)
    elif not columns and (unused := [table.name(j) for j in others]):
        notice(f"{table.path}: not taken as coordinates: {', '.join(map(excerpt, unused))}")

    points = table.numbers(axes)
    if metric == "haversine":
        for axis, (angle, limit) in enumerate([("a latitude", 90), ("a longitude", 360)]):
            if (beyond := np.abs(points[:, axis]) > limit).any():
                expected = f"{angle} from -{limit} to {limit} degrees"
                raise table.unexpected(expected, int(beyond.argmax()), axes[axis])
    candidates = map(table.column, labels)
    distinct = (names for names in candidates if 2 * len({*names} - {""}) > len(names))
    used = [table.name(j) or f"column {j + 1}" for j in axes]
    return Cities(stem(table.path), points, metric, names=next(distinct, None), columns=used)


def _chosen_axes(table: Table, columns: Sequence[str | int]) -> tuple[str, list[int]]:
    numbers = {str(j + 1): j for j in range(table.width) if str(j + 1) not in (table.header or [])}
    listed = columns.split(",") if isinstance(columns, str) else columns
    names = [str(name).strip() for name in listed]
    axes = [numbers[name] if name in numbers else table.find(name) for name in names]
    if not 2 <= len(axes) == len(set(axes)):
        raise table.error(f"expected two or more different columns, not {', '.join(names)}")
    for north, east in (axes, axes[::-1]) if len(axes) == 2 else ():
        if _is(table, north, "latitude") and _is(table, east, "longitude"):
            return "haversine", [north, east]
    return "euclidean", axes


def _is(table: Table, column: int, role: str) -> bool:
    words = words_of(table.name(column))
    return any(re.fullmatch(_WORDS[role], word) for word in words)


def named_axes(header: Sequence[str]) -> tuple[str, list[int]]:
    """Return the metric and the columns of coordinates that a header implies, if any."""
    return _named(Table("the points", list(header), [], [], len(header), ","), is_strict=False)


def _named(table: Table, is_strict: bool = True) -> tuple[str, list[int]]:
    for metric, roles in ("haversine", ("latitude", "longitude")), ("euclidean", ("x", "y")):
        if (is_strict or _has(table, *roles)) and (axes := _named_axes(table, *roles)):
            return metric, axes + _columns(table, "z")[: metric == "euclidean"]
    return "euclidean", _numbered_axes(table) if is_strict else []


def _has(table: Table, *roles: str) -> bool:
    return all(_columns(table, role) for role in roles)


def _columns(table: Table, role: str) -> list[int]:
    """Find the columns whose name means `role`, or failing that, has a word that does."""
    pattern, header = re.compile(_WORDS[role]), table.header or []
    whole = [j for j, name in enumerate(header) if pattern.fullmatch(fold(name))]
    return whole or [j for j in range(len(header)) if _is(table, j, role)]


def _named_axes(table: Table, *roles: str) -> list[int]:
    found = {role: _columns(table, role) for role in roles}
    if not any(found.values()) or (roles[0] == "x" and _numbered_axes(table)):
        return []
    for role, columns in found.items():
        if len(columns) != 1:
            cause = f"expected one column each for {' and '.join(roles)}"
            raise table.error(f"{cause}, found {len(columns) or 'none'} for {role}; {_CHOOSE}")
    return [columns[0] for columns in found.values()]


def _numbered_axes(table: Table) -> list[int]:
    axes = [j for j, name in enumerate(table.header or []) if _NUMBERED_AXIS.fullmatch(fold(name))]
    return axes if len(axes) > 1 else []


def _label_columns(table: Table, axes: list[int]) -> list[int]:
    """Return the columns that could name the cities, best first."""
    text = [j for j in range(table.width) if not table.is_numeric(j)]
    named, ids = _columns(table, "name"), _columns(table, "id")
    unnamed_index = table.header and not table.header[0]
    numbered = table.width - len(text) > 2 and len(table) > 2 and counts_up(table.column(0))
    if unnamed_index or numbered:
        ids.append(0)
    return [j for j in [j for j in named if j in text] + text + named + ids if j not in axes]


def _check_unnamed_axes(table: Table, axes: list[int]) -> None:
    """Refuse a table without named coordinates if it is unclear which columns hold them."""
    if _has(table, "from", "to"):
        raise table.error("this lists roads; give the distances as a square matrix instead")
    if len(axes) < 2:
        raise table.error(
            f"expected two or more columns of coordinates, such as x and y, found {len(axes)}"
        )
    if len(axes) > 3 and len(table) > 2:
        top = table.keeping(range(min(len(table), 50))).numbers(axes, finite=False)
        if np.mean((np.nan_to_num(top, posinf=0) == 0).sum(1) == 1) > 0.7:  # a diagonal, shifted
            raise not_square(table, "a square matrix of distances")
    below = [table.cell(row, axes[-1]) for row in range(1, min(len(table), 20))]
    numbered = not table.header and table.row(0) in (["0", "1"], ["0", "1", "2"])  # as by pandas
    if numbered and len(below) > 4 and all("." in cell for cell in below):
        raise table.error("this row could be a header or a city; put x,y above the cities", 0)
    if len(axes) > 2:
        names = ", ".join(excerpt(table.name(j)) if table.header else str(j + 1) for j in axes[:8])
        by_number = "" if table.header else ", counting from 1"
        raise table.error(f"cannot tell which of the columns {names} to use; {_CHOOSE}{by_number}")
    first, second = map(table.name, axes)
    is_slip = any(re.match(r"[-+]?\d.", name) for name in (first, second))  # such as 1O.5
    if table.header and (first == second or is_slip):
        cause = f"{excerpt(first)} and {excerpt(second)} are neither coordinates nor their names"
        raise table.error(f"{cause}; mend the first row, or {_CHOOSE}")
