"""Assignments on the fused engine."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing import costs
from torchopt.annealing.engines.fused.model import FusedModel
from torchopt.kernels.draws import keyed_integers
from torchopt.kernels.jobs import map_tensors
from torchopt.problems.descent import costs_after_descent, typical_large
from torchopt.problems.qap.moves import Swaps
from torchopt.problems.qap.tables import swap_tables

MELTING = 0.19  # of a typical swap's cost at a random assignment
LARGEST_DESCENT = 400  # facilities: one takes time in proportion to their cube


class SwapModel(FusedModel):
    def __init__(self, flows: Any, distances: Any, device: torch.device, exact: bool) -> None:
        tables = swap_tables(flows, distances, exact)
        self.cost = batched_cost(flows, distances, device)
        self.moves = map_tensors(lambda table: table.to(device), tables)
        self.device, self.in_order = device, not exact
        self.size, self.width = tables.flows.shape[1:]
        self.sweep = self.sites = len(tables.pairs)
        self.ample_sweeps = 150.0 * self.size
        self.proposal_seconds = costs.qap_proposal(self.size)
        self.hot, self.cold = temperature_range(tables)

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
    a, b = (torch.from_numpy(matrix).to(device, torch.float64) for matrix in (flows, distances))
    return lambda places: (b[places[:, :, None], places[:, None, :]] * a).sum((1, 2))


def random_assignments(chains: range, seed: int, size: int) -> Tensor:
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
    start = with_fields(tables, random_assignments(range(1), 0, n))[0]
    noise = 1e-13 * float(start[: -tables.flows.shape[2]].abs().max())

    def sizes(sweeps: int) -> Any:
        changes = np.abs(costs_after_descent(tables, start.clone(), len(tables.pairs), sweeps))
        return changes[np.isfinite(changes) & (changes > noise)]

    if not len(at_random := sizes(0)):
        return 1.0, 1.0
    hot = MELTING * typical_large(at_random)
    at_minimum = sizes(8) if n <= LARGEST_DESCENT else at_random
    cheapest = np.quantile(at_minimum if len(at_minimum) else at_random, 0.02, method="lower")
    return hot, min(float(cheapest) / 6, hot / 2)
