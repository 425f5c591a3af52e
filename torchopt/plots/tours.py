"""A tour drawn as a map."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties, findfont, get_font

from torchopt.problems.tsp import TSP

PLAIN_POWERS = (-4, 9)  # of ten, between which an axis writes its numbers in full
_MOST_NAMED = 60
_MOST_DOTTED = 5_000
_LANDMARKS = 100


def draw_tour(axes: Axes, problem: TSP, tour: np.ndarray) -> None:
    """Draw `tour`, which holds the cities' positions in the order visited, on `axes`."""
    places = _lay_out(axes, problem)
    route = places[np.append(tour, tour[0]) if problem.closed else tour]
    if _is_geographic(problem):
        route = _broken_at_the_seam(route)
    scale = 1 / np.sqrt(len(tour))  # the gap between neighbours, as a share of the map
    # In pieces, because the renderer slows down on one very long line.
    pieces = [route[start : start + 1001] for start in range(0, len(route), 1000)]
    width = np.clip(40 * scale, 0.25, 1.6)
    axes.add_collection(LineCollection(pieces, linewidths=width, colors="C0", joinstyle="round"))
    if len(tour) <= _MOST_DOTTED:
        axes.plot(*places.T, "o", color="0.15", markersize=np.clip(55 * scale, 1, 5), mew=0)
    if not problem.closed:
        axes.plot(*route[0], "o", color="C2", markersize=9, label="start")
        axes.plot(*route[-1], "s", color="C3", markersize=8, label="end")
        axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2)
    if len(tour) <= _MOST_NAMED:
        for label, place in zip(_labels(problem), places, strict=True):
            axes.annotate(
                label, tuple(place), (4, 4), textcoords="offset points", size=8, parse_math=False
            )
    axes.autoscale_view()
    axes.spines[["top", "right"]].set_visible(False)


def _labels(problem: TSP) -> Iterator[str]:
    """Yield each city's name, or its number if it has none or the font cannot show it."""
    letters = get_font(findfont(FontProperties())).get_charmap()
    for number, name in enumerate(problem.names or [""] * problem.size, 1):
        name = " ".join(str(name).split())
        name = name if len(name) <= 24 else name[:23] + "…"
        yield name if name and all(ord(letter) in letters for letter in name) else str(number)


def _lay_out(axes: Axes, problem: TSP) -> np.ndarray:
    """Return `[n, 2]` places for the cities, and label and scale `axes` to suit them."""
    axes.set_aspect(1, adjustable="datalim")
    axes.ticklabel_format(scilimits=PLAIN_POWERS)
    if _is_geographic(problem):
        return _on_globe(axes, np.asarray(problem.points), in_minutes=problem.metric == "geo")
    if problem.display is not None and problem.display is not problem.points:
        return np.asarray(problem.display)
    if problem.points is None:
        axes.set(xticks=[], yticks=[], xlabel="cities placed to suit their distances")
        return _from_distances(np.asarray(problem.distances))
    points = np.asarray(problem.points)
    if points.shape[1] <= 2:
        return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])
    axes.set(xlabel="first principal axis", ylabel="second principal axis")
    centred = points - points.mean(0)
    directions = np.linalg.svd(centred[:: len(points) // 2000 + 1], full_matrices=False).Vh
    return centred @ np.resize(directions, (2, points.shape[1])).T


def _is_geographic(problem: TSP) -> bool:
    return problem.metric in ("haversine", "geo", "geom")


def _broken_at_the_seam(route: np.ndarray) -> np.ndarray:
    """Split each leg that goes round the back of the globe, so it leaves the map and returns."""
    legs = np.diff(route, axis=0)
    behind = np.flatnonzero(np.abs(legs[:, 0]) > 180)
    halves = (legs[behind] - np.sign(legs[behind]) * [360, 0]) / 2
    detours = np.stack([route[behind] + halves, halves * np.nan, route[behind + 1] - halves], 1)
    return np.insert(route, np.repeat(behind + 1, 3), detours.reshape(-1, 2), axis=0)


def _on_globe(axes: Axes, points: np.ndarray, in_minutes: bool) -> np.ndarray:
    if in_minutes:
        points = np.trunc(points) + (points - np.trunc(points)) * 100 / 60
    latitude, longitude = points.T
    # Cut the globe open at its widest empty band, so that a tour of the Pacific stays whole.
    ring = np.sort(longitude % 360)
    west = ring[np.diff(ring, prepend=ring[-1] - 360).argmax()]
    longitude = (longitude % 360 - west) % 360 + (west + 180) % 360 - 180
    middle = np.radians((latitude.min() + latitude.max()) / 2)
    axes.set_aspect(1 / max(np.cos(middle), 0.1), adjustable="datalim")
    axes.set(xlabel="longitude", ylabel="latitude")
    axes.xaxis.set_major_formatter(lambda x, _: f"{(x + 180) % 360 - 180:.8g}")
    axes.yaxis.set_major_formatter(lambda y, _: f"{y:.8g}" if abs(y) <= 90 else "")
    return np.column_stack([longitude, latitude])


def _from_distances(distances: np.ndarray) -> np.ndarray:
    """Place some landmarks by classical scaling, and every city by its distances to them."""
    chosen = np.unique(np.linspace(0, len(distances) - 1, _LANDMARKS).astype(int))
    lengths = np.minimum(distances[chosen], distances[:, chosen].T).astype(float)
    lengths[np.arange(len(chosen)), chosen] = 0
    longest = np.abs(lengths[np.isfinite(lengths)]).max() or 1.0
    squares = np.minimum(lengths / longest, 1.5) ** 2  # a missing road is merely long
    squares -= squares[:, chosen].mean(1, keepdims=True)
    values, vectors = np.linalg.eigh((squares.mean(0) - squares)[:, chosen] / 2)
    values, vectors = np.resize(values[::-1], 2), np.resize(vectors.T[::-1], (2, len(chosen)))
    weights = np.where(values > 1e-9, 1 / np.sqrt(np.maximum(values, 1e-9)), 0)
    return (weights[:, None] * vectors @ squares).T
