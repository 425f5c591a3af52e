"""The fused engine for packed chains."""

import torch
from torch import Tensor

from torchopt.annealing.budget import Budget
from torchopt.annealing.engines.base import Plan
from torchopt.annealing.engines.fused.engine import FusedEngine
from torchopt.annealing.population import Population
from torchopt.kernels.launch import worker_count
from torchopt.problems.binary.packed.model import PackedModel
from torchopt.problems.binary.packed.sweeps import GROUP

GROUPS_A_MULTIPROCESSOR = 4  # of its 32 warps: more would leave no room for their solutions
FEWEST_SWEEPS = 64  # between counts of the energies, which take about ten


class PackedEngine(FusedEngine):
    """All chains share a temperature. Their best states are kept less often than once a round."""

    model: PackedModel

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
        workers = worker_count(self.device)
        return workers * GROUPS_A_MULTIPROCESSOR // 32 if self.device.type == "cuda" else workers

    def default_chains(self, budget: Budget) -> int:
        return GROUP * self.workers

    def bytes_per_chain(self, state: Tensor) -> int:
        """Nearly all of it is the decoded solution."""
        return super().bytes_per_chain(state) + 24 * self.model.sweep

    def cautious_steps(self, chains: int) -> int:
        return super().cautious_steps(-(-chains // GROUP))
