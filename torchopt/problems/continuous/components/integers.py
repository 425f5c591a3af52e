"""Outer approximation (Duran and Grossmann, 1986): moves of many integers at once.

Under a tight constraint, and above all an equality, no small move of integers stays feasible. So
each turn solves a mixed-integer linear model of the problem with HiGHS. The function is modelled
by a parabola along each axis through the best point. A constraint is modelled by *cuts*: planes
that lie below it, each taken at a candidate that broke it.
"""

from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint

from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.components.base import Component
from torchopt.problems.continuous.components.constrained import LocalProblem
from torchopt.problems.continuous.components.highs import quiet_milp
from torchopt.problems.continuous.objective import Objective

MOST_VARIABLES = 500
CANDIDATES = 6  # a turn, at most; each that is infeasible adds cuts
MOST_CUTS, MOST_NODES = 500, 300  # of the model, and of the branch-and-bound tree
PROBE = 1e-4  # of the box's width: the step of a difference along a real axis
ROUNDING = 1e-7  # of a cut's range over the box
KNOTS = np.array([-1 / 2, -1 / 4, -1 / 8, -1 / 16, 0, 1 / 16, 1 / 8, 1 / 4, 1 / 2])  # of a reach
PATIENCE = 8  # turns without a gain, after which it gets half of its share


