"""Checks of what a user gives to `TSP`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchopt.formats.cities.instance import MOST_CITIES
from torchopt.formats.cities.tabular import named_axes
from torchopt.problems.tsp.geometry.metrics import GEOM, HAVERSINE, Metric
from torchopt.runtime.arrays import (
    Labels,
    aligned,
    as_numbers,
    as_square,
    labels_of,
    refuse_entries,
)
from torchopt.runtime.errors import InputError
from torchopt.runtime.labels import positions


def refuse_ambiguous(given: Any) -> None:
    """Refuse an unnamed first argument that could be points or a matrix of distances."""
    points, _, columns = coordinates(given, None)
    array = as_numbers("points", points)
    is_square = array.ndim == 2 and len(array) == array.shape[1] > 0
    if is_square and (_same(columns, labels_of(given)) or not array.diagonal().any()):
        raise InputError(
            "this square array could be points or distances; "
            "write TSP(points=...) or TSP(distances=...)"
        )


def coordinates(given: Any, metric: str | None) -> tuple[Any, str, list[str] | None]:
    """Return the coordinates, their metric and their columns. A DataFrame is read like a CSV."""
    header = [str(label) for label in labels_of(given, 1) or ()]
    implied, axes = named_axes(header) if header else ("euclidean", [])
    if axes:
        given, header = given.take(axes, axis=1), [header[j] for j in axes]
    return given, metric or implied, header or None


def named_rows(given: Any, names: Sequence[Any] | None) -> Any:
    """Put a DataFrame's rows in the order of `names`, if those are its labels."""
    return aligned("the cities", given, names) if _same(names, labels_of(given)) else given


def row_labels(given: Any) -> Labels:
    """Return a DataFrame's index or, if that is just 0, 1, 2, ..., its first column of text."""
    if (labels := labels_of(given)) is None and labels_of(given, 1) is not None:
        texts = given.select_dtypes(include=["object", "string", "category"])
        return texts.iloc[:, 0].tolist() if texts.shape[1] and texts.shape != given.shape else None
    return labels


def _same(labels: Sequence[Any] | None, others: Sequence[Any] | None) -> bool:
    return labels is not None and set(map(str, labels)) == set(map(str, others or ()))


def checked_points(given: Any, metric: Metric, metric_name: str) -> NDArray[np.float64]:
    points = as_numbers("points", given).astype(np.float64, copy=False)
    if points.ndim != 2 or not points.size:
        raise InputError(f"points must be n x d, with a city or more, not {list(points.shape)}")
    check_size(len(points))
    if metric.dimensions not in (None, points.shape[1]):
        raise InputError(
            f"{metric_name} needs {metric.dimensions} coordinates, not {points.shape[1]}"
        )
    largest = 1e15 if metric.rounding else 1e150  # beyond, rounding or squaring would fail
    refuse_entries("points", points, ~(np.abs(points) <= largest), f"a size up to {largest:g}")
    if metric.formula in (HAVERSINE, GEOM):
        wrong = np.abs(points) > [90, 360]
        refuse_entries("points", points, wrong, "latitude, then longitude, in degrees")
    return points


def checked_distances(given: Any) -> tuple[NDArray[Any], Labels]:
    """Return the matrix and any labels. An absent or masked entry becomes inf, a missing road."""
    distances, labels = as_square("distances", given, absent=np.inf)
    if distances.ndim != 2 or len(distances) != distances.shape[1] or not distances.size:
        raise InputError(f"distances must be n x n, with n >= 1, not {list(distances.shape)}")
    np.fill_diagonal(distances, 0)
    wrong = ~(distances >= -1e150) | ((distances > 1e150) & (distances < np.inf))
    refuse_entries("distances", distances, wrong, "a size up to 1e150, or inf for a missing road")
    return distances, labels


def check_size(size: int) -> int:
    if size > MOST_CITIES:
        raise InputError(f"{size:,} cities are more than the limit of {MOST_CITIES:,}")
    return size


def checked_edges(given: Any, names: Labels, size: int, symmetric: bool) -> NDArray[np.int64]:
    """Return the fixed edges by position, each once and in order."""
    edges = positions("fixed_edges", [] if given is None else given, names, size)
    if len(loops := edges[edges[:, 0] == edges[:, 1]]):
        raise InputError(f"fixed_edges joins {city_name(loops[0, 0], names)} to itself")
    return np.unique(np.sort(edges) if symmetric else edges, axis=0)


def city_name(city: int, names: Labels) -> str:
    """Name a city for a message, as the user would."""
    return f"city {names[city]!r}" if names and city < len(names) else f"city {city}"


def refuse_impossible_edges(
    edges: NDArray[np.int64], stops: int, symmetric: bool, names: Labels
) -> None:
    """Refuse required edges unless they form separate paths, or a whole tour of `stops`."""
    for ends, most in [(edges.ravel(), 2)] if symmetric else [(edges[:, 0], 1), (edges[:, 1], 1)]:
        if (uses := np.bincount(ends, minlength=1)).max() > most:
            city = city_name(int(uses.argmax()), names)
            raise InputError(f"no tour can keep all the fixed edges and ends at {city}")
    other_end: dict[int, int] = {}
    for count, (a, b) in enumerate(edges.tolist(), 1):
        far_a, far_b = other_end.pop(a, a), other_end.pop(b, b)
        if far_a == b and count < stops:
            city = city_name(min(a, b), names)
            raise InputError(f"the fixed edges and ends close a loop at {city}, short of a tour")
        other_end[far_a], other_end[far_b] = far_b, far_a
