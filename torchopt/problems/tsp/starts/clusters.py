"""Starting tours that visit far-apart clusters in a good order.

Moves between neighbours cannot find one: the few long edges are nobody's neighbours, and their
lengths dwarf the temperature. So a tour is cut at its long edges, and the paths that remain are
put in order as a smaller tour problem of their ends, which has neighbours and heat to match.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchopt.problems.tsp.geometry.layout import Layout
from torchopt.problems.tsp.instance import Instance
from torchopt.problems.tsp.starts.nearest import nearest_neighbour_tours
from torchopt.runtime.errors import InputError

LONG = 8.0  # a long edge exceeds a short one by this many hot temperatures, or pairs of short ones
LEAST_SHARE = 0.3  # of a tour's length in long edges, for them to be worth ordering
TIGHT = 0.03  # of a long edge: a path whose ends are closer counts as one point

Cities = NDArray[np.int64]
Solver = Callable[..., Tensor]  # from the arguments of `TSP` and options of `anneal`, to tours


def ordered_clusters(
    layout: Layout, solve: Solver, hot: float, seed: int, chains: int, seconds: float | None
) -> Tensor | None:
    """Return tours that visit the clusters in a good order, or None if there are no clusters."""
    instance = layout.instance
    tour = nearest_neighbour_tours(layout, range(1), seed)[0].numpy()
    legs = instance.search_legs(torch.from_numpy(tour)).numpy()
    cuts = _long_legs(layout, tour, legs, hot)
    if len(cuts) < 4:
        return None
    tight = TIGHT * np.median(legs[cuts])
    if instance.closed:  # make the closing leg a cut
        tour, cuts = np.roll(tour, -1 - cuts[-1]), cuts[:-1] + len(tour) - 1 - cuts[-1]
    paths = np.split(tour, cuts + 1)
    ends = np.array([(path[0], path[-1]) for path in paths])
    if instance.points is not None and not len(instance.fixed_edges):
        is_point = instance.between(*torch.from_numpy(ends).T).numpy() < tight
        ends[is_point, 1] = ends[is_point, 0]
    cities, ends = np.unique(ends, return_inverse=True)
    if len(cities) > 0.7 * len(tour):
        return None
    problem = _problem_of_ends(instance, cities, ends)
    try:
        orders = solve(problem, steps=256 * len(cities), seconds=seconds, chains=chains, seed=seed)
    except InputError:  # no order was found that avoids the missing roads
        return None
    heads, tails = orders.numpy().argsort(axis=1)[:, ends].transpose(2, 0, 1)
    ways = np.where((tails - heads) % len(cities) <= 1, 1, -1)
    tours = [
        np.concatenate([paths[k][:: way[k]] for k in places.argsort()])
        for places, way in zip(heads, ways, strict=True)
    ]
    return torch.from_numpy(np.stack(tours))


def _long_legs(layout: Layout, tour: Cities, legs: NDArray[np.float64], hot: float) -> Cities:
    """Return the positions of the tour's long legs, if they make up much of its length."""
    is_fixed = np.isin(tour, layout.instance.fixed_edges)
    stops = layout.stop_of.numpy()[tour]
    inside = is_fixed & np.roll(is_fixed, -1) | (stops == np.roll(stops, -1))
    free = np.flatnonzero(~inside[: len(legs)])
    if len(free) < 16:
        return free[:0]
    short = np.quantile(legs[free], 0.3)
    cuts = free[legs[free] - short > LONG * min(hot, 2 * abs(short))]
    return cuts if (legs[cuts] - short).sum() > LEAST_SHARE * np.abs(legs).sum() else cuts[:0]


def _problem_of_ends(instance: Instance, cities: Cities, ends: Cities) -> dict[str, Any]:
    """Return the arguments of `TSP` for the paths' `ends`, which are indices into `cities`."""
    fixed = ends[ends[:, 0] != ends[:, 1]]
    distances = None if instance.distances is None else instance.distances[np.ix_(cities, cities)]
    if distances is not None:
        distances[fixed, fixed[:, ::-1]] = 0  # a path's two ends need not have a road
    return {
        "points": None if instance.points is None else instance.points[cities],
        "distances": distances,
        "metric": instance.metric,
        "closed": instance.closed,
        "start": None if instance.closed or instance.start is None else ends[0, 0],
        "end": None if instance.end is None else ends[-1, 1],
        "fixed_edges": fixed,
    }
