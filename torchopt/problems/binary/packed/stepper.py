"""Advance packed chains, and describe their search."""

import torch
from torch import Tensor

from torchopt.annealing.budget import Budget
from torchopt.annealing.population import Population
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.base import Plan
from torchopt.annealing.steppers.fused.stepper import FusedStepper, fused_search
from torchopt.problems.binary.packed.model import PackedModel
from torchopt.problems.binary.packed.sweeps import GROUP

FEWEST_SWEEPS = 64  # between counts of the energies, which take about ten


class PackedStepper(FusedStepper):
    """Advances packed chains, all at one temperature. It updates their bests only now and then."""

    model: PackedModel
    counts_uphill = False

    def __init__(self, model: PackedModel, budget: Budget) -> None:
        super().__init__(model, model.device)
        # With a budget in steps, the clock must not decide when the best are kept.
        self.interval = budget.steps and max(budget.steps // 64, FEWEST_SWEEPS * model.sweep)

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        job = self.model.job_for(plan, seed, step)
        accepted = torch.zeros_like(population.best_steps)
        while step < job.last_step:
            due = step - step % self.interval + self.interval if self.interval else job.last_step
            part = job._replace(first_step=step, last_step=min(due, job.last_step))
            states, energies, flips = self.model.swept(population.states, population.first, part)
            step = part.last_step
            population.assign(states, energies)
            accepted += flips
            if step == due:
                population.keep_best(step, target)
        return accepted

    @property
    def workers(self) -> int:
        return GROUP * self.model.workers

    def bytes_per_chain(self, state: Tensor) -> int:
        """Return the bytes that one chain needs, most of which are for its decoded solution."""
        return super().bytes_per_chain(state) + 24 * self.model.sweep


def packed_search(model: PackedModel, request: Request) -> Search:
    """Describe a search with one group of packed chains for each worker."""
    stepper = PackedStepper(model, request.budget)
    return fused_search(model, request, stepper=stepper, chains=stepper.workers)
