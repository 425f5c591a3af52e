"""Assignments on the fused engine."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.engines.fused.model import FusedModel
from torchopt.kernels.draws import keyed_integers
from torchopt.kernels.lanes import Array, i64, lane, u64
from torchopt.kernels.launch import launch, map_tensors
from torchopt.kernels.rules import rule
from torchopt.problems.descent import costs_after_descent, typical_large
from torchopt.problems.qap.moves import Swaps

MELTING = 0.19  # of a typical swap's cost at a random assignment
LARGEST_DESCENT = 400  # facilities: one takes time in proportion to their cube


class SwapModel(FusedModel):
    def __init__(self, tables: Swaps, device: torch.device, exact: bool) -> None:
        self.moves = map_tensors(lambda table: table.to(device), tables)
        self.device, self.in_order = device, not exact
        n, self.width = tables.flows.shape[1:]
        self.size = n
        self.sweep = self.sites = len(tables.pairs)
        self.ample_sweeps = 150.0 * n
        self.proposal_seconds = 8e-9 + 3e-12 * n * n
        self.hot, self.cold = temperature_range(tables)

    def starts(self, chains: range, seed: int) -> Tensor:
        return self.encode(random_assignments(seed, chains, self.size).to(self.device))

    def energies(self, states: Tensor) -> Tensor:
        costs = torch.empty(len(states), dtype=torch.float64, device=states.device)
        launch(_add_costs, Costs(self.moves, costs), states)
        return costs

    def encode(self, solutions: Tensor) -> Tensor:
        return with_fields(self.moves, solutions)

    def decode(self, states: Tensor) -> Tensor:
        return states[:, -self.width :][:, : self.size].long()


def random_assignments(seed: int, chains: range, size: int) -> Tensor:
    return keyed_integers(seed, chains, size).argsort(1)


def with_fields(moves: Swaps, places: Tensor) -> Tensor:
    """The states of the assignments `places`."""
    n, width = moves.flows.shape[1:]
    states = moves.flows.new_zeros((len(places), n + 1, width))
    states[:, n, :n] = places
    flows, distances = moves.flows[:, :, :n].double().flatten(0, 1).T, moves.distances.double()
    own = torch.outer(moves.own_flows.double(), moves.own_distances.double())
    rows = max(1, 2**22 // n**2)  # at a time, to bound the memory
    for some, table in zip(places.split(rows), states.split(rows), strict=True):
        fields = flows @ distances[:, some].transpose(0, 1).flatten(1, 2)
        table[:, :n, :n] = fields[:, :, :n] + own
    return states.flatten(1)


def temperature_range(tables: Swaps) -> tuple[float, float]:
    """Hot from the swaps of a random assignment, cold from the cheapest at a local minimum."""
    n = tables.flows.shape[1]
    start = with_fields(tables, random_assignments(0, range(1), n))[0]
    noise = 1e-13 * float(start[: -tables.flows.shape[2]].abs().max())

    def sizes(sweeps: int) -> Any:
        costs = np.abs(costs_after_descent(tables, start, len(tables.pairs), sweeps))
        return costs[np.isfinite(costs) & (costs > noise)]

    if not len(at_random := sizes(0)):
        return 1.0, 1.0
    hot = MELTING * typical_large(at_random)
    at_minimum = sizes(8) if n <= LARGEST_DESCENT else at_random
    cheapest = np.quantile(at_minimum if len(at_minimum) else at_random, 0.02, method="lower")
    return hot, min(float(cheapest) / 6, hot / 2)


class Costs(NamedTuple):
    moves: Any
    costs: Array


@rule
def _add_costs(job: Costs, state: Array, chain: int, worker: int) -> None:
    """Task: the cost, from the locations alone. One lane adds, so that devices agree."""
    moves = job.moves
    terms, n, width = moves.flows.shape
    if lane() == 0:
        twice = 0.0
        for i in range(n):
            u = u64(i64(state[n * width + i]))
            row = 2.0 * moves.own_flows[i] * moves.own_distances[u]
            for t in range(terms):
                for j in range(n):
                    v = u64(i64(state[u64(n * width + j)]))
                    row += float(moves.flows[t, i, j]) * moves.distances[t, u, v]
            twice += row
        job.costs[chain] = twice / 2
