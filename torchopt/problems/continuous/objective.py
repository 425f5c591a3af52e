"""The user's function as the components see it: on NumPy points, counted, and within the budget."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch

from torchopt.annealing.resumable import State
from torchopt.annealing.schedules import Floats
from torchopt.annealing.steppers.tensor.model import working_on
from torchopt.problems.continuous.calls import Calls, on_host
from torchopt.problems.continuous.differences import stencils
from torchopt.problems.continuous.meter import Meter

INFEASIBLE = 1e200  # values above this stand for violations, so that any feasible point is better
MOST_ENTRIES = 2**22  # in one batch of points
FEWEST_GRADIENTS = 8  # differences are of no use in a budget that holds fewer of them


class ExhaustedError(Exception):
    """The target is reached, or the time or the evaluations are spent."""


def as_energies(values: Floats | float) -> Floats:
    """Convert the values that rank points to energies, which are infinite if infeasible."""
    return np.where(values < INFEASIBLE, values, math.inf)


class Objective:
    """Evaluates points, and keeps the best one ever met.

    Points are `[rows, d]` in float64, and callers keep them in the box, as `snapped` does. A
    point's *value* ranks it: feasible points by their energy, then the others by their violation,
    and last, at infinity, those where the function is not finite.

    Attributes:
        integers: The axes of the whole numbers that are free to change.
        smooth: The axes of the real numbers that are free to change.
        units: The box's widths, but 0 on axes that have no gradient.
        has_autograd: Whether autograd gives the gradient, or None until it has been tried.
        lowest: The lowest value since the portfolio last reset it.
        minima: The local minima that components have found, until the driver takes them.
        invalid: How many points had no finite value.
    """

    def __init__(self, calls: Calls) -> None:
        self.calls, box = calls, calls.box
        self.low, self.high, self.width = map(on_host, box[:3])
        self.size, self.has_constraints = len(self.low), calls.violations is not None
        whole = self.width < 0 if box.integers is None else box.integers.cpu().numpy()
        self.integers = np.flatnonzero(whole & (self.width > 0))
        self.units = np.where(whole, 0.0, self.width)
        self.smooth = np.flatnonzero(self.units)
        self.random = np.random.default_rng(0)
        self.has_autograd: bool | None = None if calls.energy.batched else False
        self.best_point, self.best_value, self.lowest = self.low, math.inf, math.inf
        self.minima: list[tuple[Floats, float]] = []
        self.meter = Meter(max(MOST_ENTRIES // self.size, 2))
        self.target, self.invalid = -math.inf, 0

    def __call__(self, points: Floats) -> Floats:
        """Return the points' values."""
        if self.has_constraints:
            return values_of(self.table(points))
        return self._in_parts(self._values, points)

    @property
    def best(self) -> tuple[Floats, float]:
        return self.best_point, self.best_value

    @property
    def precision(self) -> float:
        return self.calls.precision

    @property
    def is_exhausted(self) -> bool:
        return self.best_value <= self.target or self.meter.is_spent

    @property
    def affords_gradients(self) -> bool:
        by_differences = FEWEST_GRADIENTS * len(self.smooth) < self.meter.expected
        return by_differences or self.has_autograd is not False

    def offer(self, point: Floats, value: float) -> None:
        """Keep the point if it is the best so far."""
        self.lowest = min(self.lowest, value)
        if value < self.best_value:
            self.best_point, self.best_value = point.copy(), value

    def snapped(self, points: Floats) -> Floats:
        """Return the nearest points that are in the box, and whole where they must be."""
        points = np.minimum(np.maximum(points, self.low), self.high)
        if len(self.integers):
            points[..., self.integers] = points[..., self.integers].round()
        return points

    def random_point(self) -> Floats:
        return self.low + self.random.random(self.size) * self.width

    def try_out(self) -> None:
        """Check and time the functions on a few points, which are counted but not kept."""
        box = self.calls.box
        states = box.trial_points()[: None if self.calls.energy.batched else 1]
        started = time.perf_counter()
        with working_on(box.low.device), np.errstate(all="ignore"):
            self.calls.check(states)
        self.meter.count += len(states)
        self.meter.time(len(states), time.perf_counter() - started)

    def table(self, points: Floats) -> Floats:
        """Return `[rows, 1 + entries]`: the energy, then the signed values of the constraints."""
        return self._in_parts(self._table, points)

    def with_gradients(self, points: Floats, central: bool) -> tuple[Floats, Floats]:
        """Return values and gradients: by autograd, or else by forward or `central` differences."""
        if (found := self._by_autograd(self._values_and_gradients, points)) is not None:
            return found[:, 0].copy(), found[:, 1:].copy()
        values, slopes = self._differences(self, points, self.smooth, central)
        return values[:, 0], slopes[..., 0]

    def jacobian(self, point: Floats) -> Floats:
        """Return the slopes `[d, 1 + entries]` of `table` at one point `[1, d]`."""
        found = self._by_autograd(self.calls.energies_and_gradients, point)
        function = self.table if found is None else self.calls.constraints
        centre, (slopes,) = self._differences(function, point, self.smooth, False)
        undefined = np.flatnonzero((~np.isfinite(slopes) & np.isfinite(centre)).any(1))
        if len(undefined):  # a step ahead left the region where a function is defined
            behind = self._differences(function, point, undefined, False, -1.0)[1][0]
            slopes = np.where(np.isfinite(slopes), slopes, behind)
        return slopes if found is None else np.column_stack([found[0, 1:], slopes])

    def state(self) -> State:
        return {
            "best_point": torch.from_numpy(self.best_point.copy()),
            "figures": [self.best_value, self.meter.count, self.invalid],
            "function": [self.has_autograd, self.calls.is_guarded],
            "random": self.random.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        self.best_point = state["best_point"].numpy()
        self.best_value, self.meter.count, self.invalid = state["figures"]
        self.has_autograd, self.calls.is_guarded = state["function"]
        self.random.bit_generator.state = state["random"]

    def _in_parts(self, function: Callable[[Floats], Floats], points: Floats) -> Floats:
        """Evaluate `function` on the points in several calls, checking the budget before each."""
        parts, done, meter = [], 0, self.meter
        while done < len(points):
            if self.is_exhausted:
                raise ExhaustedError
            rows, started = meter.next_rows(len(points) - done), time.perf_counter()
            meter.count += rows  # a call that fails counts too
            parts.append(function(points[done : done + rows]))
            meter.count -= rows - len(parts[-1])
            meter.time(len(parts[-1]), time.perf_counter() - started)
            done += len(parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _by_autograd(self, function: Callable[[Floats], Floats], points: Floats) -> Floats | None:
        if self.has_autograd is not False:
            with suppress(RuntimeError, TypeError):  # a real fault will show in the plain call too
                found = self._in_parts(function, points)
                self.has_autograd = True
                return found
            self.has_autograd = False
            if not self.affords_gradients:
                raise ExhaustedError
        return None

    def _differences(
        self,
        function: Callable[[Floats], Floats],
        points: Floats,
        axes: np.ndarray,
        central: bool,
        way: float = 1.0,
    ) -> tuple[Floats, Floats]:
        """Return `function` at `points`, and its slopes `[rows, d, columns]` along `axes`."""
        slopes, sides = None, 1 + central
        group = max(self.meter.most_rows // (sides * len(points)), 1)
        for first in range(0, len(axes), group):
            some = axes[first : first + group]
            probes, spans = stencils(points, some, self.low, self.high, self.precision, sides, way)
            values = function(probes.reshape(-1, self.size)).reshape(*probes.shape[:2], -1)
            behind = values[:, 1 + len(some) :] if central else values[:, :1]
            slopes = np.zeros((*points.shape, values.shape[2])) if slopes is None else slopes
            slopes[:, some] = (values[:, 1 : 1 + len(some)] - behind) / spans[..., None]
        assert slopes is not None
        return values[:, 0].copy(), slopes

    def _values(self, points: Floats) -> Floats:
        return self._noted(points, _finite(self.calls.energies(points, self.meter.is_late)))

    def _values_and_gradients(self, points: Floats) -> Floats:
        found = self.calls.energies_and_gradients(points)
        found[:, 0] = self._noted(points, _finite(found[:, 0]))
        return found

    def _table(self, points: Floats) -> Floats:
        table = self.calls.table(points, self.meter.is_late)
        self._noted(points, values_of(table))
        return table

    def _noted(self, points: Floats, values: Floats) -> Floats:
        self.invalid += int(np.count_nonzero(values == np.inf))
        row = values.argmin()
        self.offer(points[row], float(values[row]))
        return values


def values_of(table: Floats) -> Floats:
    """Rank the rows of an `Objective.table`: by energy if feasible, or else by violation."""
    excess = np.maximum(table[:, 1:], 0).sum(1)
    violations = np.fmin(INFEASIBLE * (1 + 1e30 * excess), 1e308)
    return np.where(excess == 0, _finite(table[:, 0]), violations)


def _finite(energies: Floats) -> Floats:
    return np.where(np.isfinite(energies), energies, np.inf)
