"""Searches for the next best solutions of a discrete problem, once the best is known."""

import math

import torch
from torch import Tensor

from torchopt.annealing.budget import Budget
from torchopt.annealing.model import Model
from torchopt.annealing.problem import Problem
from torchopt.annealing.run import Run
from torchopt.annealing.schedules import Geometric, spaced_temperatures
from torchopt.annealing.search import Request
from torchopt.annealing.selection import open_search
from torchopt.annealing.steppers.base import Plan
from torchopt.runtime.devices import CPU

MOST_CHAINS = 512
MOST_ENTRIES = 2**21  # of all the chains' solutions together
MOST_ROUNDS = 400
PATIENCE = 40  # rounds that find nothing new, after which the search ends


def solution_key(problem: Problem, solution: Tensor) -> bytes:
    """Return a dictionary key that is equal for equivalent solutions."""
    return (problem.canonical(solution).double() + 0.0).numpy().tobytes()


def runners_up(problem: Problem, known: Tensor, count: int, seed: int, engine: str) -> list[Tensor]:
    """Return up to `count` different solutions, the best first, starting from those `known`.

    Half of the chains keep trying single moves from the list so far. The others wander at a range
    of temperatures, and cool now and then, to find low solutions beyond barriers.
    """
    chains = max(min(MOST_CHAINS, MOST_ENTRIES // known[0].numel()), 4)
    budget = Budget(steps=16 * MOST_ROUNDS)  # it only sizes the pilot that finds temperatures
    search = open_search(problem, Request(CPU, budget, chains, engine, exact=True))
    run = Run(problem, search, budget, Geometric(), seed, initial=known[:chains])
    run.populate(chains)
    model, population, steps = run.model, run.population, min(run.model.sweep, 256)
    warm = torch.from_numpy(spaced_temperatures(run.schedule, chains, None))
    rows = torch.arange(chains, device=CPU)
    lowest = _Lowest(problem, model, count)
    lowest.add(model.encode(known))
    quiet = 0
    for number in range(MOST_ROUNDS):
        if quiet == PATIENCE or not lowest.entries:
            break
        listed = model.encode(torch.stack(lowest.solutions()))
        starts = listed[(rows // 2 + number * chains // 2) % len(listed)]
        population.assign(starts, model.energies(starts), where=rows % 2 == 0)
        run.sweep(Plan(1, 1, warm.where(rows % 2 == 1, math.inf)[None]))
        changed = lowest.add(population.states)
        run.sweep(Plan(steps, steps, warm[None] / 2 ** (number % 4)))
        quiet = 0 if lowest.add(population.states) | changed else quiet + 1
    return lowest.solutions()


class _Lowest:
    """Keeps the `count` different solutions of lowest energy that it has been offered."""

    def __init__(self, problem: Problem, model: Model, count: int) -> None:
        self.problem, self.model, self.count = problem, model, count
        self.entries: dict[bytes, tuple[float, Tensor]] = {}  # from the lowest
        self._bar = math.inf  # what a newcomer must beat
        self._seen: set[int] = set()

    def solutions(self) -> list[Tensor]:
        return [solution for _, solution in self.entries.values()]

    def add(self, states: Tensor) -> bool:
        """Offer `states` to the list, and return whether any joined it."""
        energies, entries = self.model.energies(states), dict(self.entries)
        low = energies < self._bar
        if not low.any():
            return False
        for energy, solution in zip(energies[low], self.model.decode(states[low]), strict=True):
            if (raw := hash(solution.numpy().tobytes())) not in self._seen:
                self._seen.add(raw)
                key = solution_key(self.problem, solution)
                entries.setdefault(key, (float(energy), solution.clone()))
        kept = sorted(entries.items(), key=lambda item: item[1][0])[: self.count]
        before, self.entries = self.entries.keys(), dict(kept)
        self._bar = kept[-1][1][0] if len(kept) == self.count else math.inf
        return self.entries.keys() != before
