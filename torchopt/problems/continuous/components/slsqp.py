"""Local descent under constraints."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.optimize import Bounds, minimize

from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.components.descent import Descent

MOST_VARIABLES = 300  # an iteration costs their cube


class ConstrainedDescent(Descent):
    """SciPy's SLSQP, from the best point if that is new, and otherwise from another."""

    @property
    def has_work(self) -> bool:
        return True

    def advance(self) -> None:
        objective = self._objective
        if not self.is_running:
            is_new = objective.best_value < self.settled
            self.restart(objective.best_point if is_new else self._another_start())
        self.runs, self.is_running = self.runs + 1, False
        end, excess = self._solve(self.start, 0.0)
        if 0 < excess < 1e-5:  # it ends on a boundary, to within rounding on either side
            self._solve(end, 4 * excess + objective.precision)
        self.settled = objective.best_value

    def _another_start(self) -> Floats:
        """A step of an integer often pays only once the other variables have followed it."""
        objective, random = self._objective, self._random
        if not len(objective.integers) or random.random() < 0.25:
            return objective.random_point()
        point, count = objective.best_point.copy(), random.geometric(0.5)
        point[random.choice(objective.integers, count)] += random.choice([-1, 1], count)
        return point

    def _solve(self, start: Floats, margin: float) -> tuple[Floats, float]:
        """Each function is scaled by its slope, so `margin` is a share of the box's width."""
        objective, axes = self._objective, self._objective.smooth
        width = objective.width[axes]

        def point(offset: Floats) -> Floats:
            moved = start.copy()
            moved[axes] += offset * width
            return objective.snapped(moved[None])

        @_latest
        def values(offset: Floats) -> Floats:
            found = objective.with_constraints(point(offset))[0]
            return np.nan_to_num(found, nan=1e100, posinf=1e100)

        @_latest
        def slopes(offset: Floats) -> Floats:
            found = objective.jacobian(point(offset))[axes].T * width
            return np.where(np.isfinite(found), found, 0.0)

        low, high = ((side - start)[axes] / width for side in (objective.low, objective.high))
        origin = np.zeros(len(axes))
        units = np.linalg.norm(slopes(origin), axis=1)
        units[units == 0] = 1.0
        inequalities = {
            "type": "ineq",
            "fun": lambda offset: -values(offset)[1:] / units[1:] - margin,
            "jac": lambda offset: -slopes(offset)[1:] / units[1:, None],
        }
        end = minimize(
            lambda offset: values(offset)[0] / units[0],
            origin,
            method="SLSQP",
            jac=lambda offset: slopes(offset)[0] / units[0],
            bounds=Bounds(low, high),
            constraints=inequalities,
            options={"maxiter": 50 + 2 * len(axes), "ftol": 100 * objective.precision},
        ).x
        return point(end)[0], float((values(end) / units)[1:].max(initial=0.0))


def _latest(function: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    """SLSQP asks for the objective and the constraints apart, at the same point."""
    cached = lru_cache(1)(lambda data: function(np.frombuffer(data)))
    return lambda offset: cached(offset.tobytes())
