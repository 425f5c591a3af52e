"""A tour problem's input, checked."""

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
from torchopt.runtime.errors import InputError, whole_number


def refuse_ambiguous(given: Any) -> None:
    points, _, columns = coordinates(given, None)
    array = as_numbers("points", points)
    is_square = array.ndim == 2 and len(array) == array.shape[1] > 0
    if is_square and (_same(columns, labels_of(given)) or not array.diagonal().any()):
        raise InputError(
            "this square array could be points or distances; "
            "write TSP(points=...) or TSP(distances=...)"
        )


def coordinates(given: Any, metric: str | None) -> tuple[Any, str, list[str] | None]:
    """The coordinates, their metric and their columns. A DataFrame is read as its CSV would be."""
    header = [str(label) for label in labels_of(given, 1) or ()]
    implied, axes = named_axes(header) if header else ("euclidean", [])
    if axes:
        given, header = given.take(axes, axis=1), [header[j] for j in axes]
    return given, metric or implied, header or None


def named_rows(given: Any, names: Sequence[Any] | None) -> Any:
    """A DataFrame's rows follow `names` if those are its labels. Others name them by position."""
    return aligned("the cities", given, names) if _same(names, labels_of(given)) else given


def row_labels(given: Any) -> Labels:
    """A DataFrame's index or, if that only counts, its first column of text."""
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
    """And any labels. The diagonal is ignored, and an absent or masked entry is a missing road."""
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


def checked_city(
    role: str, city: int | str | None, size: int, names: Sequence[Any] | None
) -> int | None:
    """A city by its index from 0, or by its name."""
    if city is None:
        return None
    if isinstance(city, str):
        names = [str(name) for name in names or ()]
        if (matches := names.count(city)) != 1:
            raise InputError(f"{role} is {city!r}, but {matches} cities have that name")
        return names.index(city)
    if (index := whole_number(role, city, 0)) >= size:
        raise InputError(f"{role} is {city}, but the cities are numbered from 0 to {size - 1}")
    return index


def checked_edges(given: Any, size: int, symmetric: bool) -> NDArray[np.int64]:
    edges = as_numbers("fixed_edges", [] if given is None else given)
    if edges.size and (edges.ndim != 2 or edges.shape[1] != 2):
        raise InputError(f"fixed_edges must be pairs of cities, not {list(edges.shape)}")
    edges = edges.reshape(-1, 2)
    wrong = ~((edges >= 0) & (edges < size) & (edges == edges.round())) | (edges == edges[:, ::-1])
    refuse_entries("fixed_edges", edges, wrong, f"two different cities from 0 to {size - 1}")
    return np.unique(np.sort(edges) if symmetric else edges, axis=0).astype(np.int64)


def refuse_impossible_edges(edges: NDArray[np.int64], stops: int, symmetric: bool) -> None:
    """Edges that a closed tour of `stops` must use have to form paths, or the whole tour."""
    for ends, most in [(edges.ravel(), 2)] if symmetric else [(edges[:, 0], 1), (edges[:, 1], 1)]:
        if (uses := np.bincount(ends, minlength=1)).max() > most:
            raise InputError(
                f"no tour can keep all the fixed edges and ends at city {uses.argmax()}"
            )
    other_end: dict[int, int] = {}
    for count, (a, b) in enumerate(edges.tolist(), 1):
        far_a, far_b = other_end.pop(a, a), other_end.pop(b, b)
        if far_a == b and count < stops:
            raise InputError(
                f"the fixed edges and ends close a loop at city {min(a, b)}, short of a tour"
            )
        other_end[far_a], other_end[far_b] = far_b, far_a
