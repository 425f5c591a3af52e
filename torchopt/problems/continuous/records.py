"""How the components' finds reach the chains' records, from which the result is made."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from torchopt.annealing.population import Population
from torchopt.annealing.problem import Model
from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.objective import (
    INFEASIBLE,
    SAME,
    ExhaustedError,
    Objective,
    as_energy,
    on_host,
)


def lowest(states: Tensor, energies: Tensor) -> tuple[Floats, float]:
    energy, row = energies.min(0)
    return on_host(states[row]), float(energy)


def take_best(objective: Objective, population: Population) -> None:
    """The chains' best may be a start, their own find, or from another rank."""
    objective.offer(*lowest(population.best_states, population.best_energies))
    if objective.violations is not None and objective.best_value == math.inf:
        with suppress(ExhaustedError):  # the chains do not know which start breaks the least
            objective(on_host(population.best_states[:16]))


def leave_best(objective: Objective, population: Population, step: int) -> None:
    """The first row holds the best point of all."""
    point, value = objective.best
    if value < math.inf and as_energy(value) <= population.best_energies[0]:
        population.best_states[0].copy_(torch.from_numpy(point))
        population.best_energies[0], population.best_steps[0] = as_energy(value), step


def leave_minima(objective: Objective, population: Population, step: int) -> None:
    """Each takes the row of the same minimum, or else the worst, if it is lower."""
    while objective.minima:
        point, value = objective.minima.pop()
        states, energies = population.best_states[1:], population.best_energies[1:]
        if len(states) and as_energy(value) < energies.max():
            state = torch.from_numpy(point).to(states)
            same = ((states - state).abs() <= SAME * objective.box.width).all(1)
            row = energies.where(same, math.inf).argmin() if same.any() else energies.argmax()
            if value < energies[row]:
                states[row], energies[row], population.best_steps[1 + row] = state, value, step


def refresh_if_stale(objective: Objective, population: Population, model: Model, step: int) -> bool:
    """Evaluate all again if the function is noisy, or a callback has changed it. Say if so."""
    (point, value), meter = objective.best, objective.meter
    if value >= INFEASIBLE or meter.limit - meter.count <= 2 * len(population):
        return False
    usual = float(population.energies.abs().nan_to_num(posinf=0).median())
    rounding = objective.precision**0.4 * abs(value) + objective.precision**0.8 * usual
    with suppress(ExhaustedError):
        if abs(objective(point[None])[0] - value) > rounding:
            leave_best(objective, population, step)
            population.energies.copy_(model.energies(population.states))
            population.best_energies.copy_(model.energies(population.best_states))
            population.keep_best(step)
            objective.best_value = math.inf
            take_best(objective, population)
            return True
    return False
