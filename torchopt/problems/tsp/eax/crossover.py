"""The crossover as the recombining strategy sees it: how to plan a population, and breed it."""

import math

import torch
from torch import Tensor

from torchopt.annealing.crossover import Crossover, Offspring, PopulationPlan
from torchopt.kernels.launch import launch, worker_count
from torchopt.problems.tsp.eax.frequencies import edge_counts
from torchopt.problems.tsp.eax.generation import SCRATCH_BYTES, breed, generation_job, links_of
from torchopt.problems.tsp.lin_kernighan.descent import LinKernighan
from torchopt.problems.tsp.model import TourModel
from torchopt.problems.tsp.starts.assignment import patched_assignments
from torchopt.problems.tsp.starts.clusters import Solver, ordered_clusters
from torchopt.runtime.devices import CPU

ANNEAL_STEPS_A_NODE = 128
FEWEST_TO_DESCEND = 500  # nodes; smaller tours are solved at once without
TOURS_A_CORE = 8


class EdgeAssembly(Crossover):
    slack = 0.1

    def __init__(self, model: TourModel, solve: Solver) -> None:
        # Hotter than suits one long anneal: the starts must lose what they have in common.
        self.layout, self.graph, self.solve, self.hot = (
            model.layout,
            model.graph,
            solve,
            3 * model.hot,
        )
        self.temperatures = self.hot, model.cold
        n = self.graph.nodes
        self.anneal_steps, self.matings = ANNEAL_STEPS_A_NODE * n, 2 + n // 200
        self.seconds_per_chain = 1.1e-5 * (n + 50)
        self.local_search = LinKernighan(self.layout) if n >= FEWEST_TO_DESCEND else None
        if self.local_search:
            self.seconds_per_chain = self.local_search.seconds_per_chain + 2.5e-6 * n * (
                1 + n / 100_000
            )
            self.anneal_share = 0.75
        self.bytes_per_chain = 32 * n + SCRATCH_BYTES
        self.workers = worker_count(CPU)

    def plan(self, size: int, workers: int) -> PopulationPlan:
        if not self.local_search:
            return super().plan(size, workers)
        # A descent gains nothing from a long anneal, which here only stirs the starts.
        return PopulationPlan(size, size, min(16 * self.graph.nodes, 2**16), effort=1.0)

    def seed_solutions(self, seed: int, count: int, seconds: float | None) -> Tensor | None:
        layout, found = self.layout, []
        if layout.doubled:
            seconds = seconds and seconds / 2
            found.append(patched_assignments(layout, self.hot / 10, seed, count // 3, seconds))
        found.append(ordered_clusters(layout, self.solve, self.hot, seed, count, seconds))
        tours = [part for part in found if part is not None]
        return torch.cat(tours) if tours else None

    def breed(
        self, parents: Tensor, first: int, states: Tensor, energies: Tensor, matings: int, seed: int
    ) -> Offspring:
        links = links_of(parents)
        counts, shared = edge_counts(links)
        job = generation_job(
            self.graph, self.slack * self.hot / 6, links, counts, energies, first, matings, seed
        )
        launch(breed, job, states, workers=len(job.own))
        # Measured: convergence takes matings in proportion to that, and more for more tours.
        pace = 0.03 if self.local_search else 0.05
        left = pace * (self.graph.nodes - shared) * math.log(8 * len(parents))
        return Offspring(int(job.improvements.sum()), left)
