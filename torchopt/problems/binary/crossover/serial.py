"""Build and sweep the graph of blocks with one lane, as suits a CPU."""

from typing import Any

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import (
    Array,
    i64,
    u32,
    u64,
)
from torchopt.problems.binary.crossover.blocks import (
    LABELS,
    QUEUE,
    SIGNS,
    SPARE,
    Blocks,
    Sweep,
    least_gain,
)


@device_function
def contract_serially(graph: Any, spins: Array, rows: Array, blocks: Blocks) -> tuple[int, int]:
    """Group the differing vertices into blocks. Return how many there are of each."""
    count, differing = _search(graph, spins, rows[LABELS], rows[QUEUE], blocks)
    _merge_edges(blocks, count, rows[LABELS], rows[SPARE])
    return count, differing


@device_function
def sweep_serially(rows: Array, blocks: Blocks, count: int, sweep: Sweep) -> None:
    """Try to flip each block in turn."""
    (starts, ends, columns, weights, fields), signs = blocks, rows[SIGNS]
    for block in range(1, count):
        sign = signs[u64(block)]
        if fields[u64(block)] * sign >= least_gain(sweep, block):
            signs[u64(block)], change = -sign, 2.0 * sign
            for k in range(starts[u64(block)], ends[u64(block)]):
                fields[u32(columns[u64(k)])] -= change * weights[u64(k)]


@device_function
def _search(
    graph: Any, spins: Array, labels: Array, queue: Array, blocks: Blocks
) -> tuple[int, int]:
    """Find the blocks by breadth-first search, and list the edges that leave each one.

    The search has no branch to mispredict: it always writes, and moves on only if the entry counts.
    """
    starts, _, columns, weights, _ = blocks
    count, edges, differing = i64(1), i64(0), i64(0)
    for seed in range(len(spins)):
        mark = labels[seed]
        if mark < 0:
            starts[count], queue[0], labels[seed] = edges, seed, count
            head, tail = i64(0), i64(1)
            while head < tail:
                vertex = u64(queue[u64(head)])
                head += 1
                for k in range(graph.starts[vertex], graph.starts[vertex + u64(1)]):
                    other = u32(graph.columns[u64(k)])
                    label = labels[other]
                    joins = label == mark
                    labels[other] = count if joins else label
                    queue[u64(tail)], columns[u64(edges)] = other, other
                    sign = 1 - 2 * (spins[vertex] ^ spins[other])
                    weights[u64(edges)] = graph.weights[u64(k)] * sign
                    tail += joins
                    edges += (label != mark) & (label != count)
            count += 1
            differing += tail
    starts[count] = edges
    return count, differing


@device_function
def _merge_edges(blocks: Blocks, count: int, labels: Array, places: Array) -> None:
    """Leave one edge between any two blocks, and add up the fields."""
    starts, ends, columns, weights, fields = blocks
    for block in range(count):
        places[block], fields[block] = -1, 0.0
    edges = i64(0)
    for block in range(1, count):
        begun, field = edges, 0.0
        for k in range(starts[block], starts[block + 1]):
            other, weight = u32(labels[u32(columns[u64(k)])]), weights[u64(k)]
            is_new = places[other] < begun
            place = u64(edges if is_new else i64(places[other]))
            weights[u64(edges)] = 0.0
            columns[place], places[other] = other, place
            weights[place] += weight
            edges += is_new
            field += weight
        starts[block], ends[block], fields[block] = begun, edges, field
