"""Descent to a local optimum, region by region, so that a huge tour takes many short launches.

The search is serial, and would use one lane of a GPU's warp. So it always runs on the CPU.
"""

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.crossover import LocalSearch
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, u64
from torchopt.kernels.launch import launch, worker_count
from torchopt.problems.tsp.eax.child import CHILD_SIZE, JOINS, become
from torchopt.problems.tsp.geometry.layout import Layout
from torchopt.problems.tsp.geometry.positions import at
from torchopt.problems.tsp.lin_kernighan.chains import COLUMNS, DEEPEST
from torchopt.problems.tsp.lin_kernighan.search import (
    MOST_OFFERS,
    MOST_VISITS,
    QUEUED,
    ChainSearch,
    search,
)
from torchopt.runtime.devices import CPU

REGION = 8192  # nodes, which are numbered along the map
VISITS_A_UNIT = 200  # see `ChainSearch.effort`
MOST_SEARCHES = 32  # for each node: rounding could otherwise trade false gains for ever


class LinKernighan(LocalSearch):
    """Runs a Lin-Kernighan descent on each tour, always on the CPU's threads."""

    def __init__(self, layout: Layout) -> None:
        self.graph, n = layout.graph(CPU), layout.nodes
        self.parts = -(-n // REGION)
        self.seconds_per_chain = 9e-6 * n * (1 + n / 700_000)
        # Fixed edges, missing roads and a path's dummy say nothing of a node's surroundings.
        lengths, is_stop = layout.lengths, layout.candidates >> int(layout.doubled) < layout.stops
        real = (lengths.abs() < layout.missing_length) & is_stop
        self.shortest = lengths.where(real, lengths[:, -1:]).amin(1)
        spreads = lengths.where(real, -torch.inf).amax(1) - self.shortest
        sizes = spreads[spreads > 0].numpy() if (spreads > 0).any() else np.ones(1)
        self.unit = float(sizes.clip(max=np.quantile(sizes, 0.9)).mean())

    def workers(self, chains: int) -> int:
        return worker_count(CPU)

    def descend(self, states: Tensor, energies: Tensor, parts: range, effort: float) -> None:
        n, workers = self.graph.nodes, min(worker_count(CPU), len(states))
        tours, lengths = states.cpu(), energies.cpu()

        def scratch(size: int, dtype: torch.dtype = torch.int32) -> Tensor:
            return tours.new_empty(workers, size, dtype=dtype)

        job = ChainSearch(
            graph=self.graph,
            shortest=self.shortest,
            unit=self.unit,
            effort=float(VISITS_A_UNIT * effort),
            first_node=0,
            last_node=0,
            energies=lengths,
            marks=scratch(n, torch.uint8).zero_(),
            queue=scratch(n, states.dtype),
            spare=scratch(n, states.dtype),
            tree=scratch((MOST_VISITS + 2) * COLUMNS),
            chain=scratch(DEEPEST + 1),
            offers=scratch(3 * MOST_OFFERS),
            gains=scratch(MOST_OFFERS, torch.float64),
            heap=scratch(MOST_OFFERS, torch.int64),
            child=scratch(CHILD_SIZE),
        )
        for part in parts:
            first, last = n * part // self.parts, n * (part + 1) // self.parts
            launch(descend, job._replace(first_node=first, last_node=last), tours, workers=workers)
        states.copy_(tours)
        energies.copy_(lengths)


@device_function
def descend(job: ChainSearch, state: Array, row: int, worker: int) -> None:
    """Search for improving moves from each node of a region, and from those that a move touches.

    Nodes of later regions wait for their turn.
    """
    n, child = job.graph.nodes, job.child[worker]
    queue, marks = job.queue[worker], job.marks[worker]
    head, tail = 0, 0
    for position in range(n):
        if job.first_node <= at(state, position) < job.last_node:
            tail = _enqueue(queue, marks, tail, at(state, position))
    most = MOST_SEARCHES * tail
    while head < tail:
        anchor, head = at(queue, head % n), head + 1
        marks[u64(anchor)] = 0
        for side in range(2 if head < most else 0):
            count, gain = search(job, state, worker, anchor, 2 * side - 1)
            if gain > 0:
                become(state, job.spare[worker], child, count, n)
                job.energies[row] -= gain
                for k in range(2 * count):
                    if at(child, JOINS + k) < job.last_node:
                        tail = _enqueue(queue, marks, tail, at(child, JOINS + k))
                break


@device_function
def _enqueue(queue: Array, marks: Array, tail: int, node: int) -> int:
    """Add a node to the circular queue unless it is there, and return the new tail."""
    if marks[u64(node)]:
        return tail
    queue[u64(tail % len(queue))], marks[u64(node)] = node, QUEUED
    return tail + 1
