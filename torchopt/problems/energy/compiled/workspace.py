"""The arrays in which some chains run a program, and one launch of them."""

import math
from typing import Any

import torch
from torch import Tensor

from torchopt.annealing.engines.base import Plan
from torchopt.annealing.population import Population, overwrite_rows
from torchopt.compiler.programs import Compiled
from torchopt.kernels.jobs import map_tensors
from torchopt.kernels.launch import capacity, launch
from torchopt.problems.energy.compiled.metropolis import Job, metropolis
from torchopt.problems.energy.compiled.reviews import FIRST_SHARE, SHARE
from torchopt.problems.penalties import first_weights

CACHE_LINE = 128  # bytes, with its prefetched neighbour


class Workspace:
    """It keeps the last `rises` changes of energy that each chain proposed."""

    def __init__(
        self,
        compiled: Compiled,
        population: Population,
        scales: Tensor,
        exact: bool,
        rises: int = 1,
    ) -> None:
        self.population, device = population, population.states.device
        chains, sites = len(population), population.states[0].numel()
        # Neighbouring threads of a GPU sweep the same sites, so their cells are neighbours too.
        interleaves = device.type == "cuda" and compiled.stages > 0

        def rows(*shape: int, dtype: torch.dtype = torch.float64, fill: float = 0) -> Tensor:
            """Threads write to these at every step, so no two may share a line of the cache."""
            last = [length + -length % (CACHE_LINE // dtype.itemsize) for length in shape[-1:]]
            return torch.full((chains, *shape[:-1], *last), fill, dtype=dtype, device=device)

        def cells(count: int, dtype: torch.dtype) -> Tensor:
            if interleaves:  # with spare columns, one chain has the layout, and the kernel, of many
                return torch.zeros((count, chains + 32), dtype=dtype, device=device).T[:chains]
            return rows(count, dtype=dtype)

        self.new = cells(compiled.cells, compiled.dtype)
        weights, kinds = rows(1 + len(scales), fill=1), rows(len(compiled.shares), 4)
        weights[:, 1 : 1 + len(scales)] = first_weights(scales).to(device)
        kinds[..., SHARE] = kinds[..., FIRST_SHARE] = kinds.new_tensor(compiled.shares)
        self.job = Job(
            program=map_tensors(lambda tensor: tensor.to(device), compiled.program),
            outputs=(0,) * (1 + len(scales)),
            moves=(0,) * len(compiled.shares),
            sites=sites,
            seed=0,
            first_chain=population.first,
            first_step=0,
            last_step=0,
            round_steps=1,
            review_steps=max(sites // 2, 256),
            beta=rows(1),
            target=-math.inf,
            exact=exact,
            drifts=compiled.epsilon > 0,
            needs_rises=rises > 1,
            scales=scales.to(device),
            old=cells(compiled.cells, compiled.dtype),
            marks=cells(compiled.cells, torch.int8),
            log=cells(compiled.cells + 8, torch.int32),
            table=cells(compiled.table, compiled.dtype),
            trial=rows(1 + len(scales)),
            bounds=rows(compiled.stages + 2, dtype=torch.int32),
            is_stale=rows(dtype=torch.int8, fill=1),
            totals=rows(1 + len(scales)),
            weights=weights,
            paces=rows(len(scales), fill=1),
            kinds=kinds,
            rises=rows(rises),
            counts=rows(2, dtype=torch.int64),
            energies=population.energies,
            best_states=population.best_states.view(chains, -1).to(compiled.dtype, copy=True),
            best_energies=population.best_energies,
            best_violations=rows(fill=math.inf),
            best_steps=population.best_steps,
        )

    def advance(self, plan: Plan, seed: int, step: int, target: float = -math.inf) -> None:
        """The population keeps the states in the user's dtype, and strategies may replace them."""
        population, job = self.population, self.job
        states, best = (
            part.view(len(part), -1) for part in (population.states, population.best_states)
        )
        held, earlier = self.new[:, : job.sites], population.best_steps.clone()
        job.is_stale.logical_or_((held != states).any(1))
        held.copy_(states)
        job.best_steps.fill_(-1)
        job = job._replace(
            seed=seed,
            first_step=step,
            last_step=step + plan.steps,
            round_steps=plan.round_steps,
            beta=plan.betas(states.device),
            target=target,
        )
        try:
            launch(metropolis, job, self.new, serial=True)
        finally:
            improved = job.best_steps >= 0
            job.best_steps.copy_(job.best_steps.where(improved, earlier))
        job.is_stale.zero_()
        states.copy_(held)
        overwrite_rows(improved, (best, job.best_states.to(best.dtype)))

    @property
    def totals(self) -> Tensor:
        return self.job.totals[:, : len(self.job.outputs)]

    def capacity(self) -> int:
        return capacity(metropolis, self.job, self.new, serial=True)

    def adapted(self) -> dict[str, Any]:
        return {"weights": self.job.weights, "paces": self.job.paces, "moves": self.job.kinds}


def bytes_per_chain(compiled: Compiled, sites: int) -> int:
    return 21 * compiled.cells + 8 * (compiled.table + 3 * sites) + 12 * CACHE_LINE
