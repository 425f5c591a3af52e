"""One pass of a local search over the chains, or over one of them, fitted to the clock."""

import math
from dataclasses import dataclass

import torch

from torchopt.annealing import pacing
from torchopt.annealing.crossover import LocalSearch
from torchopt.annealing.run import Run

POLISH_COST = 0.35  # of a descent, when it starts from a good state


@dataclass
class DescentPass:
    """Runs a local search over groups of chains, a few parts of their states in each launch.

    Chain c is in group `c % groups`. The effort is lowered as far as needed to finish by `end`.
    """

    most_effort: float
    end: float
    group: int
    groups: int
    parts_left: int  # over all groups
    part_seconds: float
    effort: float = 1.0  # that `part_seconds` is for

    @classmethod
    def of_all(cls, run: Run, search: LocalSearch, effort: float, end: float) -> "DescentPass":
        """Plan a local search of every chain, to finish by the time `end`."""
        seconds = search.seconds_per_chain / search.parts * math.sqrt(effort)
        workers = search.workers(run.chains // run.ranks.size) * run.ranks.size
        workers = run.ranks.broadcast(workers)
        groups = -(-run.chains // (workers * max(int(pacing.LAUNCH_SECONDS / seconds), 1)))
        seconds *= math.ceil(run.chains / groups / workers)
        return cls(effort, end, 0, groups, groups * search.parts, seconds, effort)

    @classmethod
    def of_the_best(cls, run: Run, search: LocalSearch, effort: float, end: float) -> "DescentPass":
        """Plan a local search of the chain with the lowest energy, to finish by the time `end`."""
        seconds = POLISH_COST * search.seconds_per_chain / search.parts
        return cls(effort, end, int(run.all_energies().argmin()), run.chains, search.parts, seconds)

    def advance(self, run: Run, search: LocalSearch) -> None:
        """Improve the next parts of the current group, and correct the estimate of their time."""
        # Time grows roughly as the square root of the effort.
        spare = max(self.end - run.elapsed, 0.0) / self.parts_left / self.part_seconds
        effort = min(max(self.effort * spare**2, 0.01), self.most_effort)
        expected = self.part_seconds * math.sqrt(effort / self.effort)
        parts = range(-self.parts_left % search.parts, search.parts)
        parts = parts[: max(int(2 * pacing.LAUNCH_SECONDS / expected), 1)]

        population, began = run.population, run.elapsed
        rows = torch.arange(len(population), device=population.states.device)
        rows = rows[(rows + population.first) % self.groups == self.group]
        states, energies = population.states[rows], population.energies[rows]
        search.descend(states, energies, parts, effort)
        population.states[rows], population.energies[rows] = states, energies
        population.keep_best(run.step, run.budget.target)
        run.record()

        self.parts_left -= len(parts)
        self.group += parts.stop == search.parts
        # Parts differ, so the latest only corrects the estimate.
        self.part_seconds = 0.5 * (expected + (run.elapsed - began) / len(parts))
        self.effort = effort
