"""L-BFGS within a box (Nocedal and Wright, 2006), for many points at once.

An iteration is one evaluation in each row, so no row waits for another's line search: a failed
step only shortens the next. Steps and gradients are in units of the box's widths.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchopt.annealing.schedules import Floats
from torchopt.kernels.jit import kernel, routine
from torchopt.problems.continuous.objective import Objective
from torchopt.problems.continuous.vectors import add, dot, longest, scale


class Descents(NamedTuple):
    """The state of several independent descents, one in each row."""

    points: Floats  # [rows, d]
    gradients: Floats
    values: Floats  # [rows]; infinite until the start is evaluated
    radii: Floats  # of the next step, at most, on any axis
    scales: Floats  # the inverse Hessian, where the pairs say nothing
    gains: Floats  # a fading mean of the fall in value at each iteration
    pulls: Floats  # this times the squared distance from the centre is added to the value
    stuck: NDArray[np.bool_]  # whether the precision lets it go no further
    ages: NDArray[np.int64]  # iterations
    counts: NDArray[np.int64]  # of the pairs ever kept; the oldest is overwritten
    steps: Floats  # [rows, pairs, d]
    changes: Floats  # of the gradient
    curvatures: Floats  # [rows, pairs], the product of the two

    @classmethod
    def empty(cls, rows: int, pairs: int, d: int) -> "Descents":
        shapes = [(rows, d)] * 2 + [(rows,)] * 8 + [(rows, pairs, d)] * 2 + [(rows, pairs)]
        dtypes = [float] * 7 + [bool, np.int64, np.int64] + [float] * 3
        return cls(*map(np.zeros, shapes, dtypes))

    def restart(self, row: int, point: Floats, radius: float) -> None:
        self.points[row], self.counts[row], self.ages[row] = point, 0, 0
        self.refresh(row, radius)

    def refresh(self, row: int, radius: float) -> None:
        """Evaluate the point again, but keep what is known of the curvature."""
        self.values[row], self.gains[row], self.radii[row] = math.inf, math.inf, radius

    def inverse_hessian(self, row: int) -> Floats:
        """Return the inverse Hessian that L-BFGS has built for one descent, as a dense matrix."""
        count, (pairs, d) = self.counts[row], self.steps.shape[1:]
        matrix = self.scales[row] * np.eye(d)
        for k in np.arange(max(count - pairs, 0), count) % pairs:
            step, change = self.steps[row, k] / self.curvatures[row, k], self.changes[row, k]
            matrix -= np.outer(step, change @ matrix)
            matrix -= np.outer(matrix @ change - self.steps[row, k], step)
        return matrix

    def iterate(self, objective: Objective, central: bool = False) -> None:
        """Try one step in every row."""
        box = objective.low, objective.high, objective.units
        trials = _propose(self, *box)
        values, slopes = objective.with_gradients(trials, central)
        _judge(self, *box, trials, values, slopes, objective.precision)


@routine
def _is_held(point: float, gradient: float, low: float, high: float) -> bool:
    return point <= low if gradient > 0 else point >= high


@kernel
def _propose(state: Descents, low: Floats, high: Floats, units: Floats) -> Floats:
    trials, pairs = state.points.copy(), state.steps.shape[1]
    step, alphas = np.empty(len(low)), np.empty(pairs)
    for row in range(len(trials)):
        if state.values[row] == math.inf:
            continue
        point, gradient, count = trials[row], state.gradients[row], state.counts[row]
        steps, changes, curvatures = state.steps[row], state.changes[row], state.curvatures[row]
        for i in range(len(step)):
            step[i] = 0.0 if _is_held(point[i], gradient[i], low[i], high[i]) else gradient[i]
        oldest = max(count - pairs, 0)
        for number in range(count - 1, oldest - 1, -1):
            k = number % pairs
            alphas[k] = dot(steps[k], step) / curvatures[k]
            add(step, -alphas[k], changes[k])
        scale(step, state.scales[row])
        for number in range(oldest, count):
            k = number % pairs
            add(step, alphas[k] - dot(changes[k], step) / curvatures[k], steps[k])
        share = min(state.radii[row] / longest(step), 1.0)
        for i in range(len(step)):
            if math.isfinite(step[i]) and not _is_held(point[i], gradient[i], low[i], high[i]):
                point[i] = min(max(point[i] - share * step[i] * units[i], low[i]), high[i])
    return trials


@kernel
def _judge(
    state: Descents,
    low: Floats,
    high: Floats,
    units: Floats,
    trials: Floats,
    values: Floats,
    slopes: Floats,
    precision: float,
) -> None:
    step, change = np.empty(len(low)), np.empty(len(low))
    for row in range(len(trials)):
        point, gradient, slope = state.points[row], state.gradients[row], slopes[row]
        value, pull = values[row], state.pulls[row]
        for i in range(len(step)):
            slope[i] = slope[i] * units[i] if math.isfinite(slope[i]) else 0.0
            if pull and units[i]:
                offset = (trials[row, i] - low[i]) / units[i] - 0.5
                value, slope[i] = value + pull * offset**2, slope[i] + 2 * pull * offset
            step[i] = (trials[row, i] - point[i]) / units[i] if units[i] else 0.0
            is_held = _is_held(point[i], gradient[i], low[i], high[i])
            change[i] = 0.0 if is_held else slope[i] - gradient[i]
        fall, has_begun = state.values[row] - value, state.values[row] < math.inf
        if has_begun:
            _learn(state, row, step, change, fall)
        elif not state.counts[row]:
            state.scales[row] = state.radii[row] / longest(slope)
        if fall > 0:
            state.values[row] = value
            for i in range(len(step)):
                point[i], gradient[i] = trials[row, i], slope[i]
        state.ages[row] += 1
        has_no_step = has_begun and longest(step) < 1e-3 * precision
        state.stuck[row] = has_no_step or state.gains[row] <= precision * abs(state.values[row])


@routine
def _learn(state: Descents, row: int, step: Floats, change: Floats, fall: float) -> None:
    if not fall > 0:
        # Go next to the minimum of the parabola along this step.
        descent = dot(state.gradients[row], step)
        share = 0.5 * descent / (descent + fall)
        state.radii[row] = (min(share, 0.5) if share > 0.1 else 0.1) * longest(step)
        state.gains[row] *= 0.85
        return
    state.radii[row] = max(state.radii[row], 3 * longest(step))
    earlier = state.gains[row]
    state.gains[row] = fall if earlier == math.inf else 0.7 * earlier + 0.3 * fall
    curvature, square = dot(step, change), dot(change, change)
    if curvature > 1e-10 * math.sqrt(square * dot(step, step)):
        k = state.counts[row] % state.steps.shape[1]
        for i in range(len(step)):
            state.steps[row, k, i], state.changes[row, k, i] = step[i], change[i]
        state.curvatures[row, k], state.scales[row] = curvature, curvature / square
        state.counts[row] += 1
    else:  # the function is not convex here, so there is no reason to hold back
        state.scales[row] *= 4
