"""Single flips on a GPU with several warps to a chain, for large sparse problems.

One warp sweeps a large chain many times more slowly than a CPU core does, and more chains do not
make up for shorter ones. Here every lane of a block decides a site of an uncoupled run, and all
apply their flips at once. Fields are integers, so the order in which they are added to is free.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchopt.annealing.population import Population
from torchopt.annealing.steppers.base import Plan
from torchopt.annealing.steppers.fused.model import propose
from torchopt.annealing.steppers.fused.stepper import FusedStepper
from torchopt.kernels.draws import accepts_without_branches, draw
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, add_at, f32, i64, lane, lanes, sync, u32, u64
from torchopt.kernels.launch import launch
from torchopt.problems.binary.model import FlipModel
from torchopt.problems.binary.prepared import PreparedForm
from torchopt.runtime.seeds import derive_seed

CHAIN_WARPS = 8
SHORTEST_RUNS = 64  # on average. Shorter ones would leave most of a block's warps with no site


class WideModel(FlipModel):
    """Keeps its fields in 32 bits or more, since a GPU has no atomic addition for fewer."""

    def __init__(self, prepared: PreparedForm, device: torch.device) -> None:
        super().__init__(prepared, device, exact=False)
        self.all_clear = self.all_clear.to(torch.promote_types(self.all_clear.dtype, torch.int32))
        self.workers = max(self.workers // CHAIN_WARPS, 1)


class WideStepper(FusedStepper):
    """Advances wide chains, all at one temperature, and updates their bests once a launch."""

    model: WideModel
    counts_uphill = False

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        job = WideSweeps(  # type: ignore[call-arg]
            moves=self.model.moves,
            seed=derive_seed(seed),
            first_chain=population.first,
            first_step=step,
            last_step=step + plan.steps,
            round_steps=plan.round_steps,
            betas=plan.betas(self.device).flatten(),
            accepted=torch.zeros_like(population.best_steps),
        )
        launch(sweep_widely, job, population.states)
        population.energies.copy_(self.model.energies(population.states))
        population.keep_best(job.last_step, target)
        return job.accepted

    @property
    def workers(self) -> int:
        return self.model.workers


class WideSweeps(NamedTuple):
    moves: Any
    seed: int
    first_chain: int
    first_step: int
    last_step: int
    round_steps: int
    betas: Array  # of each round
    accepted: Array

    WARPS = CHAIN_WARPS  # type: ignore[misc]


@device_function
def sweep_widely(job: WideSweeps, state: Array, chain: int, worker: int) -> None:
    """Make the steps of one chain, a run of uncoupled sites at a time."""
    run_ends, key = job.moves.run_ends, draw(job.seed, job.first_chain + chain)
    step, site, level, accepted = job.first_step, job.first_step % len(run_ends), 0, i64(0)
    while step < job.last_step:
        round_end = min(job.first_step + (level + 1) * job.round_steps, job.last_step)
        count, beta = min(run_ends[site] - site, round_end - step), job.betas[level]
        for k in range(lane(), count, lanes()):
            bits = draw(key, step + k)
            delta, (_, sign) = propose(job.moves, state, site + k, i64(bits & u64(31)))
            if accepts_without_branches(f32(delta * beta), bits):
                _flip_alone(job.moves, state, site + k, sign)
                accepted += 1
        sync()
        step, site = step + count, site + count if site + count < len(run_ends) else 0
        level += step == round_end
    add_at(job.accepted, chain, accepted)


@device_function
def _flip_alone(moves: Any, state: Array, site: int, sign: int) -> None:
    for k in range(moves.starts[u32(site)], moves.starts[u32(site + 1)]):
        if moves.weights[u64(k)] != 0:  # or it pads the row
            add_at(state, u32(moves.columns[u64(k)]), sign * moves.weights[u64(k)])
    state[u32(site)] += sign