class IntegerProgramming(Component):
    """Proposes the optimum of a linear model, within a box of random size around the best point."""

    name = "integer programming"

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._axes = np.flatnonzero(objective.width)
        self._whole = np.isin(self._axes, objective.integers)
        self._width = objective.width[self._axes]
        self._steps = np.where(self._whole, 1.0, PROBE * self._width)
        # Cut k says that constraint entries[k] is at least slopes[k] @ x + offsets[k].
        self.slopes, self.offsets = np.zeros((0, len(self._axes))), np.zeros(0)
        self.entries = np.zeros(0, np.int64)
        self.failures = 0  # turns since it last found a better point

    @property
    def promise(self) -> float:
        return 1 / (1 + (self.failures / PATIENCE) ** 2)

    def advance(self) -> None:
        objective, (centre, value) = self._objective, self._objective.best
        self.failures += 1
        moves, table = self._probe(centre)
        model = _parabolas(moves, table[1:, 0].reshape(2, -1) - table[0, 0])
        low, high = self._region(centre[self._axes])
        candidate = centre
        for _ in range(CANDIDATES):
            earlier, candidate = candidate, self._solve(centre, *model, low, high)
            if np.array_equal(candidate, earlier) or not self._add_cuts(candidate):
                break
        if len(objective.smooth) and not np.array_equal(candidate, centre):
            LocalProblem(objective, candidate, is_rough=True).descend(is_cautious=False)
        if objective.best_value < value:
            self.failures = 0

    def _region(self, here: Floats) -> tuple[Floats, Floats]:
        """Return the bounds of the next move. After failures, they force an integer to move."""
        objective, random = self._objective, self._random
        share = 1.0 if self.failures == 1 else 30 ** -random.random()
        reach = np.where(self._whole, np.ceil(share * self._width), share * self._width)
        low = np.maximum(objective.low[self._axes] - here, -reach)
        high = np.minimum(objective.high[self._axes] - here, reach)
        if self.failures > 2:
            axis = random.choice(np.flatnonzero(self._whole))
            if low[axis] == 0 or (high[axis] > 0 and random.random() < 0.5):
                low[axis] = 1
            else:
                high[axis] = -1
        return low, high

    def _probe(self, point: Floats) -> tuple[Floats, Floats]:
        """Evaluate the point and two moves along each axis, and drop the cuts that they refute.

        Return the moves `[2, axes]` and the table `[1 + 2 * axes, 1 + entries]`.
        """
        objective, axes, steps = self._objective, self._axes, self._steps
        here, low, high = point[axes], objective.low[axes], objective.high[axes]
        ahead = np.where(here + steps <= high, steps, -2 * steps)
        behind = np.where(here - steps >= low, -steps, 2 * steps)
        moves = np.clip([ahead, behind], low - here, high - here)
        points = np.tile(point, (1 + moves.size, 1))
        points[1 + np.arange(moves.size), np.tile(axes, 2)] += moves.ravel()
        points = objective.snapped(points)
        table = objective.table(points)
        heights = points[:, axes] @ self.slopes.T + self.offsets
        slack = ROUNDING * np.abs(self.slopes) @ self._width
        self._keep_cuts(~np.any(heights > table[:, 1 + self.entries] + slack, axis=0))
        return moves, table

    def _add_cuts(self, point: Floats) -> bool:
        """Add a cut for each constraint that the point breaks, and return whether there was one."""
        (row,) = self._objective.table(point[None])
        if not len(broken := np.flatnonzero(row[1:] > 0)):
            return False
        moves, table = self._probe(point)
        for entry in broken.tolist():
            slope = self._slope(point[self._axes], moves, table[:, 1 + entry], entry)
            if np.isfinite(slope).all() and slope.any():
                self.slopes = np.vstack([self.slopes, slope])
                self.offsets = np.append(self.offsets, row[1 + entry] - slope @ point[self._axes])
                self.entries = np.append(self.entries, entry)
        self._keep_cuts(slice(-MOST_CUTS, None))
        return True

    def _slope(self, here: Floats, moves: Floats, values: Floats, entry: int) -> Floats:
        """Return a constraint's slope at a point, from its `values` at the probes around it.

        An equality, written as `abs(h(x))`, has a fold that a whole step may cross. The side that
        rises more has not crossed it. At a bound there is only one side, but then the slope is
        the mirror image of a cut from beyond the fold, if that explains every probe.
        """
        rises = values[1:].reshape(2, -1) - values[0]
        for cut in np.flatnonzero(self.entries == entry):
            slope = self.slopes[cut]
            beyond = slope @ here + self.offsets[cut] - values[0] + slope * moves
            error = np.abs(np.maximum(beyond, -slope * moves) - rises).max()
            if error <= ROUNDING * np.abs(slope) @ self._width:
                return -slope
        return np.take_along_axis(rises / moves, rises.argmax(0)[None], 0)[0]

    def _keep_cuts(self, kept: Any) -> None:
        self.slopes, self.offsets = self.slopes[kept], self.offsets[kept]
        self.entries = self.entries[kept]

    def _knots(self, slopes: Floats, curvatures: Floats, low: Floats, high: Floats) -> Floats:
        """Return the sorted moves `[knots, axes]` at which each parabola is cut into pieces."""
        knots = KNOTS[:, None] * np.maximum(-low, high)
        knots = np.where(self._whole, np.sign(knots) * np.ceil(np.abs(knots)), knots)
        knots = np.vstack([knots, -self._steps, self._steps, low, high])
        is_bent = curvatures * self._steps > ROUNDING * np.abs(slopes)
        knots[:-2] = np.where(is_bent, knots[:-2], low)
        return np.sort(knots.clip(low, high), 0)

    def _solve(
        self, centre: Floats, slopes: Floats, curvatures: Floats, low: Floats, high: Floats
    ) -> Floats:
        """Solve the mixed-integer model and return its best point, or the nearest if it has none.

        Each parabola is cut into straight pieces, and an unknown says how much of one is passed.
        """
        units = np.where(self._whole, 1.0, self._width)
        knots = self._knots(slopes, curvatures, low, high)
        pieces, axes = np.nonzero(np.diff(knots, axis=0) > 0)
        starts, ends = knots[pieces, axes], knots[pieces + 1, axes]
        costs = (slopes[axes] + curvatures[axes] * (starts + ends)) * units[axes]
        point = centre.copy()
        point[self._axes] += low
        norms = np.abs(self.slopes * units).max(1)
        rows = (self.slopes * units)[:, axes] / norms[:, None]
        room = -(self.slopes @ point[self._axes] + self.offsets) / norms
        seconds = max(self._objective.meter.seconds_left(), 0.0)
        if len(axes):
            passed = quiet_milp(
                costs / (np.abs(costs).max() or 1.0),
                integrality=self._whole[axes],
                bounds=Bounds(0, (ends - starts) / units[axes]),
                constraints=LinearConstraint(rows, ub=room),
                options={"node_limit": MOST_NODES, "time_limit": seconds},
            ).x
            if passed is None:
                point[self._axes] = centre[self._axes] + np.clip(0, low, high)
                return self._objective.snapped(point)
            np.add.at(point, self._axes[axes], passed * units[axes])
        return self._objective.snapped(point)


def _parabolas(moves: Floats, rises: Floats) -> tuple[Floats, Floats]:
    """Return the slope and the curvature along each axis. A concave one counts as straight."""
    secants = np.where(np.isfinite(rises), rises / moves, 0.0)
    spans = moves[0] - moves[1]
    curvatures = np.where(spans != 0, (secants[0] - secants[1]) / spans, 0.0).clip(min=0)
    return (secants - curvatures * moves).mean(0), curvatures
