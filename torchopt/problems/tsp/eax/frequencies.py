"""How many tours use each edge, and so how much entropy an edit costs the population."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, lane, lanes, u64
from torchopt.kernels.launch import launch
from torchopt.problems.tsp.geometry.positions import at

SLOTS = 8  # edges counted at a node; any more are rare, and are taken to be unused
BLOCK = 32  # nodes in a task


class EdgeCounts(NamedTuple):
    links: Array  # [tours, 2n]
    agreement: Array  # [blocks, BLOCK]: the sum of the squares of each node's counts


def edge_counts(links: Tensor) -> tuple[Tensor, float]:
    """Return the table that `uses` reads, and how many edges two tours share on average."""
    blocks = -(-links.shape[1] // (2 * BLOCK))
    table = links.new_empty(blocks, BLOCK * 2 * SLOTS, dtype=torch.int32)
    agreement = table.new_empty(blocks, BLOCK, dtype=torch.int64)
    launch(count_edges, EdgeCounts(links, agreement), table)
    return table.view(-1), int(agreement.sum()) / len(links) ** 2


@device_function
def count_edges(job: EdgeCounts, table: Array, block: int, worker: int) -> None:
    """Count how many tours use each edge from a block of nodes to higher-numbered nodes."""
    first = block * BLOCK
    size = min(BLOCK, job.links.shape[1] // 2 - first)
    for k in range(lane(), BLOCK, lanes()):
        for entry in range(2 * SLOTS * k, 2 * SLOTS * (k + 1)):
            table[u64(entry)] = 0
    for tour in range(job.links.shape[0]):
        links = job.links[tour]
        for k in range(lane(), size, lanes()):
            for side in range(2):
                other = at(links, 2 * (first + k) + side)
                if other > first + k:
                    entry = _find(table, k, other)
                    if entry >= 0:
                        table[u64(entry)] = other
                        table[u64(entry + 1)] += 1
    for k in range(lane(), BLOCK, lanes()):
        squares = 0
        for entry in range(2 * SLOTS * k + 1, 2 * SLOTS * (k + 1), 2):
            squares += at(table, entry) * at(table, entry)
        job.agreement[block, k] = squares


@device_function
def uses(table: Array, a: int, b: int) -> int:
    """Return how many tours use the edge between two nodes."""
    entry = _find(table, min(a, b), max(a, b))
    return at(table, entry + 1) if entry >= 0 else 0


@device_function
def _find(table: Array, row: int, other: int) -> int:
    """Return the slot of `row` that holds `other`, or else the first empty one, or -1."""
    for entry in range(2 * SLOTS * row, 2 * SLOTS * (row + 1), 2):
        if at(table, entry) == other or at(table, entry) == 0:
            return entry
    return -1
