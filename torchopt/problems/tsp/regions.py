"""Annealing one huge tour by regions, side by side.

A *region* is a stretch of consecutive nodes of a tour. A move that rewrites only the inside of a
region cannot affect any other, so each is annealed as a short chain of its own, which fits in a
GPU's shared memory. The tour is cut at new places after each *epoch* of a few sweeps.

In a region's state a node is known by its *slot*: its place among the nodes of all the regions of
all tours, when they were cut. The low bits of a slot are its number within the region.
"""

import copy
import math
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchopt.annealing.population import Population
from torchopt.annealing.search import Request
from torchopt.annealing.steppers.base import Plan, Stepper
from torchopt.annealing.steppers.fused.stepper import FusedStepper
from torchopt.kernels.lanes import INF32, Array, i32, u32
from torchopt.problems.tsp.geometry.distances import distance
from torchopt.problems.tsp.geometry.neighbours import CANDIDATES
from torchopt.problems.tsp.lin_kernighan.descent import LinKernighan
from torchopt.problems.tsp.model import TourModel
from torchopt.problems.tsp.moves.local import (
    SITES_A_NODE,
    apply_move,
    propose_move,
    rewritten_span,
    unpacked,
)
from torchopt.runtime.seeds import derive_seed

REGION = 512  # nodes; a power of two
EPOCH_SWEEPS = 32
START_EFFORT = 0.01  # of the descent
FEWEST_REGIONS = 8  # in a tour, for them to be worth their loss of the moves between them
NODES_A_SECOND = 500  # one warp anneals a whole tour well if it has this many for each second


def suits_regions(nodes: int, request: Request) -> bool:
    """Return whether a run that only anneals would end on a better tour by regions.

    A run with `steps` and `chains` does not take them, since it must be the same on any device.
    """
    budget = request.budget
    is_repeatable = budget.steps is not None and request.chains is not None
    is_large = nodes >= max(FEWEST_REGIONS * REGION, NODES_A_SECOND * (budget.seconds or 0))
    return request.device.type == "cuda" and is_large and not is_repeatable


class SlotDistances(NamedTuple):
    """Measures the edges between slots."""

    distances: Any
    node_of: Array

    def distance(self, a: int, b: int) -> float:
        return distance(self.distances, self.node_of[u32(a)], self.node_of[u32(b)])


class RegionMoves(NamedTuple):
    """Makes the default moves, but refuses those that would reach either end of a region."""

    moves: Any

    def propose(self, state: Array, site: int, variant: int) -> tuple[float, int]:
        delta, bits = propose_move(self.moves, state, site, variant, self.moves.nodes - 1)
        move = unpacked(bits)
        low, high = rewritten_span(move, i32(self.moves.nodes))
        first, last = move[0] + move[1] * (low - 1), move[0] + move[1] * high
        is_inside = max(u32(first), u32(last)) < u32(self.moves.nodes)
        return delta if is_inside else INF32, bits

    def apply(self, state: Array, bits: int) -> None:
        apply_move(self.moves, state, bits, self.moves.nodes - 1)


class DescendedTourModel(TourModel):
    """Starts every chain from one tour that a shallow descent has improved.

    No move within a region could remove the long edges of a nearest-neighbour tour.
    """

    def starts(self, chains: range, seed: int) -> Tensor:
        return self._descended.repeat(len(chains), 1)

    @cached_property
    def _descended(self) -> Tensor:
        states, search = super().starts(range(1), 0), LinKernighan(self.layout)
        search.descend(states, self.energies(states), range(search.parts), START_EFFORT)
        return states


class RegionStepper(Stepper):
    """Anneals each tour by cutting it into regions, which share its steps equally."""

    name = "fused"
    model: TourModel

    def __init__(self, model: TourModel) -> None:
        self.model, self.device = model, model.device
        self.regions = model.layout.nodes // REGION  # of a tour; the nodes left over sit out
        self.longest_round = self.epoch = EPOCH_SWEEPS * SITES_A_NODE * REGION * self.regions

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        accepted, end = torch.zeros_like(population.best_steps), step + plan.steps
        temperatures = plan.temperatures
        if temperatures.shape[1] > 1:
            temperatures = temperatures.repeat_interleave(self.regions, 1)
        for epoch in range(step // self.epoch, -(-end // self.epoch)):
            first, last = max(step, epoch * self.epoch), min(end, (epoch + 1) * self.epoch)
            shift = derive_seed(seed, epoch) % self.model.layout.nodes
            stepper, regions, node_of = self._cut(population, shift)
            while first < last:
                level = (first - step) // plan.round_steps
                until = min(step + (level + 1) * plan.round_steps, last)
                made = first // self.regions
                if steps := until // self.regions - made:
                    part = Plan(steps, steps, temperatures[level, None])
                    counts = stepper.advance(regions, part, seed, made, -math.inf)
                    accepted += counts.view(len(population), -1).sum(1)
                first = until
            self._join(population, node_of[regions.states[:, :REGION]], shift)
            if last % self.epoch == 0:
                population.keep_best(last, target)
        return accepted

    @property
    def workers(self) -> int:
        return max(super().workers // self.regions, 1)

    def bytes_per_chain(self, state: Tensor) -> int:
        return super().bytes_per_chain(state) + 32 * CANDIDATES * self.model.layout.nodes

    def cautious_steps(self, chains: int) -> int:
        return REGION * self.regions

    def _cut(self, population: Population, shift: int) -> tuple[FusedStepper, Population, Tensor]:
        """Cut the tours from position `shift`. Return the regions' stepper, chains and nodes."""
        graph, n, size = self.model.graph, self.model.layout.nodes, REGION * self.regions
        tours, positions = population.states.int().split(n, 1)
        nodes = tours.roll(-shift, 1)[:, :size]
        slots = torch.arange(nodes.numel(), dtype=torch.int32, device=self.device).view_as(nodes)
        candidates = graph.candidates.view(n, -1)[nodes].long()
        near = (positions.gather(1, candidates.flatten(1)).view_as(candidates) - shift) % n
        near += slots[:, :1, None]
        # A node takes the place of a candidate that lies in another region, which makes no move.
        near = near.where(near // REGION == slots[..., None] // REGION, slots[..., None])
        node_of = nodes.flatten()
        moves = self.model.moves._replace(
            distances=SlotDistances(graph.distances, node_of),
            candidates=near.flatten(),
            lengths=graph.lengths.view(n, -1)[nodes].flatten(),
            nodes=REGION,
        )
        model = copy.copy(self.model)
        model.moves, model.sites = RegionMoves(moves), SITES_A_NODE * REGION
        slots = slots.view(-1, REGION)
        states = torch.cat([slots, slots % REGION], 1)
        energies = population.energies.new_zeros(len(states))
        regions = Population.of(states, energies, population.first * self.regions)
        regions.best_energies.fill_(-math.inf)  # so that no time goes on keeping their best
        return FusedStepper(model, self.device), regions, node_of

    def _join(self, population: Population, nodes: Tensor, shift: int) -> None:
        """Write the regions' `nodes` back into their tours."""
        n = self.model.layout.nodes
        tours, positions = population.states.split(n, 1)
        nodes = nodes.view(len(tours), -1)
        places = (torch.arange(nodes.shape[1], device=self.device) + shift) % n
        tours[:, places] = nodes.to(tours.dtype)
        positions.scatter_(1, nodes.long(), places.to(tours.dtype).expand_as(nodes))
        population.energies.copy_(self.model.energies(population.states))
