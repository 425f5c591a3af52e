"""The stepper of the built-in problems, which turns a plan into one launch of a kernel."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchopt.annealing import costs
from torchopt.annealing.population import Population
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.base import Plan, Stepper
from torchopt.annealing.steppers.fused.metropolis import (
    MOST_ROUND_STEPS,
    Rounds,
    RoundsInOrder,
    RoundsInRuns,
    metropolis,
)
from torchopt.annealing.steppers.fused.model import MOST_CHOICES, FusedModel
from torchopt.kernels.launch import capacity, launch
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import derive_seed

MOST_CHAINS_A_THREAD = 512


class FusedStepper(Stepper):
    """Runs a fused model's moves in the Metropolis kernel, a thread or a warp to a chain."""

    name = "fused"
    model: FusedModel
    counts_uphill = True

    def __init__(self, model: FusedModel, device: torch.device) -> None:
        if max(model.sites, model.variants) > MOST_CHOICES:
            raise InputError(f"the fused engine takes at most {MOST_CHOICES:,} sites for moves")
        self.model, self.device = model, device
        self.longest_round = max(model.sweep, 256)

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        accepted = torch.zeros_like(population.best_steps)
        for first, part in _in_short_rounds(plan):
            job = self._job(population, part, seed, step + first, target, accepted)
            launch(metropolis, job, population.states, hot_rows=True)
        return accepted

    @property
    def workers(self) -> int:
        return self._resident_chains if self.device.type == "cuda" else super().workers

    def cautious_steps(self, chains: int) -> int:
        turns = -(-chains // self.workers)
        return max(1, int(costs.FIRST_LAUNCH / self.model.proposal_seconds / turns))

    @cached_property
    def _resident_chains(self) -> int:
        """Count the chains that the GPU runs at once, by a trial launch that also checks it."""
        model = self.model
        states = model.starts(range(2), 0)
        population = Population.of(states, model.energies(states))
        plan = Plan(1000, 500, population.energies.new_tensor([[model.hot], [model.cold]]))
        job = self._job(population, plan, 0, 0, -math.inf, population.best_steps.clone())
        return capacity(metropolis, job, states, hot_rows=True)

    def _job(
        self,
        population: Population,
        plan: Plan,
        seed: int,
        step: int,
        target: float,
        accepted: Tensor,
    ) -> Rounds:
        model = self.model
        kind = RoundsInRuns if model.in_runs else RoundsInOrder if model.in_order else Rounds
        return kind(
            moves=model.moves,
            sites=model.sites,
            variants=model.variants,
            seed=derive_seed(seed),
            first_chain=population.first,
            first_step=step,
            last_step=step + plan.steps,
            round_steps=plan.round_steps,
            betas=plan.betas(self.device),
            target=target,
            energies=population.energies,
            accepted=accepted,
            uphill=population.uphill,
            best_states=population.best_states,
            best_energies=population.best_energies,
            best_steps=population.best_steps,
        )


def fused_search(model: FusedModel, request: Request, **fields: Any) -> Search:
    """Describe the usual search of a fused model. `fields` replace any of those of `Search`."""
    stepper = fields.pop("stepper", None) or FusedStepper(model, request.device)
    budget, ample_steps, turns = request.budget, model.ample_sweeps * model.sweep, 1
    if request.device.type == "cpu" and budget.steps is None and not budget.open_ended:
        steps = (budget.seconds or 0.0) / model.proposal_seconds
        turns = min(max(int(steps / ample_steps), 1), MOST_CHAINS_A_THREAD)
    chains = request.chains or turns * stepper.workers
    moves, temperatures = model.sites * model.variants, (model.hot, model.cold)
    usual = Search(stepper, chains, moves, ample_steps, temperatures, strategy="independent")
    return replace(usual, **fields)


def _in_short_rounds(plan: Plan) -> Iterator[tuple[int, Plan]]:
    """Split a plan into parts with short rounds, and yield each with its first step's index."""
    if plan.round_steps <= MOST_ROUND_STEPS:
        yield 0, plan
        return
    for level, first in enumerate(range(0, plan.steps, plan.round_steps)):
        steps = min(plan.round_steps, plan.steps - first)
        temperatures = plan.temperatures[level].repeat(-(-steps // MOST_ROUND_STEPS), 1)
        yield first, Plan(steps, MOST_ROUND_STEPS, temperatures)
