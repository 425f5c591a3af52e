"""Symmetric and asymmetric instances in the format of TSPLIB (Reinelt, 1991)."""

import re

import numpy as np

from torchopt.formats.blocks import Block
from torchopt.formats.cities.instance import Cities
from torchopt.formats.ids import as_permutation, first_id
from torchopt.formats.keywords import Keywords, read_ids
from torchopt.formats.text import stem
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath

_KEYWORDS = (
    "EDGE_WEIGHT_TYPE",
    "EDGE_WEIGHT_FORMAT",
    "EDGE_DATA_FORMAT",
    "NODE_COORD_TYPE",
    "DISPLAY_DATA_TYPE",
    "NODE_COORD_SECTION",
    "EDGE_WEIGHT_SECTION",
    "EDGE_DATA_SECTION",
    "FIXED_EDGES_SECTION",
    "DISPLAY_DATA_SECTION",
)
_METRICS = ("EUC_2D", "EUC_3D", "CEIL_2D", "ATT", "GEO", "MAN_2D", "MAN_3D", "MAX_2D", "MAX_3D")
_CONCORDE_METRICS = ("GEOM", "EXACT_2D")
# Whether the numbers fill the lower triangle row by row (or else the upper), and the diagonal too.
# In a symmetric matrix, one triangle by columns is the other by rows.
_TRIANGLES = {
    "UPPER_ROW": (False, False),
    "LOWER_ROW": (True, False),
    "UPPER_DIAG_ROW": (False, True),
    "LOWER_DIAG_ROW": (True, True),
    "UPPER_COL": (True, False),
    "LOWER_COL": (False, False),
    "UPPER_DIAG_COL": (True, True),
    "LOWER_DIAG_COL": (False, True),
}


def cities_from_tsplib(text: str, path: FilePath) -> Cities:
    """Parse the text of a TSPLIB file. `path` is for messages and a default name."""
    file = Keywords(text, path, _KEYWORDS, types=("TSP", "ATSP"))
    name = re.sub(r"\.a?tsp$", "", file.value("NAME")) or stem(path)
    implied = "EXPLICIT" if "EDGE_WEIGHT_SECTION" in file else None
    kind = file.choice("EDGE_WEIGHT_TYPE", (*_METRICS, *_CONCORDE_METRICS, "EXPLICIT"), implied)

    if kind == "EXPLICIT":
        distances = _matrix(file)
        size = len(distances)
        if "EDGE_DATA_SECTION" in file:
            distances = np.where(_roads(file, size), distances, np.inf)
        fixed, display = _fixed_edges(file, size), _display(file, size, "NODE_COORD_SECTION")
        return Cities(name, distances=distances, fixed_edges=fixed, display=display)

    for key in ("EDGE_WEIGHT_SECTION", "EDGE_DATA_SECTION"):
        if key in file:
            raise file[key].error(f"{key} needs EDGE_WEIGHT_TYPE: EXPLICIT, not {kind}")
    axes = 3 if kind.endswith("3D") else 2
    points, first = _coordinates(file.section("NODE_COORD_SECTION"), file.dimension(), axes)
    fixed, display = _fixed_edges(file, len(points), first), _display(file, len(points))
    return Cities(name, points, kind.lower(), fixed_edges=fixed, display=display)


def _coordinates(block: Block, size: int | None, axes: int) -> tuple[np.ndarray, int]:
    """Return the points in the order of their ids, and the first id, which is 1 or 0."""
    rows = block.rows(1 + axes, f"a city's number and {axes} coordinates")
    if not len(rows) or size not in (None, len(rows)):
        claim = f"DIMENSION is {size:,}, but " if size else ""
        raise block.error(f"{claim}this section lists {len(rows):,} cities")
    points = np.empty((len(rows), axes))
    points[as_permutation(rows[:, 0], "city", block.error_at_row)] = rows[:, 1:]
    return points, first_id(rows[:, 0])


def _matrix(file: Keywords) -> np.ndarray:
    block = file.section("EDGE_WEIGHT_SECTION")
    if (size := file.dimension()) is None:
        raise InputError("DIMENSION is missing", file.path)
    layout = file.choice("EDGE_WEIGHT_FORMAT", ("FULL_MATRIX", *_TRIANGLES))
    lower, diagonal = _TRIANGLES.get(layout, (False, False))
    count = size * size if layout == "FULL_MATRIX" else size * (size - 1) // 2 + diagonal * size
    weights = block.numbers()
    if len(weights) != count:
        raise block.error(
            f"{layout} needs {count:,} numbers for {size:,} cities, but there are {len(weights):,}"
        )
    if weights.min(initial=0) == -np.inf:
        raise block.error_at_number("expected a distance, found -inf", int(weights.argmin()))
    if layout == "FULL_MATRIX":
        return weights.reshape(size, size)
    triangle = np.tri(size, k=0 if diagonal else -1, dtype=bool)
    triangle = triangle if lower else triangle.T
    matrix = np.zeros((size, size), weights.dtype)
    matrix[triangle] = matrix.T[triangle] = weights
    return matrix


def _roads(file: Keywords, size: int) -> np.ndarray:
    """Return which pairs of cities have a road, as a `[size, size]` mask."""
    block = file["EDGE_DATA_SECTION"]
    roads = np.eye(size, dtype=bool)
    if file.choice("EDGE_DATA_FORMAT", ("EDGE_LIST", "ADJ_LIST")) == "EDGE_LIST":
        roads[tuple(_pairs(block, size).T)] = True
    else:
        ids = read_ids(block, size)
        for piece in np.split(ids, np.flatnonzero(ids == -1)):
            if len(cities := piece[piece >= 0]):
                roads[cities[0], cities[1:]] = True
    return roads if file.value("TYPE").upper().startswith("ATSP") else roads | roads.T


def _fixed_edges(file: Keywords, size: int, first: int = 1) -> np.ndarray | None:
    block = file.get("FIXED_EDGES_SECTION")
    return edges if block and len(edges := _pairs(block, size, first)) else None


def _pairs(block: Block, size: int, first: int = 1) -> np.ndarray:
    ids = read_ids(block, size, first)
    ids = ids[:-1] if len(ids) and ids[-1] == -1 else ids
    if len(ids) % 2 or (ids == -1).any():
        raise block.error("expected pairs of cities in this section, and then -1")
    return ids.reshape(-1, 2)


def _display(file: Keywords, size: int, otherwise: str = "") -> np.ndarray | None:
    if "DISPLAY_DATA_SECTION" in file:
        return _coordinates(file["DISPLAY_DATA_SECTION"], size, 2)[0]
    if otherwise in file:
        axes = 3 if file.value("NODE_COORD_TYPE").upper() == "THREED_COORDS" else 2
        return _coordinates(file[otherwise], size, axes)[0][:, :2]
    return None
