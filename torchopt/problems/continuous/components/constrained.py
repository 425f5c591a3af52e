"""Local descent under constraints: SciPy's SLSQP, or an augmented Lagrangian in many variables."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.optimize import Bounds, minimize

from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.components.base import is_below
from torchopt.problems.continuous.components.descent import Descent
from torchopt.problems.continuous.objective import INFEASIBLE, Objective, values_of

MOST_VARIABLES = 2000  # the Jacobian is dense
MOST_FOR_SLSQP, MOST_UNTIMED = 300, 1000  # it takes few evaluations, but cubic time
# A rough descent ends once its gain in an iteration, over the function's slope across the box, has
# long been below ROUGH. It ends too if so many iterations at its pace would not set a record.
ROUGH, HORIZON = 1e-4, 30
THOROUGH = 0.1  # the share of turns that take a roughly found best point to its last digits
# This share of new starts are random. The others are the best of so many changes to the best point.
FRESH, KICKS = 0.1, 32
PATIENCE = 8  # new starts in a row that may fail, before the other components get their full share
# A descent that must stay in its basin takes the function's curvature to be this many times what a
# step of PROBE widths shows.
CAUTION, PROBE = 4, 0.002
REPAIRS = 4  # attempts to step inside the constraints, each with a wider margin
UNDEFINED = 1e100  # stands for a value that is not finite, and makes a line search step back


class ConstrainedDescent(Descent):
    """Descends from the best point if that is new, and otherwise from a random change of it."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self.polished = math.inf  # the best value after the latest descent that ran to its end
        self.failures = 0  # new starts since one led to a record

    @property
    def is_promising(self) -> bool:
        return self.failures < PATIENCE

    @property
    def has_work(self) -> bool:
        return self._objective.affords_gradients

    def advance(self) -> None:
        objective = self._objective
        if objective.best_value < self.polished and self._random.random() < THOROUGH and self.runs:
            self.polish()
            return
        value, is_kicked = objective.best_value, not self.is_unfinished
        if not self.is_running:
            self.restart(self._kicked() if is_kicked else objective.best_point)
        self._descend(is_rough=True)
        if is_kicked:
            self.failures = 0 if is_below(objective.best_value, value) else self.failures + 1

    def polish(self) -> None:
        if not self.is_running:
            self.restart(self._objective.best_point)
        self._descend(is_rough=False)

    @property
    def is_polished(self) -> bool:
        return self._objective.best_value >= self.polished or not self.has_work

    def forget(self) -> None:
        super().forget()
        self.polished = math.inf

    def _descend(self, is_rough: bool) -> None:
        objective = self._objective
        local = LocalProblem(objective, self.start, is_rough, self._keep)
        objective.minima.append(local.descend(is_cautious=self.runs > 0))
        self.runs, self.is_running, self.settled = self.runs + 1, False, objective.best_value
        if not is_rough:
            self.polished = objective.best_value

    def _keep(self, point: Floats) -> None:
        """Remember an iterate, from which a descent that the budget has cut short goes on."""
        self.start = point

    def _kicked(self) -> Floats:
        """Return a random point, or the best of some changes to the best point.

        A change draws afresh a few variables in a row, as are the coordinates of one object.
        """
        objective, random = self._objective, self._random
        fresh = np.array([objective.random_point() for _ in range(KICKS)])
        if objective.best_value >= INFEASIBLE or random.random() < FRESH:
            return fresh[0]
        count = random.integers(1, 4)
        firsts = count * random.integers(-(-objective.size // count), size=(KICKS, 1))
        places = np.arange(objective.size) - firsts
        kicks = objective.snapped(
            np.where((places >= 0) & (places < count), fresh, objective.best_point)
        )
        return kicks[objective(kicks).argmin()]


class _SlowedError(Exception):
    """Ends a rough descent that has stopped gaining. Its argument is the latest offset."""


class LocalProblem:
    """Poses the problem near a start for SciPy's solvers: real variables only, and well scaled.

    An *offset* from the start is in widths of the box. The function and each constraint are
    divided by their slopes at the start, so the user's units do not matter.
    """

    def __init__(
        self,
        objective: Objective,
        start: Floats,
        is_rough: bool,
        on_iterate: Callable[[Floats], object] = id,
    ) -> None:
        self._is_rough, self._record = is_rough, objective.best_value
        self._energies: list[float] = []  # of the descent's iterates
        self._objective, self._start, self._on_iterate = objective, start, on_iterate
        axes = objective.smooth
        self._width = objective.width[axes]
        ends = ((end - start)[axes] / self._width for end in (objective.low, objective.high))
        self._bounds = Bounds(*ends)
        self._table = _latest(lambda offset: objective.table(self._point(offset))[0])
        self._jacobian = _latest(lambda offset: objective.jacobian(self._point(offset))[axes].T)
        most = MOST_FOR_SLSQP if objective.meter.seconds_left() < math.inf else MOST_UNTIMED
        self._solve = self._slsqp if len(axes) <= most else self._augmented_lagrangian

    def descend(self, is_cautious: bool) -> tuple[Floats, float]:
        """Descend from the start to a feasible local minimum, and return it with its value."""
        offset = self._repaired(np.zeros(len(self._width)))
        if math.isfinite(self._table(offset)[0]):
            self._rescale(offset)
            weight = self._weight(offset) if is_cautious else 1.0
            try:
                offset = self._solve(offset, weight, 0.0, 100 * self._objective.precision)
            except _SlowedError as slowed:
                (offset,) = slowed.args
            offset = self._repaired(offset)
        return self._point(offset)[0], float(values_of(self._table(offset)[None])[0])

    def _weight(self, offset: Floats) -> float:
        """Return the factor that makes the function's curvature along its slope at most 1.

        The solvers start from that curvature, and too low a guess throws them out of the basin.
        """
        value, slope = self._values(offset)[0], self._slopes(offset)[0]
        step = np.clip(offset - PROBE * slope, self._bounds.lb, self._bounds.ub) - offset
        energy = self._objective.table(self._point(offset + step))[0, 0] / self._units[0]
        curvature = CAUTION * 2 * abs(energy - value - slope @ step) / (step @ step)
        return 1 / curvature if 1 < curvature < math.inf else 1.0

    def _repaired(self, offset: Floats) -> Floats:
        """Move an offset just inside the constraints, since a solver may end just outside them."""
        margin = 0.0
        for _ in range(REPAIRS):
            if (self._table(offset)[1:] <= 0).all():
                break
            self._rescale(offset)
            excess = self._values(offset)[1:].max()
            if excess > 1e-3 and margin:
                break  # no feasible point is near
            margin = max(8 * margin, 4 * self._objective.precision, excess * (excess < 1e-9))
            offset = self._solve(offset, 0.0, margin, margin / 2)
        return offset

    def _slsqp(self, offset: Floats, weight: float, margin: float, tolerance: float) -> Floats:
        """Minimise the function times `weight`, at least `margin` inside the constraints."""
        inequalities = {
            "type": "ineq",
            "fun": lambda at: -self._values(at)[1:] - margin,
            "jac": lambda at: -self._slopes(at)[1:],
        }
        return minimize(
            lambda at: weight * self._values(at)[0],
            offset,
            method="SLSQP",
            jac=lambda at: weight * self._slopes(at)[0],
            bounds=self._bounds,
            constraints=inequalities,
            callback=self._report if weight else None,
            options={"maxiter": 50 + 2 * len(offset) if weight else 20, "ftol": tolerance},
        ).x

    def _augmented_lagrangian(
        self, offset: Floats, weight: float, margin: float, tolerance: float
    ) -> Floats:
        """Minimise under the constraints by an augmented Lagrangian, with L-BFGS-B inside."""
        multipliers, stiffness, earlier = np.zeros(len(self._units) - 1), 10.0, math.inf

        def forces(at: Floats) -> Floats:
            return np.maximum(multipliers + stiffness * (self._values(at)[1:] + margin), 0)

        def merit(at: Floats) -> tuple[float, Floats]:
            pushes = np.concatenate([[weight], forces(at)])
            penalty = (pushes[1:] @ pushes[1:] - multipliers @ multipliers) / (2 * stiffness)
            return weight * self._values(at)[0] + penalty, pushes @ self._slopes(at)

        options = {"ftol": weight * tolerance / 100, "gtol": 0, "maxiter": 100}
        for _ in range(30):
            offset = minimize(merit, offset, jac=True, bounds=self._bounds, options=options).x
            if not weight:
                break
            self._report(offset)
            change = np.abs(forces(offset) - multipliers).max() / stiffness
            if change <= 1e-10:
                break
            multipliers = forces(offset)
            stiffness, earlier = stiffness * (10 if change > earlier / 4 else 1), change
        return offset

    def _rescale(self, offset: Floats) -> None:
        self._units = np.ones(len(self._table(offset)))
        norms = np.linalg.norm(self._slopes(offset), axis=1)
        self._units = np.where(norms > 0, norms, 1.0)

    def _values(self, offset: Floats) -> Floats:
        values = self._table(offset) / self._units
        return np.where(np.isfinite(values), values, UNDEFINED)

    def _slopes(self, offset: Floats) -> Floats:
        slopes = self._jacobian(offset) * self._width / self._units[:, None]
        return np.where(np.isfinite(slopes), slopes, 0.0)

    def _report(self, offset: Floats) -> None:
        """Record a solver's iterate, and raise `_SlowedError` if a rough descent has slowed."""
        self._on_iterate(self._point(offset)[0])
        self._energies.append(energy := self._table(offset)[0])
        window = 3 + len(self._energies) // 8
        if self._is_rough and len(self._energies) > window:
            pace = np.ptp(self._energies[-1 - window :]) / window
            if HORIZON * pace < energy - self._record or pace < ROUGH * self._units[0]:
                raise _SlowedError(offset.copy())

    def _point(self, offset: Floats) -> Floats:
        point = self._start.copy()
        point[self._objective.smooth] += offset * self._width
        return self._objective.snapped(point[None])


def _latest(function: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    """Cache a function's latest result, since a solver asks for each part of it separately."""
    cached = lru_cache(1)(lambda data: function(np.frombuffer(data)))
    return lambda offset: cached(offset.tobytes())
