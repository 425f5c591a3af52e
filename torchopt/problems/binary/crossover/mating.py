"""One mating: a chain takes connected patches from several partners.

Where the chain and its partners differ, neighbouring spins that differ from the same partners form
a *block*. Flipping whole blocks is a far smaller problem, with few of the barriers that single
flips meet (J. Houdayer and O. C. Martin, "Renormalization for discrete optimization", 1999). It is
annealed, and the chain takes each connected *patch* of flipped blocks that loses nothing.
"""

from typing import NamedTuple

from torchopt.kernels.draws import below, draw
from torchopt.kernels.jit import device_function, method
from torchopt.kernels.lanes import (
    Array,
    add_at,
    i32,
    lane,
    lane_sum,
    lanes,
    sync,
    times,
    u32,
    u64,
)
from torchopt.problems.binary.crossover.blocks import (
    ENDS,
    LABELS,
    SIGNS,
    SPARE,
    STARTS,
    Blocks,
    Sweep,
)
from torchopt.problems.binary.crossover.parallel import contract_in_parallel, sweep_in_parallel
from torchopt.problems.binary.crossover.serial import contract_serially, sweep_serially
from torchopt.problems.binary.crossover.union_find import root_of, unite


class Matings(NamedTuple):
    starts: Array  # of each vertex's row in the spin graph
    columns: Array
    weights: Array  # rounded so that their sums are exact, in whatever order lanes add them
    quantiles: Array
    has_biases: int
    hot: float
    cold: float
    parents: Array  # [chains, vertices]: a byte for each spin
    first_chain: int
    seed: int
    partners: int
    effort: int  # proposals in the blocks' anneal, for each spin in them
    integers: Array  # [workers, INTEGER_ROWS, vertices + 1]
    fields: Array  # [workers, vertices + 1]
    block_columns: Array  # [workers, edges + 1]
    block_weights: Array

    SCRATCH = ("integers", "fields", "block_columns", "block_weights")  # type: ignore[misc]

    def contract(self, spins: Array, rows: Array, blocks: Blocks) -> tuple[int, int]:
        return contract_serially(self, spins, rows, blocks)

    def sweep_blocks(self, rows: Array, blocks: Blocks, count: int, sweep: Sweep) -> None:
        sweep_serially(rows, blocks, count, sweep)


class WarpMatings(Matings):
    """Runs the same matings on a GPU, where the lanes of a warp share each one."""

    MOST_REGISTERS = 64

    def contract(self, spins: Array, rows: Array, blocks: Blocks) -> tuple[int, int]:
        return contract_in_parallel(self, spins, rows, blocks)

    def sweep_blocks(self, rows: Array, blocks: Blocks, count: int, sweep: Sweep) -> None:
        sweep_in_parallel(rows, blocks, count, sweep)


@method
def contract(job: Matings, spins: Array, rows: Array, blocks: Blocks) -> tuple[int, int]:
    return job.contract(spins, rows, blocks)


@method
def sweep_blocks(job: Matings, rows: Array, blocks: Blocks, count: int, sweep: Sweep) -> None:
    job.sweep_blocks(rows, blocks, count, sweep)


@device_function
def mate(job: Matings, spins: Array, chain: int, worker: int) -> None:
    """Mate one chain with its partners, in place. Spins on which all agree stay as they are."""
    key, rows = draw(job.seed, job.first_chain + chain), job.integers[worker]
    labels, signs = rows[LABELS], rows[SIGNS]
    columns, weights = job.block_columns[worker], job.block_weights[worker]
    blocks = rows[STARTS], rows[ENDS], columns, weights, job.fields[worker]
    _mark_differences(job, spins, job.first_chain + chain, key, labels)
    count, differing = contract(job, spins, rows, blocks)
    sweeps = min(job.effort * differing // count, 4 * count)
    _anneal(job, rows, blocks, count, draw(key, 0), sweeps)
    _undo_bad_patches(blocks, count, signs, rows[SPARE])
    for vertex in range(lane(), len(spins), lanes()):
        spins[u64(vertex)] ^= signs[u32(labels[u64(vertex)])] < 0


@device_function
def _mark_differences(job: Matings, spins: Array, chain: int, key: int, labels: Array) -> None:
    """Label each vertex with minus a bit mask of the partners that differ from the chain there."""
    chains = job.parents.shape[0]
    for vertex in range(lane(), len(labels), lanes()):
        labels[u64(vertex)] = 0
    sync()
    for partner in range(job.partners):
        theirs = job.parents[(chain + 1 + below(draw(key, 1 + partner), chains - 1)) % chains]
        distance = i32(0)
        for vertex in range(lane(), len(spins), lanes()):
            distance = i32(distance + (spins[u64(vertex)] ^ theirs[u64(vertex)]))
        # Without biases, a state and its mirror image are the same solution.
        mirrored = i32((2 * lane_sum(distance) > len(spins)) & (job.has_biases == 0))
        for vertex in range(1 + lane(), len(spins), lanes()):
            differs = spins[u64(vertex)] ^ theirs[u64(vertex)] ^ mirrored
            labels[u64(vertex)] = 2 * labels[u64(vertex)] - differs
    sync()


@device_function
def _anneal(job: Matings, rows: Array, blocks: Blocks, count: int, key: int, sweeps: int) -> None:
    for block in range(lane(), count, lanes()):
        rows[SIGNS, u64(block)] = 1
    sync()
    for made in range(sweeps + 2):  # the last two only descend
        temperature = job.cold + times(job.hot - job.cold, (sweeps - made) / max(sweeps, 1))
        temperature = temperature if made < sweeps else 0.0
        sweep_blocks(job, rows, blocks, count, (draw(key, made), temperature, job.quantiles))


@device_function
def _undo_bad_patches(blocks: Blocks, count: int, signs: Array, parents: Array) -> None:
    """Flip back each connected set of flipped blocks that raises the energy."""
    starts, ends, columns, weights, gains = blocks
    for block in range(lane(), count, lanes()):
        parents[u64(block)], gains[u64(block)] = block, 0.0
    sync()
    for block in range(1 + lane(), count, lanes()):
        if signs[u64(block)] < 0:
            gain = 0.0
            for k in range(starts[u64(block)], ends[u64(block)]):
                other = columns[u64(k)]
                if signs[u32(other)] > 0:
                    gain += weights[u64(k)]
                elif other < block:
                    unite(parents, other, block)
            gains[u64(block)] = gain
    sync()
    for block in range(1 + lane(), count, lanes()):
        if parents[u64(block)] != block:
            add_at(gains, root_of(parents, block), gains[u64(block)])
    sync()
    for block in range(1 + lane(), count, lanes()):
        if gains[u32(root_of(parents, block))] < 0:
            signs[u64(block)] = 1
    sync()
