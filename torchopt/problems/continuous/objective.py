"""The user's function as the components see it: on NumPy points, counted, and within the budget."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.engines.tensor.model import working_on
from torchopt.annealing.resumable import State
from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.box import Box
from torchopt.problems.continuous.differences import stencils
from torchopt.problems.continuous.meter import Meter
from torchopt.problems.functions import CheckedEnergy, Violations, one_each
from torchopt.runtime.devices import CPU

INFEASIBLE = 1e200  # values above this stand for violations, so that any feasible point is better
SAME = 0.01  # of the box's width: minima this close on every axis are one
MOST_ENTRIES = 2**22  # in one batch of points


class ExhaustedError(Exception):
    """The target is reached, or the time or the evaluations are spent."""


def as_energy(value: float) -> float:
    return value if value < INFEASIBLE else math.inf


def on_host(tensor: Tensor) -> Floats:
    return tensor.detach().to(CPU, torch.float64).numpy()


class Objective:
    """Points are `[rows, d]` in float64. Callers keep them in the box, as `snapped` does.

    NaN counts as infinity. The lowest value ever met is kept, with its point.
    """

    def __init__(self, energy: CheckedEnergy, violations: Violations | None, box: Box) -> None:
        self.energy, self.violations, self.box = energy, violations, box
        self.low, self.high, self.width = map(on_host, box[:3])
        self.size = len(self.low)
        whole = self.width < 0 if box.integers is None else box.integers.cpu().numpy()
        self.integers = np.flatnonzero(whole & (self.width > 0))
        self.units = np.where(whole, 0.0, self.width)  # 0 where there is no gradient to follow
        self.smooth = np.flatnonzero(self.units)
        self.precision = torch.finfo(box.low.dtype).eps
        self._dtype = np.float64 if box.low.dtype == torch.float64 else np.float32
        self.random = np.random.default_rng(0)
        self.has_autograd: bool | None = None if energy.batched else False  # None until tried
        self.best_point, self.best_value = self.low, math.inf
        self.lowest = math.inf  # since the portfolio last reset it
        self.minima: list[tuple[Floats, float]] = []  # local ones, until the engine takes them
        self.meter = Meter(max(MOST_ENTRIES // self.size, 2))
        self.target, self.invalid = -math.inf, 0

    def __call__(self, points: Floats) -> Floats:
        return self._in_parts(self._values, points)

    @property
    def best(self) -> tuple[Floats, float]:
        return self.best_point, self.best_value

    @property
    def is_exhausted(self) -> bool:
        return self.best_value <= self.target > -math.inf or self.meter.is_spent

    @property
    def affords_gradients(self) -> bool:
        """Differences are of no use if the budget holds only a few."""
        by_autograd = self.has_autograd is not False and self.violations is None
        return by_autograd or 8 * len(self.smooth) < self.meter.expected

    def offer(self, point: Floats, value: float) -> None:
        self.lowest = min(self.lowest, value)
        if value < self.best_value:
            self.best_point, self.best_value = point.copy(), value

    def snapped(self, points: Floats) -> Floats:
        points = np.minimum(np.maximum(points, self.low), self.high)
        if len(self.integers):
            points[..., self.integers] = points[..., self.integers].round()
        return points

    def random_point(self) -> Floats:
        return self.low + self.random.random(self.size) * self.width

    def try_on(self, states: Tensor) -> None:
        """Check and time the functions."""
        started = time.perf_counter()
        with working_on(states.device):
            self.energy(states)
            if self.violations is not None:
                self.violations(states)
        self.meter.count += len(states)
        self.meter.time(len(states), time.perf_counter() - started)

    def with_gradients(self, points: Floats, central: bool) -> tuple[Floats, Floats]:
        """By autograd, or else by differences: forward ones, or `central`."""
        if self.has_autograd is not False:
            try:
                found = self._in_parts(self._differentiated, points)
                self.has_autograd = True
                return found[:, 0].copy(), found[:, 1:].copy()
            except (RuntimeError, TypeError):  # if it is a fault, the plain call will raise it too
                self.has_autograd = False
                if not self.affords_gradients:
                    raise ExhaustedError from None
        values, slopes = self._differences(self._values, points, central)
        return values[:, 0], slopes[..., 0]

    def with_constraints(self, points: Floats) -> Floats:
        """`[rows, 1 + entries]`: the energy, then the signed values of the constraints."""
        return self._in_parts(self._table, points)

    def jacobian(self, point: Floats) -> Floats:
        """`[d, 1 + entries]`, of `with_constraints`: one batch of differences gives all of it."""
        return self._differences(self._table, point, False)[1][0]

    def state(self) -> State:
        return {
            "best_point": torch.from_numpy(self.best_point.copy()),
            "figures": [self.best_value, self.meter.count, self.invalid],
            "function": [self.has_autograd, self.precision],
            "random": self.random.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        self.best_point = state["best_point"].numpy()
        self.best_value, self.meter.count, self.invalid = state["figures"]
        self.has_autograd, self.precision = state["function"]
        self.random.bit_generator.state = state["random"]

    def _in_parts(self, function: Callable[[Floats], Floats], points: Floats) -> Floats:
        parts, done, meter = [], 0, self.meter
        while done < len(points):
            if self.is_exhausted:
                raise ExhaustedError
            rows, started = int(min(len(points) - done, meter.next_rows())), time.perf_counter()
            meter.count += rows
            parts.append(function(points[done : done + rows]))
            meter.time(rows, time.perf_counter() - started)
            done += rows
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _differences(
        self, function: Callable[[Floats], Floats], points: Floats, central: bool
    ) -> tuple[Floats, Floats]:
        """`function` at `points`, and its slopes along the second axis."""
        slopes, sides = None, 1 + central
        group = max(self.meter.most_rows // (sides * len(points)), 1)
        for first in range(0, len(self.smooth), group):
            axes = self.smooth[first : first + group]
            probes, spans = stencils(points, axes, self.low, self.high, self.precision, sides)
            values = self._in_parts(function, probes.reshape(-1, self.size))
            values = values.reshape(*probes.shape[:2], -1)
            behind = values[:, 1 + len(axes) :] if central else values[:, :1]
            slopes = np.zeros((*points.shape, values.shape[2])) if slopes is None else slopes
            slopes[:, axes] = (values[:, 1 : 1 + len(axes)] - behind) / spans[..., None]
        assert slopes is not None
        return values[:, 0].copy(), slopes

    def _values(self, points: Floats) -> Floats:
        # For a small batch, `energy(states)` would cost several times as much as a cheap function.
        energy, excess = self.energy, None
        if energy.batched:
            values = energy.function(self._states(points), *energy.args)
        else:
            values = [energy.function(point, *energy.args) for point in points.astype(self._dtype)]
        if not isinstance(values, Tensor):
            values = np.asarray(values)
        if values.shape != (len(points),) or values.dtype not in (np.float64, torch.float64):
            values = one_each(energy.role, values, self._states(points))
            if values.dtype == torch.float32:
                self.precision = torch.finfo(torch.float32).eps
        values = on_host(values) if isinstance(values, Tensor) else values
        if self.violations is not None:
            excess = on_host(self.violations(self._states(points))).sum(1)
        return self._ranked(points, -values if energy.maximize else values, excess)

    def _differentiated(self, points: Floats) -> Floats:
        with torch.inference_mode(False), torch.enable_grad():
            states = self._states(points).requires_grad_()
            energies = self.energy(states)
            gradients = torch.autograd.grad(energies.sum(), states)[0]
        values = self._ranked(points, on_host(energies), None)
        return np.concatenate([values[:, None], on_host(gradients)], 1)

    def _table(self, points: Floats) -> Floats:
        assert self.violations is not None
        states = self._states(points)
        parts = [self.energy(states)[:, None], *self.violations.values(states)]
        table = on_host(torch.cat([part.double() for part in parts], 1))
        self._ranked(points, table[:, 0], table[:, 1:].clip(min=0).sum(1))
        return table

    def _states(self, points: Floats) -> Tensor:
        states = torch.from_numpy(points.astype(self._dtype))
        return states if self.box.low.is_cpu else states.to(self.box.low.device)

    def _ranked(self, points: Floats, energies: Floats, excess: Floats | None) -> Floats:
        """The values that order the points, of which the lowest is offered as the best."""
        values = np.fmin(energies, np.inf)
        self.invalid += int(np.count_nonzero(values == np.inf))
        if excess is not None:
            violations = np.fmin(INFEASIBLE * (1 + 1e30 * excess), 1e308)
            values = np.where((excess == 0) | (values == np.inf), values, violations)
        row = values.argmin()
        self.offer(points[row], float(values[row]))
        return values
