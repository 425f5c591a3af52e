"""How many tours use each edge, and so how much entropy an edit costs the population."""

from typing import NamedTuple

from torchopt.kernels.lanes import Array, lane, lanes, u64
from torchopt.kernels.rules import rule
from torchopt.problems.tsp.eax.child import at

SLOTS = 8  # edges counted at a node; any more are rare, and are taken to be unused
BLOCK = 32  # nodes in a task


class EdgeCounts(NamedTuple):
    links: Array  # [tours, 2n]
    agreement: Array  # [blocks, BLOCK]: the sum of the squares of each node's counts


@rule
def count_edges(job: EdgeCounts, table: Array, block: int, worker: int) -> None:
    """Task: for a block of nodes, `SLOTS` pairs each of a higher neighbour and its count."""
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


@rule
def uses(table: Array, a: int, b: int) -> int:
    entry = _find(table, min(a, b), max(a, b))
    return at(table, entry + 1) if entry >= 0 else 0


@rule
def _find(table: Array, row: int, other: int) -> int:
    for entry in range(2 * SLOTS * row, 2 * SLOTS * (row + 1), 2):
        if at(table, entry) == other or at(table, entry) == 0:
            return entry
    return -1
