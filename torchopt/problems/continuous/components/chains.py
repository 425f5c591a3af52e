"""The engine's own Metropolis chains, as one component among the others."""

import math
from collections.abc import Callable

import torch

from torchopt.annealing.population import Population
from torchopt.problems.continuous.components.base import Component
from torchopt.problems.continuous.objective import INFEASIBLE, Objective
from torchopt.problems.continuous.records import take_best

Stepper = Callable[[int, int], None]  # from the number of the first step, and how many to make


class AnnealedChains(Component):
    name = "annealed chains"

    def __init__(self, objective: Objective, step: Stepper) -> None:
        super().__init__(objective)
        self._step, self.steps = step, 0
        self.due = 100.0 * objective.size  # a step is dear, and an easy problem needs none

    def join(self, population: Population) -> None:
        self._population = population

    def advance(self) -> None:
        objective, population, meter = self._objective, self._population, self._objective.meter
        chains = len(population)
        room = max(meter.next_rows(), chains) if meter.is_timed else meter.limit - meter.count
        # Turns lengthen, to spread their fixed cost.
        if (steps := int(min(1 + self.steps // 4, 16, room / chains))) < 1:
            return
        if objective.best_value < INFEASIBLE:  # a chain might never wander out of a forbidden point
            point = torch.from_numpy(objective.best_point).to(population.states)
            energies = torch.full_like(population.energies, objective.best_value)
            population.assign(point, energies, where=population.energies == math.inf)
        self._step(self.steps, steps)
        self.steps += steps
        meter.count += steps * chains
        take_best(objective, population)
        objective.lowest = float(population.energies.min())  # the records hold others' finds too
