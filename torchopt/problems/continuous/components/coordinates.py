"""Coordinate search: global searches along single axes through the best point, at every scale.

It settles at once the variables that do not interact.
"""

import numpy as np
from numpy.typing import NDArray

from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.components.base import Component
from torchopt.problems.continuous.objective import Objective

GRID, DIPS, HALVINGS = 16, 3, 3  # a line is sampled on a grid, and its lowest dips are refined
DECADES = 9  # of the lines' lengths, below the box's width; most lie in the first


class CoordinateSearch(Component):
    """Samples a grid along some axes through the best point, and refines its lowest dips."""

    name = "coordinate search"

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._axes = np.flatnonzero(objective.width)
        self._whole = np.isin(np.arange(objective.size), objective.integers)  # 1 is the least move
        self.waiting = self._axes[:0]  # the rest of a sweep over the axes
        self.crossings = self.failures = 0  # lines that led over a barrier, and the rest since

    @property
    def promise(self) -> float:
        """Its share of the effort, which falls from 1 as its searches fail to find new basins."""
        patience = 10 + 6 * min(self.crossings, len(self._axes))
        return 1 / (1 + (self.failures / patience) ** 2)

    def advance(self) -> None:
        (start, value), axes = self._objective.best, self._next_axes()
        grid, spacing = self._grid(start, axes)
        heights = self._along(start, axes, grid)
        places, values = self._refined(start, axes, grid, heights, spacing)

        is_between = (grid - start[axes, None]) * (grid - places[:, None]) < 0
        has_barrier = (is_between & (heights > value)).any(1)
        crossings = int(np.count_nonzero((values < value) & has_barrier))
        self.crossings += crossings
        self.failures = 0 if crossings else self.failures + len(axes)
        self._combine(start, axes, places, values.argsort()[: np.count_nonzero(values < value)])

    def _next_axes(self) -> NDArray[np.int64]:
        """Take the next few axes of a sweep in random order, as many as suit one batch."""
        if not len(self.waiting):
            self.waiting = self._random.permutation(self._axes)
        meter = self._objective.meter
        count = max(min(meter.batch // 8, meter.most_rows // GRID, 1 + self.evaluations // 100), 1)
        axes, self.waiting = self.waiting[:count], self.waiting[count:]
        return axes

    def _grid(self, start: Floats, axes: NDArray[np.int64]) -> tuple[Floats, Floats]:
        """Return a grid `[axes, GRID]` of random length around `start`, and its spacings."""
        objective, random, here = self._objective, self._random, start[axes]
        shares = 10 ** (-DECADES * random.random(len(axes)) ** 5)
        reach = objective.width[axes] * shares + self._whole[axes]
        low = np.maximum(here - reach, objective.low[axes])[:, None]
        spacing = (np.minimum(here + reach, objective.high[axes])[:, None] - low) / GRID
        return low + spacing * (np.arange(GRID) + random.random((len(axes), 1))), spacing

    def _refined(
        self, start: Floats, axes: NDArray[np.int64], grid: Floats, values: Floats, spacing: Floats
    ) -> tuple[Floats, Floats]:
        """Bisect the lowest dips of each axis's grid, and return its best place and value."""
        lines, walled = np.arange(len(axes)), np.pad(values, ((0, 0), (1, 1)), "edge")
        is_dip = (values <= walled[:, :-2]) & (values <= walled[:, 2:])
        dips = np.where(is_dip, values, np.inf).argsort(1)[:, :DIPS]
        places, values = grid[lines[:, None], dips], values[lines[:, None], dips]
        for _ in range(HALVINGS):
            spacing = spacing / 2
            sides = np.stack([places - spacing, places + spacing], 1)
            heights = self._along(start, axes, sides)
            for side, found in zip(sides.swapaxes(0, 1), heights.swapaxes(0, 1), strict=True):
                places, values = np.where(found < values, side, places), np.minimum(found, values)
        return places[lines, values.argmin(1)], values.min(1)

    def _along(self, start: Floats, axes: NDArray[np.int64], places: Floats) -> Floats:
        """Return the values with each of `axes` in turn moved to each of its `places`."""
        points = np.tile(start, (places.size, 1))
        points[np.arange(places.size), axes.repeat(places.size // len(axes))] = places.ravel()
        return self._objective(self._objective.snapped(points)).reshape(places.shape)

    def _combine(
        self, start: Floats, axes: NDArray[np.int64], places: Floats, best: NDArray[np.int64]
    ) -> None:
        """Try the improving moves of several axes together: the best two, four, and so on."""
        if len(best) > 1:
            points = np.tile(start, ((len(best) - 1).bit_length(), 1))
            for power, point in enumerate(points):
                point[axes[best[: 2 << power]]] = places[best[: 2 << power]]
            self._objective(self._objective.snapped(points))
