"""The crossover as the recombining strategy sees it: how to plan a population, and breed it."""

import math
import time

import torch
from torch import Tensor

from torchopt.annealing.crossover import Crossover, Offspring, PopulationPlan
from torchopt.annealing.search import Request
from torchopt.annealing.strategies.restarts import FEWEST
from torchopt.kernels.launch import capacity, launch, worker_count
from torchopt.problems.tsp.eax import planning
from torchopt.problems.tsp.eax.frequencies import edge_counts
from torchopt.problems.tsp.eax.generation import (
    SCRATCH_BYTES,
    Generation,
    breed,
    generation_job,
    links_of,
)
from torchopt.problems.tsp.eax.merging import merge_into
from torchopt.problems.tsp.lin_kernighan.descent import LinKernighan
from torchopt.problems.tsp.model import TourModel
from torchopt.problems.tsp.starts.assignment import patched_assignments
from torchopt.problems.tsp.starts.clusters import Solver, ordered_clusters
from torchopt.runtime.devices import CPU
from torchopt.runtime.seeds import derive_seed

HEAT = 3  # over what suits one long anneal: the starts must lose what they have in common
NODES_A_MATING = 200  # in a generation
TOURS_A_MERGE, MOST_MERGES = 8, 16  # the population is merged into one in so many of its tours
TIMED_MATINGS = 8
FEWEST_TO_MERGE = 200  # nodes; fewer need no merge, and are spared its compilation
MOST_MEETINGS = 256  # with partners, in a merge
MATINGS_AN_EDGE = 0.03  # to converge, for each edge that two tours do not share, and log(8 tours)


class EdgeAssembly(Crossover):
    """Plans and breeds populations of tours. `solve` anneals the smaller tour of any clusters."""

    def __init__(self, model: TourModel, request: Request, solve: Solver) -> None:
        self.model, self.solve, n = model, solve, model.layout.nodes
        self.temperatures = HEAT * model.hot, model.cold
        self.matings = 2 + n // NODES_A_MATING
        self.bytes_per_chain = 32 * n + SCRATCH_BYTES
        self.workers = cores = worker_count(CPU)
        self.first_size = max(self.first_size // cores, 1) * cores
        self.local_search = search = LinKernighan(model.layout)
        self.seconds_per_chain = search.seconds_per_chain + 2.5e-6 * (n + 100) * (1 + n / 100_000)
        self.merges = n >= FEWEST_TO_MERGE
        self.is_sized = request.chains is not None
        self.card = self._useful_card(request)
        if self.card:  # so that it is known to do more in the same time
            self.seconds_per_chain /= planning.CARD_GAIN
            self.first_size *= planning.CARD_GAIN

    def plan(self, size: int, workers: int) -> PopulationPlan:
        nodes = self.model.layout.nodes
        if self.is_sized:
            return planning.plan_for_given(nodes, size)
        if self.card:
            size = max(size // planning.CARD_GAIN, FEWEST)
            if self.card.pays(size / workers):
                return planning.plan_for_card(nodes, size / workers, workers, self.card)
        return planning.plan_for_cores(nodes, size)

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
        is_small = len(states) < planning.CARD_TOURS_A_CORE * worker_count(CPU)
        device = CPU if is_small else states.device
        tours, lengths = states.to(device), energies.to(device)
        job, shared = self._generation(parents.to(device), lengths)
        job = job._replace(first_tour=first, matings=matings, seed=seed)
        launch(breed, job, tours, workers=len(job.own))
        states.copy_(tours)
        energies.copy_(lengths)
        left = MATINGS_AN_EDGE * (job.graph.nodes - shared) * math.log(8 * len(parents))
        return Offspring(int(job.improvements.sum()), left)

    def merge(
        self,
        parents: Tensor,
        ranking: Tensor,
        first: int,
        states: Tensor,
        energies: Tensor,
        seed: int,
    ) -> None:
        best = ranking[: min(max(len(ranking) // TOURS_A_MERGE, 1), MOST_MERGES)].tolist()
        if not (rows := [row - first for row in best if first <= row < first + len(states)]):
            return
        meetings = min(2 * self.matings + MOST_MERGES, MOST_MEETINGS)
        others = ranking[len(best) :: -(-len(ranking) // meetings)]
        partners = parents[best + others.tolist()].cpu()
        tours, lengths = states[rows].cpu(), energies[rows].cpu()
        seeds = torch.tensor([derive_seed(seed, first + row) for row in rows], device=CPU)
        merge_into(self.model.layout.graph(CPU), tours, lengths, partners, seeds, meetings)
        states[rows], energies[rows] = tours.to(states.device), lengths.to(states.device)

    def _generation(self, parents: Tensor, energies: Tensor) -> tuple[Generation, float]:
        """Return the job of one mating, and how many edges two parents share on average."""
        graph = self.model.graph if parents.is_cuda else self.model.layout.graph(CPU)
        links = links_of(parents)
        counts, shared = edge_counts(links)
        return generation_job(graph, links, counts, energies), shared

    def _useful_card(self, request: Request) -> planning.Card | None:
        """Time a few matings on the run's GPU, and describe it if it would help."""
        budget, nodes = request.budget, self.model.layout.nodes
        turns = math.inf if budget.seconds is None else budget.seconds / self.seconds_per_chain
        is_free = not self.is_sized and budget.steps is None
        is_long = nodes >= planning.CARD_FEWEST_NODES and turns >= FEWEST
        if request.device == CPU or not is_free or not is_long:
            return None
        states = self.model.starts(range(3), 0)
        job, _ = self._generation(states, self.model.energies(states))
        tours = capacity(breed, job, states) // 2
        seconds = planning.CARD_CROWDING * mating_seconds(job, states)
        needed = planning.CARD_MATINGS_A_NODE * nodes * seconds / self.seconds_per_chain
        card = planning.Card(tours, needed)
        return card if card.pays(turns) else None


def mating_seconds(job: Generation, states: Tensor) -> float:
    """Measure how long one mating of each of these tours takes."""
    launch(breed, job._replace(matings=0), states)  # this loads the kernel
    began = time.perf_counter()
    launch(breed, job._replace(matings=TIMED_MATINGS), states)
    return (time.perf_counter() - began) / TIMED_MATINGS
