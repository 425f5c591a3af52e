"""One mating: a chain takes connected patches from several partners.

Where the chain and its partners differ, neighbouring spins that differ from the same partners form
a *block*. Flipping whole blocks is a far smaller problem, with few of the barriers that single
flips meet (J. Houdayer and O. C. Martin, "Renormalization for discrete optimization", 1999). It is
annealed, and the chain takes each connected *patch* of flipped blocks that loses nothing.
"""

from typing import NamedTuple

from torchopt.kernels.draws import below, draw
from torchopt.kernels.lanes import Array, i32, i64, times, u32, u64
from torchopt.kernels.rules import rule
from torchopt.problems.binary.spins import QUANTILE_BITS, quick_draw

INTEGER_ROWS = 5
LABELS, QUEUE, STARTS, PLACES, SIGNS = range(INTEGER_ROWS)

Graph = tuple[Array, Array, Array]  # of the blocks: the starts of their rows, columns and weights


class Matings(NamedTuple):
    starts: Array  # of each vertex's row in the spin graph
    columns: Array
    weights: Array
    quantiles: Array
    has_biases: int
    hot: float
    cold: float
    parents: Array  # [chains, vertices]: a byte for each spin
    first_chain: int
    seed: int
    partners: int
    effort: int  # proposals in the blocks' anneal, for each spin in them
    gains: Array
    integers: Array  # [workers, INTEGER_ROWS, vertices + 1]
    fields: Array  # [workers, vertices + 1]
    block_columns: Array  # [workers, edges + 1]
    block_weights: Array

    SCRATCH = ("integers", "fields", "block_columns", "block_weights")  # type: ignore[misc]


@rule
def mate(job: Matings, spins: Array, chain: int, worker: int) -> None:
    """Task, for one lane. Block 0 is all that the partners agree on, and stays as it is."""
    key, rows = draw(job.seed, job.first_chain + chain), job.integers[worker]
    labels, queue, signs, fields = rows[LABELS], rows[QUEUE], rows[SIGNS], job.fields[worker]
    graph = rows[STARTS], job.block_columns[worker], job.block_weights[worker]
    _mark_differences(job, spins, job.first_chain + chain, key, labels)
    blocks, differing = _find_blocks(job, spins, labels, queue, graph)
    _merge_edges(graph, blocks, labels, rows[PLACES], fields)
    sweeps = min(job.effort * differing // blocks, 4 * blocks)
    _anneal(job, graph, blocks, draw(key, 0), sweeps, fields, signs)
    job.gains[chain] = _keep_good_patches(graph, blocks, signs, queue)
    for vertex in range(len(spins)):
        spins[vertex] ^= signs[u32(labels[vertex])] < 0


@rule
def _mark_differences(job: Matings, spins: Array, chain: int, key: int, labels: Array) -> None:
    """A vertex's label becomes negative, with a bit for each partner that differs there."""
    chains = job.parents.shape[0]
    for vertex in range(len(spins)):
        labels[vertex] = 0
    for partner in range(job.partners):
        theirs = job.parents[(chain + 1 + below(draw(key, 1 + partner), chains - 1)) % chains]
        distance = i32(0)
        for vertex in range(len(spins)):
            distance = i32(distance + (spins[vertex] ^ theirs[vertex]))
        mirrored = i32(2 * distance > len(spins) and not job.has_biases)
        for vertex in range(1, len(spins)):
            differs = spins[u64(vertex)] ^ theirs[u64(vertex)] ^ mirrored
            labels[u64(vertex)] = 2 * labels[u64(vertex)] - differs


@rule
def _find_blocks(
    job: Matings, spins: Array, labels: Array, queue: Array, graph: Graph
) -> tuple[int, int]:
    """Label each vertex with its block, and list the edges that leave each block.

    An edge's weight becomes what flipping one end would gain. The search has no branch to
    mispredict: it always writes, and moves on only if the entry counts.
    """
    starts, ends, weights = graph
    blocks, edges, differing = i64(1), i64(0), i64(0)
    for seed in range(len(spins)):
        mark = labels[seed]
        if mark < 0:
            starts[blocks], queue[0], labels[seed] = edges, seed, blocks
            head, tail = i64(0), i64(1)
            while head < tail:
                vertex = u64(queue[u64(head)])
                head += 1
                for k in range(job.starts[vertex], job.starts[vertex + u64(1)]):
                    other = u32(job.columns[u64(k)])
                    label = labels[other]
                    joins = label == mark
                    labels[other] = blocks if joins else label
                    queue[u64(tail)], ends[u64(edges)] = other, other
                    sign = 1 - 2 * (spins[vertex] ^ spins[other])
                    weights[u64(edges)] = job.weights[u64(k)] * sign
                    tail += joins
                    edges += (label != mark) & (label != blocks)
            blocks += 1
            differing += tail
    starts[blocks] = edges
    return blocks, differing


@rule
def _merge_edges(graph: Graph, blocks: int, labels: Array, places: Array, fields: Array) -> None:
    """Leave one edge between two blocks. A block's field is what flipping it would gain."""
    starts, columns, weights = graph
    for block in range(blocks):
        places[block], fields[block] = -1, 0.0
    edges, first = i64(0), i64(0)
    for block in range(1, blocks):
        last, begun, field = i64(starts[block + 1]), edges, 0.0
        for k in range(first, last):
            other, weight = u32(labels[u32(columns[u64(k)])]), weights[u64(k)]
            is_new = places[other] < begun
            place = u64(edges if is_new else i64(places[other]))
            weights[u64(edges)] = 0.0
            columns[place], places[other] = other, place
            weights[place] += weight
            edges += is_new
            field += weight
        starts[block], fields[block], first = begun, field, last
    starts[blocks] = edges


@rule
def _anneal(
    job: Matings, graph: Graph, blocks: int, key: int, sweeps: int, fields: Array, signs: Array
) -> None:
    starts, columns, weights = graph
    for block in range(blocks):
        signs[block] = 1
    for sweep in range(sweeps + 2):  # the last two only descend
        temperature = job.cold + times(job.hot - job.cold, (sweeps - sweep) / max(sweeps, 1))
        temperature = temperature if sweep < sweeps else 0.0
        stream = draw(key, sweep)
        for block in range(1, blocks):
            bits, sign = quick_draw(stream, block), signs[u64(block)]
            affordable = times(temperature, job.quantiles[bits >> u64(64 - QUANTILE_BITS)])
            if fields[u64(block)] * sign >= -affordable:
                signs[u64(block)], change = -sign, 2.0 * sign
                for k in range(starts[u64(block)], starts[u64(block + 1)]):
                    fields[u32(columns[u64(k)])] -= change * weights[u64(k)]


@rule
def _keep_good_patches(graph: Graph, blocks: int, signs: Array, queue: Array) -> float:
    """Flip back each patch that raises the energy, and return what the rest gain."""
    starts, columns, weights = graph
    total = 0.0
    for seed in range(1, blocks):
        if signs[seed] == -1:
            queue[0], signs[seed], head, tail, gain = seed, -2, 0, 1, 0.0
            while head < tail:
                block = queue[head]
                head += 1
                for k in range(starts[block], starts[block + 1]):
                    other = u32(columns[u64(k)])
                    if signs[other] == -1:
                        queue[tail], signs[other] = other, -2
                        tail += 1
                    elif signs[other] > 0:
                        gain += weights[u64(k)]
            if gain < 0:
                for k in range(tail):
                    signs[queue[k]] = 1
            total += max(gain, 0.0)
    return total
