"""The textbook chain, whose move reverses the part of a tour between two uniform positions.

It is symmetric, and equal positions are its null move.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.population import Population
from torchopt.annealing.steppers.base import Plan
from torchopt.annealing.steppers.fused.model import FusedModel
from torchopt.annealing.steppers.fused.stepper import FusedStepper
from torchopt.kernels.draws import keyed_integers
from torchopt.kernels.jobs import map_tensors
from torchopt.kernels.lanes import Array, i64, lane, lanes
from torchopt.problems.tsp.geometry.distances import Constrained, distance, fixed_neighbours
from torchopt.problems.tsp.geometry.layout import Layout
from torchopt.problems.tsp.instance import Instance
from torchopt.problems.tsp.model import TourModel, temperature_range
from torchopt.problems.tsp.starts.nearest import nearest_neighbour_tours
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError


class Reversals(NamedTuple):
    distances: Any
    size: int
    first_free: int  # position; fixed ends lie outside the free ones
    closed: int
    directed: int

    def propose(self, state: Array, site: int, variant: int) -> tuple[float, tuple[int, int]]:
        i, j = self.first_free + min(site, variant), self.first_free + max(site, variant)
        distances, n = self.distances, self.size
        first, last = i64(state[i]), i64(state[j])
        delta = 0.0
        if j - i == n - 1:
            delta = distance(distances, first, last) - distance(distances, last, first)
            delta = delta if self.closed and self.directed else 0.0
        else:
            if i > 0 or self.closed:
                before = i64(state[(i if i > 0 else n) - 1])
                delta += distance(distances, before, last) - distance(distances, before, first)
            if j < n - 1 or self.closed:
                after = i64(state[j + 1 if j < n - 1 else 0])
                delta += distance(distances, first, after) - distance(distances, last, after)
        for k in range(i, j if self.directed else i):
            a, b = state[k], state[k + 1]
            delta += distance(distances, b, a) - distance(distances, a, b)
        return delta if i < j and abs(delta) < math.inf else math.inf, (i, j)

    def apply(self, state: Array, move: tuple[int, int]) -> None:
        i, j = move
        for k in range(lane(), (j - i + 1) // 2, lanes()):
            state[i + k], state[j - k] = state[j - k], state[i + k]


class ReversalModel(FusedModel):
    """Holds tours as orders of cities. Unless it is `exact`, a missing road is merely very long."""

    def __init__(self, layout: Layout, device: torch.device, exact: bool) -> None:
        self.layout, self.device, self.exact = layout, device, exact
        instance = layout.instance
        self.dtype = torch.int16 if instance.size < 2**15 else torch.int32
        free = instance.free_positions
        flags = int(instance.closed), int(not instance.symmetric)
        moves = Reversals(
            _distances(layout, exact), instance.size, min(free.start, instance.size - 1), *flags
        )
        self.moves = map_tensors(lambda tensor: tensor.to(device), moves)
        self.sites = self.variants = max(len(free), 1)
        self.sweep = instance.size
        self.ample_sweeps = 200.0 * instance.size**2
        self.hot, self.cold = temperature_range(layout)

    def starts(self, chains: range, seed: int) -> Tensor:
        return self.encode(starting_tours(self.layout, self.exact, chains, seed).to(self.device))

    def uniform_starts(self, chains: range, seed: int) -> Tensor:
        return self.encode(uniform_tours(self.layout.instance, chains, seed).to(self.device))

    def energies(self, states: Tensor) -> Tensor:
        return self.layout.instance.search_legs(states.long(), exact=self.exact).sum(1)

    def encode(self, solutions: Tensor) -> Tensor:
        return solutions.to(self.dtype, copy=True, memory_format=torch.contiguous_format)

    def decode(self, states: Tensor) -> Tensor:
        return states.long()


def starting_tours(layout: Layout, exact: bool, chains: range, seed: int) -> Tensor:
    """Return nearest-neighbour tours. For `exact` chains, none of them takes a missing road."""
    tours = nearest_neighbour_tours(layout, chains, seed)
    if exact and (lost := layout.instance.legs(tours).isinf().any(1)).any():
        found = _finite_tours(layout, seed)
        tours[lost] = found[torch.tensor(chains, device="cpu")[lost] % len(found)]
    return tours


def _finite_tours(layout: Layout, seed: int) -> Tensor:
    """Find some tours without a missing road, by a short anneal with the default moves."""
    model, rounds = TourModel(layout, CPU), 125
    states = model.starts(range(64), seed)
    chains = Population.of(states, model.energies(states))
    cooling = torch.from_numpy(np.geomspace(model.hot, model.cold, rounds))[:, None]
    plan = Plan(rounds * model.sweep, model.sweep, cooling)
    FusedStepper(model, CPU).advance(chains, plan, seed, 0, -math.inf)
    tours = model.decode(chains.best_states)
    if not (is_finite := layout.instance.legs(tours).isfinite().all(1)).any():
        raise InputError(layout.instance.no_finite_value)
    return tours[is_finite]


def uniform_tours(instance: Instance, chains: range, seed: int) -> Tensor:
    if len(instance.fixed_edges):
        raise InputError("tours with fixed edges cannot be drawn uniformly")
    return instance.with_ends(keyed_integers(seed, chains, len(instance.free_positions)).argsort(1))


def _distances(layout: Layout, exact: bool) -> Any:
    instance, distances = layout.instance, layout.city_distances(exact)
    if not len(instance.fixed_edges):
        return distances
    if not instance.symmetric:
        raise InputError('reversals cannot keep directed fixed edges; use moves="neighbours"')
    return Constrained(
        distances, fixed_neighbours(instance.fixed_edges, instance.size), instance.size, 0
    )
