"""The crossover as the recombining strategy sees it: tensors in, a generation made."""

import math

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing import costs
from torchopt.annealing.crossover import Crossover, Offspring, PopulationPlan
from torchopt.kernels.launch import lane_count, launch, worker_count
from torchopt.problems.tsp.eax import child, frequencies
from torchopt.problems.tsp.eax.generation import (
    CHILDREN,
    Generation,
    Snapshot,
    breed,
    take_snapshot,
)
from torchopt.problems.tsp.geometry.layout import Layout
from torchopt.problems.tsp.geometry.neighbours import TourGraph
from torchopt.problems.tsp.lin_kernighan.descent import LinKernighan
from torchopt.problems.tsp.starts.assignment import patched_assignments
from torchopt.problems.tsp.starts.clusters import ordered_clusters

ANNEAL_STEPS_A_NODE = 128
FEWEST_TO_DESCEND = 500  # nodes; smaller tours are solved at once without
MOST_TO_DESCEND = 256  # chains; more of them hold all the good edges anyway


class EdgeAssembly(Crossover):
    def __init__(self, layout: Layout, graph: TourGraph, hot: float, cold: float) -> None:
        # Hotter than suits one long anneal: the starts must lose what they have in common.
        self.layout, self.graph, self.hot = layout, graph, 3 * hot
        self.temperatures = self.hot, cold
        n, device = graph.nodes, graph.candidates.device
        self.anneal_steps, self.matings = ANNEAL_STEPS_A_NODE * n, 2 + n // 200
        self.seconds_per_chain = costs.tour_recombination(n)
        self.local_search = LinKernighan(layout, graph) if n >= FEWEST_TO_DESCEND else None
        if device.type == "cuda":
            self.seconds_per_chain *= 6  # a warp, against a core
        elif self.local_search:
            self.seconds_per_chain = costs.tour_descent(n) + costs.tour_breeding(n)
            self.anneal_share = 0.7
        self.mating_steps = 1500 + n / 15
        self.bytes_per_chain = 32 * n + 4 * lane_count(device) * child.CHILD_SIZE

    def plan(self, size: int, workers: int) -> PopulationPlan:
        if not self.local_search or size > MOST_TO_DESCEND:
            return super().plan(size, workers)
        # A descent gains nothing from a long anneal, which here only stirs the starts.
        return PopulationPlan(size, size, min(16 * self.graph.nodes, 2**16), effort=1.0)

    def seed_solutions(self, seed: int, count: int, seconds: float | None) -> Tensor | None:
        layout, found = self.layout, []
        if layout.doubled:
            seconds = seconds and seconds / 2
            found.append(patched_assignments(layout, self.hot / 10, seed, count // 3, seconds))
        found.append(ordered_clusters(layout, self.hot, seed, count, seconds))
        tours = [part for part in found if part is not None]
        return torch.cat(tours) if tours else None

    def breed(
        self, parents: Tensor, first: int, states: Tensor, energies: Tensor, matings: int, seed: int
    ) -> Offspring:
        n, tours, device = self.graph.nodes, len(parents), states.device
        links = torch.empty_like(parents)
        launch(take_snapshot, Snapshot(n, links), parents)
        blocks = -(-n // frequencies.BLOCK)
        counts = states.new_empty(
            blocks, frequencies.BLOCK * 2 * frequencies.SLOTS, dtype=torch.int32
        )
        agreement = counts.new_empty(blocks, frequencies.BLOCK, dtype=torch.int64)
        launch(frequencies.count_edges, frequencies.EdgeCounts(links, agreement), counts)
        workers = min(worker_count(device), len(states))
        uses = np.arange(1, tours + 2)
        job = Generation(  # type: ignore[call-arg]
            graph=self.graph,
            slack=self.hot / 6,
            links=links,
            counts=counts.view(-1),
            entropy=torch.from_numpy(np.diff(-uses * np.log(uses), prepend=0.0)).to(device),
            seed=seed,
            first_tour=first,
            matings=matings,
            energies=energies,
            improvements=counts.new_empty(len(states)),
            own=states.new_empty(workers, 2, 2 * n),
            scratch=counts.new_empty(workers * lane_count(device), child.CHILD_SIZE),
            scores=energies.new_empty(workers, CHILDREN),
        )
        launch(breed, job, states, hot_rows=True, workers=workers)
        unshared = n - int(agreement.cpu().numpy().sum()) / tours**2  # edges, for an average pair
        # Measured: convergence takes matings in proportion to that, and more for more tours.
        pace = 0.03 if self.plan(tours, workers).effort else 0.05
        return Offspring(int(job.improvements.sum()), pace * unshared * math.log(8 * tours))
