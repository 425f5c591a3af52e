"""Tours on the fused engine, with the default moves."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.engines.fused.model import FusedModel
from torchopt.kernels.lanes import Array, lane, u32
from torchopt.kernels.launch import launch
from torchopt.kernels.rules import rule
from torchopt.problems.tsp.eax.crossover import EdgeAssembly
from torchopt.problems.tsp.geometry.distances import distance
from torchopt.problems.tsp.geometry.layout import Layout
from torchopt.problems.tsp.moves.local import (
    ANY_RUN,
    SITES_A_NODE,
    TWO_OPT,
    VARIANTS,
    NeighbourMoves,
)
from torchopt.problems.tsp.starts.nearest import nearest_neighbour_states

KINDS = (TWO_OPT, 1, TWO_OPT, 2)
DIRECTED_KINDS = (2, ANY_RUN, 4, ANY_RUN)  # a stop is two nodes, and no path may be turned round


class TourModel(FusedModel):
    in_order = True
    variants = VARIANTS

    def __init__(self, layout: Layout, device: torch.device) -> None:
        self.layout, self.device = layout, device
        kinds = torch.tensor(DIRECTED_KINDS if layout.doubled else KINDS, device=device).int()
        graph = layout.graph(device)
        self.moves = NeighbourMoves._make([*graph, kinds])
        self.sweep = self.sites = SITES_A_NODE * layout.nodes
        self.ample_sweeps = 100.0 * layout.nodes
        self.hot, self.cold = temperature_range(layout)
        self.crossover = EdgeAssembly(layout, graph, self.hot, self.cold)

    def starts(self, chains: range, seed: int) -> Tensor:
        return nearest_neighbour_states(self.layout, chains, seed).to(self.device)

    def energies(self, states: Tensor) -> Tensor:
        lengths = torch.empty(len(states), dtype=torch.float64, device=states.device)
        launch(_add_legs, Legs(self.moves.distances, self.layout.nodes, lengths), states)
        return lengths + self.layout.fixed_length

    def encode(self, solutions: Tensor) -> Tensor:
        tours = self.layout.to_nodes(solutions)
        return torch.cat([tours, tours.argsort(1)], 1).to(self.layout.dtype)

    def decode(self, states: Tensor) -> Tensor:
        return self.layout.to_cities(states[:, self.layout.nodes :])


def temperature_range(layout: Layout) -> tuple[float, float]:
    """From how much a node loses by taking its fifth neighbour for its first.

    That ignores a constant added to all lengths, and the quantiles ignore outliers.
    """
    lengths = layout.measure(layout.distances, layout.nearest.clamp(min=0)).numpy()
    usable = (layout.nearest.numpy() >= 0) & (np.abs(lengths) < layout.missing_length)
    # Ties are common in matrices, so take the farthest where the fifth is no farther.
    for count in (5, None):
        near, known = lengths[:, :count], usable[:, :count]
        losses = near.max(1, initial=-np.inf, where=known) - near.min(
            1, initial=np.inf, where=known
        )
        if (losses > 0).any():
            low, high = np.quantile(losses[losses > 0], [0.25, 0.75])
            return 0.5 * float(high), 0.05 * float(low)
    return 1.0, 1.0


class Legs(NamedTuple):
    distances: Any
    nodes: int
    lengths: Array


@rule
def _add_legs(job: Legs, state: Array, chain: int, worker: int) -> None:
    """Task: a tour's length without its fixed edges. One lane adds, so that devices agree."""
    if lane() == 0:
        total = 0.0
        for k in range(job.nodes if job.nodes > 1 else 0):
            leg = distance(
                job.distances, state[u32(k)], state[u32(k + 1 if k + 1 < job.nodes else 0)]
            )
            total += leg if leg > -1e308 else 0.0
        job.lengths[chain] = total
