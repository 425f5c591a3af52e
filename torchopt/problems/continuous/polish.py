"""The last digits: L-BFGS-B from the best points, with gradients from autograd."""

import math
import time
from contextlib import suppress

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from torch import Tensor

from torchopt.annealing.engines.tensor.model import working_on
from torchopt.annealing.population import Population
from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.box import Box
from torchopt.problems.functions import Batched

STARTS = 4
MOST_EVALUATIONS = 500  # from each start, when there is no clock to stop them
SETUP_SECONDS = 3e-6  # a variable: SciPy loops over the bounds, and cannot be stopped meanwhile


class _StopError(Exception):
    """The time is up, or there is no gradient to follow."""


def seconds_wanted(energy: Batched, points: Tensor) -> float:
    """For 400 steps on a cheap function. It is not timed, because all ranks must agree on it."""
    with suppress(_StopError):
        if _differentiate(energy, points)[1].nan_to_num().any():
            return 400 * (2e-4 + 1e-7 * points.shape[1])
    return 1e-3


def polish(energy: Batched, box: Box, population: Population, seconds: float | None) -> bool:
    """Replace best states with better ones nearby. Return whether any improved."""
    deadline = math.inf if seconds is None else time.perf_counter() + seconds
    limit = MOST_EVALUATIONS * (1 if seconds is None else 100)
    improved = False
    for row in _distinct_best(population, box):
        if time.perf_counter() + SETUP_SECONDS * len(box.low) > deadline:
            break
        descent = _Descent(energy, box, population, row, deadline)
        with suppress(_StopError):
            descent.run(limit)
        improved |= descent.improved
    return improved


def _distinct_best(population: Population, box: Box) -> list[int]:
    energies, states = population.best_energies.clone(), population.best_states
    rows: list[int] = []
    while len(rows) < STARTS and energies[row := int(energies.argmin())].isfinite():
        rows.append(row)
        energies.masked_fill_(((states - states[row]).abs() <= 0.01 * box.width).all(1), math.inf)
    return rows


class _Descent:
    """It works in units of the box's width, and keeps the best point that it evaluates."""

    def __init__(
        self,
        energy: Batched,
        box: Box,
        population: Population,
        row: int,
        deadline: float,
    ) -> None:
        self.energy, self.box, self.deadline = energy, box, deadline
        self.best_state, self.best_energy = (
            population.best_states[row],
            population.best_energies[row],
        )
        self.start, self.low, self.high, width = (
            part.double().cpu().numpy().copy() for part in (self.best_state, *box)
        )
        self.width = np.where(width > 0, width, 1.0)
        self.improved, self.unit, self.call_seconds = False, 0.0, 0.0

    def run(self, limit: int) -> None:
        bounds = Bounds((self.low - self.start) / self.width, (self.high - self.start) / self.width)
        options = {"maxfun": limit, "maxiter": limit, "ftol": 0.0, "gtol": 0.0, "maxcor": 20}
        offset = np.zeros_like(self.start)
        minimize(
            self._objective, offset, method="L-BFGS-B", jac=True, bounds=bounds, options=options
        )

    def _objective(self, offset: Floats) -> tuple[float, Floats]:
        started = time.perf_counter()
        if started + self.call_seconds > self.deadline or not np.isfinite(offset).all():
            raise _StopError
        point = self.box.holding(torch.from_numpy(self.start + offset * self.width))
        energy, gradient = _differentiate(self.energy, point[None])
        value, slope = float(energy), gradient[0].double().cpu().numpy() * self.width
        self.call_seconds = time.perf_counter() - started
        if value < self.best_energy:
            self.best_state.copy_(point)
            self.best_energy.fill_(value)
            self.improved = True
        # The first step is as long as the gradient. Keep it short, and so within the basin.
        self.unit = self.unit or 1e4 * float(np.abs(slope).max())
        if not (math.isfinite(value) and np.isfinite(slope).all() and self.unit):
            raise _StopError
        return value / self.unit, slope / self.unit


def _differentiate(energy: Batched, points: Tensor) -> tuple[Tensor, Tensor]:
    with working_on(points.device), torch.inference_mode(False), torch.enable_grad():
        points = points.clone().requires_grad_()
        try:
            total = energy(points).sum()
            return total.detach(), torch.autograd.grad(total, points)[0]
        except RuntimeError as error:  # it ran without gradients, so it has none
            raise _StopError from error
