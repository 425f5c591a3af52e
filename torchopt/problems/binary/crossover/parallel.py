"""Build and sweep the graph of blocks with all the lanes of a warp.

The blocks, fields and flips are the same as those of `serial`. Edges between two blocks are not
merged, and their order in a row is not fixed.
"""

from typing import Any

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import (
    Array,
    add_at,
    count_lanes,
    first_lane,
    from_lane,
    i32,
    i64,
    lane,
    lanes,
    min_at,
    sync,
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
from torchopt.problems.binary.crossover.union_find import root_of, unite

SHORT_ROW = 8  # edges. One lane flips a block with so few; all lanes share a longer row


@device_function
def contract_in_parallel(graph: Any, spins: Array, rows: Array, blocks: Blocks) -> tuple[int, int]:
    """Group the differing vertices into blocks by union-find, with all lanes working together."""
    labels, queue, parents = rows[LABELS], rows[QUEUE], rows[SPARE]
    differing = _list_marked(labels, queue, parents)
    for k in range(lane(), differing, lanes()):
        vertex = u32(queue[u64(k)])
        for edge in range(graph.starts[vertex], graph.starts[u32(vertex + 1)]):
            other = u32(graph.columns[u64(edge)])
            if other < vertex and labels[other] == labels[vertex]:
                unite(parents, other, vertex)
    sync()
    count = _number_roots(labels, queue, differing, parents, blocks)
    _reserve_rows(graph, rows, differing, blocks, count)
    for k in range(lane(), differing, lanes()):
        _list_outer_edges(graph, spins, rows, u32(queue[u64(k)]), blocks)
    sync()
    return count, differing


@device_function
def sweep_in_parallel(rows: Array, blocks: Blocks, count: int, sweep: Sweep) -> None:
    """Sweep the blocks a warp at a time, flipping together those that do not affect each other."""
    fields, signs, next_neighbours = blocks[4], rows[SIGNS], rows[SPARE]
    for first in range(1, count, lanes()):
        mine, end = i32(first + lane()), i32(min(first + lanes(), count))
        block, decided = u32(min(mine, end - 1)), i32(first)
        least, sign, affected = least_gain(sweep, block), signs[block], next_neighbours[block]
        sync()
        while decided < end:
            wants = (decided <= mine) & (mine < end) & (fields[block] * sign >= least)
            decided = _least_over_lanes(i32(min(affected, end) if wants else end))
            flips = wants & (mine < decided)
            if flips:
                signs[block] = -sign
            _apply_flips(blocks, block, flips, -2.0 * sign)
            sync()


@device_function
def _least_over_lanes(value: int) -> int:
    for step in range(5):
        value = min(value, from_lane(value, i32(lane() ^ 1 << step)))
    return value


@device_function
def _apply_flips(blocks: Blocks, block: int, flips: bool, change: float) -> None:
    """Update the fields next to each lane's block, if that block flips."""
    starts, ends, columns, weights, fields = blocks
    start, end = starts[block], ends[block]
    is_long = flips & (end - start > SHORT_ROW)
    for k in range(start, end if flips & (end - start <= SHORT_ROW) else start):
        add_at(fields, u32(columns[u64(k)]), change * weights[u64(k)])
    owner = first_lane(is_long)
    while owner >= 0:
        theirs = from_lane(change, i32(owner))
        for k in range(from_lane(start, i32(owner)) + lane(), from_lane(end, i32(owner)), lanes()):
            add_at(fields, u32(columns[u64(k)]), theirs * weights[u64(k)])
        owner = first_lane(is_long & (lane() > owner))


@device_function
def _list_marked(labels: Array, queue: Array, parents: Array) -> int:
    """Put the marked vertices in `queue`, each in a set of its own, and return their number."""
    differing = i64(0)
    for first in range(0, len(labels), lanes()):
        vertex = min(first + lane(), len(labels) - 1)  # the last label is spare, and 0
        is_marked = labels[u64(vertex)] < 0
        place, found = count_lanes(is_marked)
        if is_marked:
            queue[u64(differing + place)], parents[u64(vertex)] = vertex, vertex
        differing += found
    sync()
    return differing


@device_function
def _number_roots(
    labels: Array, queue: Array, differing: int, parents: Array, blocks: Blocks
) -> int:
    """Label the root of each set with the number of a new, empty block."""
    _, ends, _, _, fields = blocks
    count = i64(1)
    for first in range(0, differing, lanes()):
        vertex = queue[u64(min(first + lane(), differing - 1))]
        is_root = (first + lane() < differing) & (parents[u32(vertex)] == vertex)
        place, found = count_lanes(is_root)
        if is_root:
            block = u64(count + place)
            labels[u32(vertex)], ends[block], fields[block] = count + place, 0, 0.0
        count += found
    sync()
    return count


@device_function
def _reserve_rows(graph: Any, rows: Array, differing: int, blocks: Blocks, count: int) -> None:
    """Give each vertex its block's number, and each block an empty row for its edges."""
    (starts, ends, _, _, _), labels, queue, spare = blocks, rows[LABELS], rows[QUEUE], rows[SPARE]
    if lane() == 0:
        starts[0] = 0  # it counts the room that is taken, since block 0 has no row
    for k in range(lane(), differing, lanes()):
        vertex = u32(queue[u64(k)])
        block = labels[u32(root_of(spare, vertex))]
        labels[vertex] = block
        add_at(ends, block, i32(graph.starts[u32(vertex + 1)] - graph.starts[vertex]))
    sync()
    for block in range(1 + lane(), count, lanes()):
        start = add_at(starts, 0, ends[u64(block)])
        starts[u64(block)], ends[u64(block)], spare[u64(block)] = start, start, count
    sync()


@device_function
def _list_outer_edges(graph: Any, spins: Array, rows: Array, vertex: int, blocks: Blocks) -> None:
    """Append the edges from a vertex to other blocks to the row of its own block."""
    (_, ends, columns, weights, fields), labels = blocks, rows[LABELS]
    first, last, block = graph.starts[vertex], graph.starts[u32(vertex + 1)], labels[vertex]
    outer, field, nearest = i32(0), 0.0, i32(len(labels))
    for edge in range(first, last):
        outer = i32(outer + (labels[u32(graph.columns[u64(edge)])] != block))
    place = add_at(ends, block, outer)
    for edge in range(first, last):
        other = u32(graph.columns[u64(edge)])
        label = labels[other]
        weight = graph.weights[u64(edge)] * (1 - 2 * (spins[vertex] ^ spins[other]))
        if label != block:
            columns[u32(place)], weights[u32(place)] = label, weight
            place, field = i32(place + 1), field + weight
        if label > block:
            nearest = min(nearest, label)
    add_at(fields, block, field)
    min_at(rows[SPARE], block, nearest)
