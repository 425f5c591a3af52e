"""Descent to a local optimum, region by region, so that a huge tour takes many short launches."""

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing import costs
from torchopt.annealing.crossover import LocalSearch
from torchopt.kernels.lanes import Array, lane, sync, u64
from torchopt.kernels.launch import launch, worker_count
from torchopt.kernels.rules import rule
from torchopt.problems.tsp.eax.child import CHILD_SIZE, JOINS, at, become
from torchopt.problems.tsp.geometry.layout import Layout
from torchopt.problems.tsp.geometry.neighbours import TourGraph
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
VISITS_A_UNIT = 200
MOST_SEARCHES = 32  # for each node: rounding could otherwise trade false gains for ever
LANES_A_CORE = 25  # an estimate: how much slower one lane of a GPU searches than a core


class LinKernighan(LocalSearch):
    def __init__(self, layout: Layout, graph: TourGraph) -> None:
        self.graph, self.cpu_graph = graph, layout.graph(CPU)
        self.parts = -(-graph.nodes // REGION)
        self.seconds_per_chain = costs.tour_descent(graph.nodes)
        # Fixed edges, missing roads and a path's dummy say nothing of a node's surroundings.
        lengths, is_stop = layout.lengths, layout.candidates >> int(layout.doubled) < layout.stops
        real = (lengths.abs() < layout.missing_length) & is_stop
        self.shortest = lengths.where(real, lengths[:, -1:]).amin(1)
        spreads = lengths.where(real, -torch.inf).amax(1) - self.shortest
        sizes = spreads[spreads > 0].numpy() if (spreads > 0).any() else np.ones(1)
        self.unit = float(sizes.clip(max=np.quantile(sizes, 0.9)).mean())

    def workers(self, chains: int) -> int:
        return worker_count(self._device(chains))

    def _device(self, chains: int) -> torch.device:
        """A search is serial, so a GPU pays only for many chains."""
        return self.graph.lengths.device if chains > LANES_A_CORE * worker_count(CPU) else CPU

    def descend(self, states: Tensor, energies: Tensor, parts: range, effort: float) -> None:
        n, device = self.graph.nodes, self._device(len(states))
        workers = min(worker_count(device), len(states))
        tours, lengths = states.to(device), energies.to(device)

        def scratch(size: int, dtype: torch.dtype = torch.int32) -> Tensor:
            return tours.new_empty(workers, size, dtype=dtype)

        job = ChainSearch(  # type: ignore[call-arg]
            graph=self.graph if device.type == "cuda" else self.cpu_graph,
            shortest=self.shortest.to(device),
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
            job = job._replace(
                first_node=n * part // self.parts, last_node=n * (part + 1) // self.parts
            )
            launch(descend, job, tours, hot_rows=True, workers=workers)
        states.copy_(tours)
        energies.copy_(lengths)


@rule
def descend(job: ChainSearch, state: Array, row: int, worker: int) -> None:
    """Task: search from each node of a region, and again from those that a move touches.

    One lane searches, and all rewrite the tour. Nodes of later regions wait for their turn.
    """
    n, child = job.graph.nodes, job.child[worker]
    queue, marks = job.queue[worker], job.marks[worker]
    head, tail = 0, 0
    for position in range(n if lane() == 0 else 0):
        if job.first_node <= at(state, position) < job.last_node:
            tail = _enqueue(queue, marks, tail, at(state, position))
    most = MOST_SEARCHES * tail
    while True:
        if lane() == 0:
            count, gain = 0, 0.0
            while head < tail and not gain > 0:
                anchor, head = at(queue, head % n), head + 1
                marks[u64(anchor)] = 0
                for side in range(2 if head < most else 0):
                    if not gain > 0:
                        count, gain = search(job, state, worker, anchor, 2 * side - 1)
            count = count if gain > 0 else 0
            for k in range(2 * count):
                if at(child, JOINS + k) < job.last_node:
                    tail = _enqueue(queue, marks, tail, at(child, JOINS + k))
            job.energies[row] -= gain if count else 0.0
            child[0] = count
        sync()
        count = at(child, 0)
        if count == 0:
            break
        become(state, job.spare[worker], child, count, n)


@rule
def _enqueue(queue: Array, marks: Array, tail: int, node: int) -> int:
    if marks[u64(node)]:
        return tail
    queue[u64(tail % len(queue))], marks[u64(node)] = node, QUEUED
    return tail + 1
