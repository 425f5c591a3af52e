"""The fused engine: it turns a plan into one launch of the Metropolis task."""

import torch
from torch import Tensor

from torchopt.annealing.budget import Budget
from torchopt.annealing.engines.base import Engine, Plan
from torchopt.annealing.engines.fused.metropolis import (
    Rounds,
    RoundsInOrder,
    RoundsInRuns,
    metropolis,
)
from torchopt.annealing.engines.fused.model import MOST_CHOICES, FusedModel
from torchopt.annealing.population import Population
from torchopt.kernels.launch import launch, worker_count
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import derive_seed

WARP_STEPS_A_SECOND = 6e6  # one chain on an H100: an eighth of a CPU core's pace
COLDEST = 1e300  # stands for 1 / 0, and keeps a move that changes nothing from giving NaN


class FusedEngine(Engine):
    name = "fused"
    model: FusedModel

    def __init__(self, model: FusedModel, device: torch.device) -> None:
        if max(model.sites, model.variants) > MOST_CHOICES:
            raise InputError(f"the fused engine takes at most {MOST_CHOICES:,} sites for moves")
        self.model, self.device = model, device
        self.longest_round = max(model.sweep, 256)

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        model = self.model
        accepted = torch.empty_like(population.best_steps)
        coldness = plan.temperatures.reciprocal().clamp_(max=COLDEST)
        kind = RoundsInRuns if model.in_runs else RoundsInOrder if model.in_order else Rounds
        job = kind(
            moves=model.moves,
            sites=model.sites,
            variants=model.variants,
            seed=derive_seed(seed),
            first_chain=population.first,
            first_step=step,
            last_step=step + plan.steps,
            round_steps=plan.round_steps,
            coldness=coldness.to(self.device).contiguous(),
            target=target,
            energies=population.energies,
            accepted=accepted,
            best_states=population.best_states,
            best_energies=population.best_energies,
            best_steps=population.best_steps,
        )
        launch(metropolis, job, population.states, hot_rows=True)
        return accepted

    def temperatures(self, population: Population, seed: int) -> tuple[float, float]:
        return self.model.hot, self.model.cold

    def default_chains(self, budget: Budget) -> int:
        workers, model = worker_count(self.device), self.model
        if self.device.type == "cuda" or budget.steps is not None or budget.open_ended:
            return workers
        sweeps = (budget.seconds or 0.0) / model.proposal_seconds / model.sweep
        return workers * min(max(int(sweeps / model.ample_sweeps), 1), 512)

    def cautious_steps(self, chains: int) -> int:
        turns = -(-chains // worker_count(self.device))
        return max(1, int(1e-4 / self.model.proposal_seconds / turns))


def gpu_is_faster(sweep: int, budget: Budget, chains: int | None) -> bool:
    """A GPU runs thousands of chains, each more slowly, and takes about a second to start."""
    threads = torch.get_num_threads()
    if chains is not None and chains < 16 * threads:
        return False
    if budget.steps is not None:
        return budget.steps * (chains or threads) / threads > 5e7
    if budget.open_ended and sweep < 500:
        return False
    seconds = budget.seconds or 0.0
    return seconds >= 1 and (chains is not None or seconds * WARP_STEPS_A_SECOND > 1000 * sweep)
