"""Run assignments on the fused engine."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchopt.annealing.steppers.fused.model import FusedModel
from torchopt.kernels.draws import keyed_integers
from torchopt.kernels.jobs import map_tensors
from torchopt.problems.descent import Minima, costs_after_descent, temperature_range
from torchopt.problems.qap.moves import Swaps
from torchopt.problems.qap.tables import swap_tables
from torchopt.runtime.devices import CPU

MELTING = 0.19  # of a typical swap's cost at a random assignment
FROZEN_SHARE = 0.003  # of the swaps, accepted at the coldest. The best is kept after each sweep
DESCENT_SWEEPS = 8
LARGEST_DESCENT = 400  # facilities: one takes time in proportion to their cube


class SwapModel(FusedModel):
    """Swaps the pairs of facilities in order, or at random if it must be `exact`."""

    def __init__(self, flows: Any, distances: Any, device: torch.device, exact: bool) -> None:
        tables = swap_tables(flows, distances, exact)
        self.cost = batched_cost(flows, distances, device)
        self.moves = map_tensors(lambda table: table.to(device), tables)
        self.device, self.in_order = device, not exact
        self.size, self.width = tables.size, tables.width
        self.sweep = self.sites = len(tables.pairs) // 2
        self.ample_sweeps = 150.0 * self.size
        self.proposal_seconds = 8e-9 + 3e-12 * self.size**2
        find_minima = partial(_local_minima, tables, batched_cost(flows, distances, CPU))
        self.hot, self.cold = temperature_range(find_minima, self.sites, MELTING, FROZEN_SHARE)

    def starts(self, chains: range, seed: int) -> Tensor:
        return self.encode(random_assignments(chains, seed, self.size).to(self.device))

    def energies(self, states: Tensor) -> Tensor:
        rows = max(1, 2**20 // self.size**2)  # at a time, to bound the memory
        return torch.cat([self.cost(places) for places in self.decode(states).split(rows)])

    def encode(self, solutions: Tensor) -> Tensor:
        return with_fields(self.moves, solutions)

    def decode(self, states: Tensor) -> Tensor:
        return states[:, -self.width :][:, : self.size].long()


def batched_cost(flows: Any, distances: Any, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Return a function that gives the costs of `[chains, n]` assignments, in float64."""
    a, b = (torch.from_numpy(matrix).to(device, torch.float64) for matrix in (flows, distances))
    return lambda places: (b[places[:, :, None], places[:, None, :]] * a).sum((1, 2))


def random_assignments(chains: range, seed: int, size: int) -> Tensor:
    return keyed_integers(seed, chains, size).argsort(1)


def with_fields(moves: Swaps, places: Tensor) -> Tensor:
    """Build the states for the assignments `places`, each with its table of fields."""
    n, width = moves.size, moves.width
    states = moves.flows.new_zeros((len(places), n + 1, width))
    states[:, n, :n] = places
    flows = moves.flows.view(-1, width)[:, :n].double().T
    distances = moves.distances.view(-1, n, width).double()
    own = torch.outer(moves.own_flows.double(), moves.own_distances.double())
    rows = max(1, 2**22 // n**2)  # at a time, to bound the memory
    for some, table in zip(places.split(rows), states.split(rows), strict=True):
        fields = flows @ distances[:, some].transpose(0, 1).flatten(1, 2)
        table[:, :n, :n] = fields[:, :, :n] + own
    return states.flatten(1)


def _local_minima(tables: Swaps, cost: Callable[[Tensor], Tensor], count: int) -> Minima:
    n, width = tables.size, tables.width
    states = with_fields(tables, random_assignments(range(count), 0, n))
    noise = 1e-13 * float(states[:, :-width].abs().max())
    at_random = costs = costs_after_descent(tables, states, len(tables.pairs) // 2, 0)
    if n <= LARGEST_DESCENT:
        costs = costs_after_descent(tables, states, costs.shape[1], DESCENT_SWEEPS)
    energies = cost(states[:, -width:][:, :n].long()).numpy()
    return Minima(energies, at_random * (at_random > noise), costs * (costs > noise))
