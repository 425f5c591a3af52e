"""The crossover as the recombining strategy sees it: how to plan a population, and breed it."""

import math

import torch
from torch import Tensor

from torchopt.annealing.crossover import Crossover, Offspring, PopulationPlan
from torchopt.annealing.search import Request
from torchopt.annealing.strategies.restarts import FEWEST
from torchopt.kernels.launch import capacity, launch, worker_count
from torchopt.problems.tsp.eax.frequencies import edge_counts
from torchopt.problems.tsp.eax.generation import (
    SCRATCH_BYTES,
    Generation,
    breed,
    generation_job,
    links_of,
)
from torchopt.problems.tsp.eax.planning import (
    CARD_FEWEST_NODES,
    CARD_GAIN,
    CARD_TOURS_A_CORE,
    Planner,
    card_pays,
)
from torchopt.problems.tsp.lin_kernighan.descent import LinKernighan
from torchopt.problems.tsp.model import TourModel
from torchopt.problems.tsp.starts.assignment import patched_assignments
from torchopt.problems.tsp.starts.clusters import Solver, ordered_clusters
from torchopt.runtime.devices import CPU

HEAT = 3  # over what suits one long anneal: the starts must lose what they have in common
NODES_A_MATING = 200  # in a generation
MATINGS_AN_EDGE = 0.03  # to converge, for each edge that two tours do not share, and log(8 tours)


class EdgeAssembly(Crossover):
    """Plans and breeds populations of tours. `solve` is for the order of any clusters."""

    def __init__(self, model: TourModel, request: Request, solve: Solver) -> None:
        self.model, self.solve, n = model, solve, model.layout.nodes
        self.temperatures = HEAT * model.hot, model.cold
        self.matings = 2 + n // NODES_A_MATING
        self.bytes_per_chain = 32 * n + SCRATCH_BYTES
        self.workers = cores = worker_count(CPU)
        self.first_size = max(self.first_size // cores, 1) * cores
        self.local_search = search = LinKernighan(model.layout)
        self.seconds_per_chain = search.seconds_per_chain + 2.5e-6 * (n + 100) * (1 + n / 100_000)
        self.gain, self.planner = 1, Planner(n)
        if self._may_fill_a_card(request):
            self.gain, self.planner = CARD_GAIN, Planner(n, self._card_tours())
            self.seconds_per_chain /= CARD_GAIN
            self.first_size *= CARD_GAIN

    def plan(self, size: int, workers: int) -> PopulationPlan:
        return self.planner.plan(max(size // self.gain, min(size, FEWEST)), workers)

    def seed_solutions(self, seed: int, count: int, seconds: float | None) -> Tensor | None:
        layout, hot, found = self.model.layout, self.temperatures[0], []
        if layout.doubled:
            seconds = seconds and seconds / 2
            found.append(patched_assignments(layout, hot / 10, seed, count // 3, seconds))
        found.append(ordered_clusters(layout, self.solve, hot, seed, count, seconds))
        tours = [part for part in found if part is not None]
        return torch.cat(tours) if tours else None

    def breed(
        self, parents: Tensor, first: int, states: Tensor, energies: Tensor, matings: int, seed: int
    ) -> Offspring:
        is_small = len(states) < CARD_TOURS_A_CORE * worker_count(CPU)
        device = CPU if is_small else states.device
        tours, lengths = states.to(device), energies.to(device)
        job, shared = self._generation(parents.to(device), lengths)
        job = job._replace(first_tour=first, matings=matings, seed=seed)
        launch(breed, job, tours, workers=len(job.own))
        states.copy_(tours)
        energies.copy_(lengths)
        left = MATINGS_AN_EDGE * (job.graph.nodes - shared) * math.log(8 * len(parents))
        return Offspring(int(job.improvements.sum()), left)

    def _generation(self, parents: Tensor, energies: Tensor) -> tuple[Generation, float]:
        """Return the job of one mating on the parents' device, and the edges that a pair shares."""
        graph = self.model.graph if parents.is_cuda else self.model.layout.graph(CPU)
        links = links_of(parents)
        counts, shared = edge_counts(links)
        return generation_job(graph, links, counts, energies), shared

    def _may_fill_a_card(self, request: Request) -> bool:
        """Return whether the run is on a GPU, leaves its size to us, and is long enough."""
        if request.device == CPU or request.chains or request.budget.steps is not None:
            return False
        turns = (request.budget.seconds or math.inf) / self.seconds_per_chain
        nodes = self.model.layout.nodes
        return nodes >= CARD_FEWEST_NODES and card_pays(nodes, turns)

    def _card_tours(self) -> int:
        """Return how many tours the GPU breeds at once."""
        states = self.model.starts(range(3), 0)
        job, _ = self._generation(states, self.model.energies(states))
        return capacity(breed, job, states)
