"""The best different points of a search, which become `result.solutions`."""

import numpy as np

from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.objective import INFEASIBLE
from torchopt.problems.continuous.saved import Saved

SAME = 0.01  # of the box's width: minima this close on every axis are one


class Minima(Saved):
    """Holds a fixed number of points: the starts at first, and then lower local minima."""

    def __init__(self, points: Floats, values: Floats, width: Floats) -> None:
        self.points, self.values = points, values
        self._reach = SAME * width

    @property
    def usual_size(self) -> float:
        """The median size of the feasible values, against which rounding is judged."""
        sizes = np.sort(np.abs(self.values[self.values < INFEASIBLE]))
        return float(sizes[len(sizes) // 2]) if len(sizes) else 0.0

    def add(self, point: Floats, value: float) -> None:
        """Add a point if it beats the stored point in the same basin, or else the worst one."""
        if value < self.values.max():
            same = np.flatnonzero((np.abs(self.points - point) <= self._reach).all(1))
            row = same[self.values[same].argmin()] if len(same) else self.values.argmax()
            if value < self.values[row]:
                self.points[row], self.values[row] = point, value
