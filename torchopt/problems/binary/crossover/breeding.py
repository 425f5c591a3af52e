"""Plan the populations of the patch crossover, and breed them a generation at a time."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchopt.annealing.crossover import Crossover, Offspring, PopulationPlan
from torchopt.kernels.launch import launch, worker_count
from torchopt.problems.binary import costs
from torchopt.problems.binary.base import BinaryModel
from torchopt.problems.binary.crossover.blocks import INTEGER_ROWS
from torchopt.problems.binary.crossover.mating import Matings, WarpMatings, mate
from torchopt.problems.binary.spins import QUANTILES
from torchopt.runtime.devices import free_memory

# The time that a population is given.
GENERATIONS = 8  # to converge, about
FEWEST_TURNS = 4  # of a worker. Without local structure, the parents need long anneals
LOCAL_SHARE, OTHER_SHARE = 0.75, 0.2  # of the time, that goes to breeding with and without it

# Its size.
MOST_PARENTS = 2048  # on a CPU
AMPLE_PARENTS = 96  # for a thread: past these, a larger share of the time goes to annealing
BUSY_SHARE = 0.25  # of a GPU's warps. With fewer matings than these, a generation is no quicker
GPU_GENERATIONS = 40  # for thousands of parents with local structure, such as those of G81

# A graph's estimated dimension. Above LOCAL, two chains differ in one large patch and little else.
PLANAR, LOCAL = 2.3, 3.3


class PatchCrossover(Crossover):
    """Lets each chain take connected patches of spins from several others; see `mating`."""

    matings = 1
    most_chains = 2**18
    workers: int

    def __init__(self, model: BinaryModel) -> None:
        self.model, self.graph = model, model.prepared.spins
        self.is_local = self.graph.dimension < LOCAL
        # Off the plane, the differences from a few partners percolate, and make few blocks.
        self.partners, self.effort = (2, 5) if self.graph.dimension < PLANAR else (12, 60)
        self.temperatures = max((0.8 if self.is_local else 1) * model.hot, model.cold), model.cold
        self.bytes_per_chain, self.workers = 4 * model.sweep, worker_count(model.device)
        mating_seconds = costs.mating(model.sweep, self.graph.edges.nnz, self.effort)
        if model.device.type == "cuda":
            self.workers = self._useful_warps(math.ceil(BUSY_SHARE * self.workers))
            mating_seconds *= costs.WARP_MATING
        self.seconds_per_chain = 2 * GENERATIONS * mating_seconds

    def _useful_warps(self, warps: int) -> int:
        """Return how many matings a GPU can usefully run at the same time.

        One lane visits all of a vertex's edges, so hubs make a sweep slower than a core's. Without
        local structure, many parents do not make up for their shorter anneals.
        """
        model = self.model
        last_sites = np.unique(model.tables.moves.run_ends.numpy())  # as vertices; each run's hub
        waiting = costs.LANE_EDGE * np.diff(self.graph.edges.indptr)[last_sites].sum()
        slowdown = waiting / (model.sweep * model.proposal_seconds)
        if self.is_local or slowdown <= 1:
            return warps
        return min(max(int(model.workers / slowdown**2), self.partners), warps)

    def pays_within(self, seconds: float) -> bool:
        """Return whether many short anneals and their breeding beat a few long ones."""
        turns = seconds / self.seconds_per_chain
        if self.is_local:
            return turns >= 1 and turns * self.workers >= 2 * self.partners
        return turns >= FEWEST_TURNS and turns * self.workers >= self.partners

    def plan(self, size: int, workers: int) -> PopulationPlan:
        model, ranks = self.model, workers // self.workers
        at_once = model.chains_together * model.workers * ranks
        if model.device.type == "cuda":
            parents, share = self._parents_on_a_gpu(size, workers, at_once)
        else:
            share = LOCAL_SHARE if self.is_local else OTHER_SHARE
            share *= min(math.sqrt(AMPLE_PARENTS * workers / size), 1)
            parents = min(math.ceil(2 * share * size), MOST_PARENTS)
        turns, seconds = -(-parents // at_once), size * self.seconds_per_chain / workers
        # With some to spare, so that the last anneal is ended by the clock.
        steps = 2 * (1 - share) * seconds / (model.proposal_seconds * turns)
        return PopulationPlan(turns * at_once, parents, math.ceil(steps), share=1 - share)

    def _parents_on_a_gpu(self, size: int, workers: int, at_once: int) -> tuple[int, float]:
        """Return how many parents a GPU has time to breed, and the share of the time needed."""
        if not self.is_local:
            return min(workers, at_once), min(workers / size, OTHER_SHARE)
        work = GPU_GENERATIONS / (2 * GENERATIONS)  # for each parent, in the unit of `size`
        parents = math.ceil(min(max(LOCAL_SHARE * size / work, workers), workers / BUSY_SHARE))
        return parents, min(work * parents / size, LOCAL_SHARE)

    def breed(
        self, parents: Tensor, first: int, states: Tensor, energies: Tensor, matings: int, seed: int
    ) -> Offspring:
        model, device = self.model, states.device
        all_spins = pad(model.bits(parents).to(torch.int8), (1, 0))
        spins, before = all_spins[first : first + len(states)].clone(), energies.clone()
        vertices, edges = spins.shape[1] + 1, self.graph.edges.nnz + 1
        fit = max(free_memory(device) // 4 // (32 * vertices + 12 * edges), 1)
        workers = min(worker_count(device), len(states), fit)
        kind = WarpMatings if states.is_cuda else Matings
        job = kind(  # type: ignore[call-arg]
            *self._tables,
            has_biases=int(self.graph.has_biases),
            hot=1.1 * model.hot,
            cold=max(model.cold, model.hot / 5),
            parents=all_spins,
            first_chain=first,
            seed=seed,
            partners=self.partners,
            effort=self.effort,
            integers=spins.new_empty(workers, INTEGER_ROWS, vertices, dtype=torch.int32),
            fields=energies.new_empty(workers, vertices),
            block_columns=spins.new_empty(workers, edges, dtype=torch.int32),
            block_weights=energies.new_empty(workers, edges),
        )
        launch(mate, job, spins, workers=workers)
        states.copy_(model.from_bits(spins[:, 1:]))
        energies.copy_(model.energies(states))
        gains = (before - energies).clamp(min=0)
        # Once the best stalls, the rest can creep up on it for a long time, to no purpose.
        best = before.min() - 1e-6 * model.cold  # but for rounding
        patience = 16 if self.is_local else 6  # generations, to catch up at the present pace
        is_over = energies.min() > best and patience * gains.mean() < energies.mean() - best
        return Offspring(int(gains.count_nonzero()), 0 if is_over else GENERATIONS)

    @cached_property
    def _tables(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        edges, device = self.graph.edges, self.model.device
        unit = 2.0 ** max(math.frexp(abs(edges).sum())[1] - 51, -1000)
        # An empty tensor has no address to give a GPU.
        return (
            torch.from_numpy(edges.indptr).to(device, torch.int32),
            pad(torch.from_numpy(edges.indices), (0, 1)).to(device, torch.int32),
            pad(torch.from_numpy((edges.data / unit).round() * unit), (0, 1)).to(device),
            QUANTILES.to(device),
        )
