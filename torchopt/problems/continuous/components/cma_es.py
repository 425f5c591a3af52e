"""CMA-ES with restarts, whose populations start small and grow, as in Hansen's BIPOP (2009)."""

import math

import numpy as np

from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.components.base import Component, is_below
from torchopt.problems.continuous.components.gaussian import Gaussian, sample, smallest_size, update
from torchopt.problems.continuous.objective import Objective

WIDEST = 0.2  # a run's first deviation, as a share of the box
WALL_PENALTY = 2.5  # populations of rank, for a sample one deviation outside on every axis
HOPELESS = 3000  # a run this many spreads above the best value has found a poor basin
RIDGE = 30  # a law whose longest axis is this many times its mean is following a ridge


class CMAES(Component):
    """Runs CMA-ES again and again, alternating large populations with small ones."""

    name = "CMA-ES"

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._d = int(np.count_nonzero(objective.width)) or 1
        self._smallest = smallest_size(self._d)
        self._widths = objective.width.copy()
        self._widths[objective.integers] += 1
        self.law = Gaussian.around(np.zeros(1), np.ones(1), objective.integers[:0], 4)
        self.runs = self.size = 0  # no run is under way while the size is 0
        self.large_size, self.large_cost = 0, 0  # of the latest large run
        self.credit = 0.0  # evaluations that small runs are owed
        self.best_end, self.small_leads = math.inf, False  # of the run that ended lowest

    @property
    def is_promising(self) -> bool:
        """Whether its first run is still going, and has not taken longer than a valley needs."""
        return not self.runs and self.evaluations < 40 * (self._d + 1) ** 2

    def advance(self) -> None:
        if not self.size:
            self._restart()
        generations = 4 if self.size < 100 else 1
        for _ in range(generations):
            ranked = self._generation()
        # A small batch takes longer than its size says.
        self.cost += generations * max(self.size, self._objective.meter.batch // 8)
        if self._is_over(float(ranked[0]), float(ranked[self.size // 2]), generations):
            self._end()

    def take_over(self, factor: Floats) -> None:
        """Move the first run to the best point, with the covariance `factor` of a slow descent."""
        deviations = np.linalg.norm(factor, axis=1)
        if self.size and not self.runs and np.isfinite(deviations).all() and deviations.any():
            share = min(WIDEST / np.fmax.reduce(deviations / self._widths), 1.0)
            self.law.factor[:], self.law.deviations[:] = share * factor, share * deviations
            self.law.mean[:], self.lowest_median = self._objective.best_point, math.inf
            if self._d <= 20:  # it is then cheap to make up for the global search that is lost
                self.large_size = 0

    def forget(self) -> None:
        super().forget()
        self.best_end = self.lowest = self.lowest_median = math.inf

    def _generation(self) -> Floats:
        """Sample and learn from one generation, and return its values in order."""
        objective, law = self._objective, self.law
        normals = self._random.standard_normal((self.size, objective.size))
        offsets, points, outside = sample(law, normals, objective.low, objective.high)
        values = objective(points)
        order = values.argsort()
        ranked = values[order]
        if ranked[0] < self.lowest:
            self.lowest, self.best_point = float(ranked[0]), points[order[0]].copy()
        allowed = int(ranked.searchsorted(math.inf))
        if not allowed:  # draw closer, around a point that is not forbidden
            law.mean[:] = self.best_point if self.lowest < math.inf else objective.best_point
            law.factor[:] *= 0.7
            law.deviations[:] *= 0.7
            return ranked
        if np.count_nonzero(outside):  # they were judged within the box, where the mean must stay
            some, ranks = order[:allowed], ranked.searchsorted(ranked[:allowed])
            order[:allowed] = some[(ranks + WALL_PENALTY * self.size * outside[some]).argsort()]
        update(law, normals, offsets, order, allowed, self._d)
        return ranked

    def _restart(self) -> None:
        """Begin a large run, or a small one if those are owed evaluations."""
        objective, (spread, share, place) = self._objective, self._random.random(3).tolist()
        self.is_large = self.credit <= 0
        if self.is_large:
            self.size = self.large_size = self._next_large_size()
        else:
            smallest = max(self._smallest, min(objective.meter.batch, self.large_size) // 4)
            self.size = int(smallest * max(self.large_size / 2 / smallest, 1) ** share**2)
        sigma = WIDEST if self.is_large else WIDEST * 0.01**spread
        self.goes_on = not self.is_large and (place < 0.5 or self.runs == 1)
        centre = objective.low + objective.width / 2
        mean = centre + 0.8 * (objective.random_point() - centre)
        if self.goes_on:
            mean = objective.best_point.copy()
        self.law = Gaussian.around(mean, sigma * self._widths, objective.integers, self.size)
        if self.goes_on and self.best_end < math.inf:  # its shape holds even if it ended early
            deviations = np.linalg.norm(self.best_factor, axis=1)
            scale = sigma / np.fmax.reduce(deviations / self._widths)
            self.law.factor[:] = scale * self.best_factor
            self.law.deviations[:] = scale * deviations
        self.best_point, self.lowest, self.lowest_median = mean.copy(), math.inf, math.inf
        self.stalls = self.cost = 0

    def _next_large_size(self) -> int:
        """Return the next large run's population, which is at least twice the last one's."""
        meter, last = self._objective.meter, self.large_size
        size = max(2 * last, min(4 * self._d, 10 * last), min(meter.batch, 4 * last))
        largest = min(max(64 * self._d, meter.batch), meter.most_rows)
        return max(min(size, largest), self._smallest)

    def _is_over(self, lowest: float, median: float, generations: int) -> bool:
        objective, spread = self._objective, median - lowest
        improves = median < self.lowest_median or median == math.inf > lowest == self.lowest
        self.stalls = 0 if improves else self.stalls + generations
        self.lowest_median = min(self.lowest_median, median)
        extent = np.fmax.reduce(self.law.deviations / self._widths)
        is_futile = self.runs > 0 and lowest - objective.best_value > HOPELESS * spread
        is_futile |= not self.is_large and 2 * self.cost > self.large_cost
        return (
            self.stalls > 60 + 30 * self._d / math.sqrt(self.size)
            or spread <= objective.precision**0.9 * abs(lowest)
            or not objective.precision / 16 < extent < 10
            or (is_futile and not self._is_on_a_ridge(extent))
        )

    def _is_on_a_ridge(self, extent: float) -> bool:
        """Return whether the Gaussian is very elongated, so that the run may yet gain much."""
        free, factor = self._widths > 0, self.law.factor
        if factor.shape[1] < len(free):
            return False
        volume = np.linalg.slogdet(factor[free][:, free] / self._widths[free, None])[1]
        return bool(math.log(extent / RIDGE) > volume / self._d)

    def _end(self) -> None:
        self._objective.minima.append((self.best_point, self.lowest))
        if is_below(self.lowest, self.best_end):
            self.best_end, self.best_factor = self.lowest, self.law.factor
            if not self.goes_on:  # it gains a little on any rugged function
                self.small_leads = not self.is_large
        if not self.is_large:
            self.credit -= self.cost
        elif self.runs or self.stalls < 60:  # a first run that ripples stalled needs a larger one
            self.large_cost = self.cost
            self.credit += self.cost * (2 if self.small_leads else 1 / 3)
        self.runs, self.size = self.runs + 1, 0
