"""Tours on the fused engine, with the default moves."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.steppers.fused.model import FusedModel
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, lane, lanes
from torchopt.kernels.launch import launch
from torchopt.problems.tsp.geometry.distances import distance
from torchopt.problems.tsp.geometry.layout import Layout
from torchopt.problems.tsp.geometry.positions import after, at
from torchopt.problems.tsp.moves.local import (
    ANY_RUN,
    SITES_A_NODE,
    TWO_OPT,
    VARIANTS,
    NeighbourMoves,
)
from torchopt.problems.tsp.starts.nearest import nearest_neighbour_states

PARTIAL_SUMS = 32  # of a tour's length: one for each lane of a warp
KINDS = (TWO_OPT, 1, TWO_OPT, 2)
DIRECTED_KINDS = (2, ANY_RUN, 4, ANY_RUN)  # a stop is two nodes, and no path may be turned round


class TourModel(FusedModel):
    """Holds each tour as its nodes in order, and then each node's position."""

    in_order = True
    variants = VARIANTS

    def __init__(self, layout: Layout, device: torch.device) -> None:
        self.layout, self.device = layout, device
        kinds = torch.tensor(DIRECTED_KINDS if layout.doubled else KINDS, device=device).int()
        self.graph = layout.graph(device)
        self.moves = NeighbourMoves._make([*self.graph, kinds])
        self.sweep = self.sites = SITES_A_NODE * layout.nodes
        self.ample_sweeps = 100.0 * layout.nodes
        self.hot, self.cold = temperature_range(layout)

    def starts(self, chains: range, seed: int) -> Tensor:
        return nearest_neighbour_states(self.layout, chains, seed).to(self.device)

    def energies(self, states: Tensor) -> Tensor:
        sums = torch.empty(len(states), PARTIAL_SUMS, dtype=torch.float64, device=states.device)
        launch(_add_legs, Legs(self.moves.distances, self.layout.nodes, sums), states)
        # NumPy adds the parts in the same order for both devices.
        lengths = sums.cpu().numpy().sum(1) + self.layout.fixed_length
        return torch.from_numpy(lengths).to(states.device)

    def encode(self, solutions: Tensor) -> Tensor:
        tours = self.layout.to_nodes(solutions)
        return torch.cat([tours, tours.argsort(1)], 1).to(self.layout.dtype)

    def decode(self, states: Tensor) -> Tensor:
        return self.layout.to_cities(states[:, self.layout.nodes :])


def temperature_range(layout: Layout) -> tuple[float, float]:
    """Return the hot and cold temperatures for annealing a tour.

    They follow from how much a node loses by taking its fifth neighbour for its first. That
    ignores a constant added to all lengths, and the quantiles ignore outliers.
    """
    lengths = layout.measure(layout.distances, layout.nearest.clamp(min=0)).numpy()
    usable = (layout.nearest.numpy() >= 0) & (np.abs(lengths) < layout.missing_length)
    # Ties are common in matrices, so take the farthest where the fifth is no farther.
    for count in (5, None):
        near, known = lengths[:, :count], usable[:, :count]
        farthest = near.max(1, initial=-np.inf, where=known)
        losses = farthest - near.min(1, initial=np.inf, where=known)
        if (losses > 0).any():
            low, high = np.quantile(losses[losses > 0], [0.25, 0.75])
            return 0.5 * float(high), 0.05 * float(low)
    return 1.0, 1.0


class Legs(NamedTuple):
    distances: Any
    nodes: int
    sums: Array  # [chains, PARTIAL_SUMS]


@device_function
def _add_legs(job: Legs, state: Array, chain: int, worker: int) -> None:
    """Add up the lengths of a tour's edges in several parts, leaving out its fixed edges."""
    n = job.nodes if job.nodes > 1 else 0
    for part in range(lane(), PARTIAL_SUMS, lanes()):
        total = 0.0
        for k in range(n * part // PARTIAL_SUMS, n * (part + 1) // PARTIAL_SUMS):
            leg = distance(job.distances, at(state, k), at(state, after(k, n)))
            total += leg if leg > -math.inf else 0.0
        job.sums[chain, part] = total
