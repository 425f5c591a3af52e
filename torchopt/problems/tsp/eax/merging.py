"""Merging a converged population into its best tours, by pairs of cycles.

Breeding stalls while the tours still differ. Many cycles would shorten a tour but split it in two,
and only a second cycle, often far away and from another partner, joins it again cheaply. So the
cycles of many partners are put in a *pool*, and each that gains is tried alone, and then with
those that cross between its subtours. Only a few tours need this, so it runs on the CPU.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.kernels.draws import draw
from torchopt.kernels.jit import device_function, routine
from torchopt.kernels.lanes import Array, f64, i64, u64
from torchopt.kernels.launch import launch, worker_count
from torchopt.problems.tsp.eax.child import (
    CHILD_SIZE,
    MOST_CUTS,
    SUBTOURS,
    become,
    find_subtours,
    piece_at,
    set_exchange,
    sort_cuts,
)
from torchopt.problems.tsp.eax.cycles import Walks, edit_at, trace_cycles, walk_scratch
from torchopt.problems.tsp.eax.generation import links_of
from torchopt.problems.tsp.eax.repair import ROUNDING, repair
from torchopt.problems.tsp.geometry.distances import distance
from torchopt.problems.tsp.geometry.kdtree import insert_sorted
from torchopt.problems.tsp.geometry.neighbours import TourGraph
from torchopt.problems.tsp.geometry.positions import at
from torchopt.runtime.devices import CPU

POOL_CYCLES, POOL_EDITS = 1024, 2**14  # at most
LONGEST_CYCLE = MOST_CUTS // 4  # edits, so that a pair leaves room for its repair
SEEN_SLOTS = 8 * POOL_CYCLES  # of the hash table that keeps repeats out of the pool
CROSSINGS = 16  # tried with each cycle that gains
PASSES = 4  # over the pool, at most: each change of the tour lets other cycles fit
LONGEST_SCAN = 20_000  # nodes of a piece, in a repair


class Merge(NamedTuple):
    """Holds the arguments and scratch space of the kernel that merges tours."""

    graph: TourGraph
    own_links: Array  # [rows, 2n]
    partner_links: Array  # [partners, 2n]
    seeds: Array  # [rows]
    meetings: int  # with a partner, to fill the pool
    energies: Array
    # Each worker has a row of these.
    walks: Walks
    edits: Array  # [3 * POOL_EDITS]
    starts: Array  # [POOL_CYCLES + 1]: each cycle's first edit
    scales: Array  # [POOL_CYCLES]: the sum of the sizes of the edges that each cuts
    ranking: Array  # [POOL_CYCLES]: the cycles, by rising `costs`
    costs: Array  # [POOL_CYCLES]: what they would add to the tour's length, in that order
    seen: Array  # [SEEN_SLOTS]
    children: Array  # [2, CHILD_SIZE]
    spare: Array  # [n]


def merge_into(
    graph: TourGraph,
    states: Tensor,
    energies: Tensor,
    partners: Tensor,
    seeds: Tensor,
    meetings: int,
) -> None:
    """Improve `states` and their `energies` in place, with cycles from `partners`."""
    workers = min(worker_count(CPU), len(states))

    def scratch(*shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
        return states.new_empty(workers, *shape, dtype=dtype)

    job = Merge(
        graph=graph,
        own_links=links_of(states),
        partner_links=links_of(partners),
        seeds=seeds,
        meetings=meetings,
        energies=energies,
        walks=walk_scratch(states, workers),
        edits=scratch(3 * POOL_EDITS, dtype=states.dtype),
        starts=scratch(POOL_CYCLES + 1),
        scales=scratch(POOL_CYCLES, dtype=torch.float64),
        ranking=scratch(POOL_CYCLES),
        costs=scratch(POOL_CYCLES, dtype=torch.float64),
        seen=scratch(SEEN_SLOTS, dtype=torch.int64),
        children=scratch(2, CHILD_SIZE),
        spare=scratch(graph.nodes, dtype=states.dtype),
    )
    launch(merge, job, states, workers=workers)


@device_function
def merge(job: Merge, state: Array, row: int, worker: int) -> None:
    """Collect cycles from the partners, and apply those that shorten the tour `state`."""
    size = _fill_pool(job, row, worker)
    for _ in range(PASSES):
        before = job.energies[row]
        for rank in range(size):
            if job.costs[worker, rank] < 0 and _fits(job, worker, state, rank):
                count, gain = _child_with(job, worker, state, rank, size)
                if gain > 0:
                    become(
                        state, job.spare[worker], job.children[worker, 0], count, job.graph.nodes
                    )
                    job.energies[row] -= gain
        if job.energies[row] == before:
            break


@routine
def _fill_pool(job: Merge, row: int, worker: int) -> int:
    """Gather different cycles from the partners in turn, and return how many there are."""
    traced, spans = job.walks.edits[worker], job.walks.spans[worker]
    for slot in range(SEEN_SLOTS):
        job.seen[worker, slot] = 0
    size = job.starts[worker, 0] = 0
    for meeting in range(job.meetings):
        theirs = job.partner_links[meeting % job.partner_links.shape[0]]
        key = draw(job.seeds[row], meeting)
        children, _ = trace_cycles(job.walks, worker, job.own_links[row], theirs, key)
        for child in range(children):
            first, last = at(spans, 2 * child), at(spans, 2 * child + 1)
            room = min(POOL_EDITS - job.starts[worker, size], LONGEST_CYCLE)
            if size < POOL_CYCLES and last - first <= room:
                size += _add_to_pool(job, worker, size, traced[3 * first : 3 * last])
    return size


@device_function
def _add_to_pool(job: Merge, worker: int, size: int, cycle: Array) -> int:
    """Add a cycle's edits unless the pool is known to have it, and return how many were added."""
    edits, start, count = job.edits[worker], at(job.starts[worker], size), len(cycle) // 3
    cost, scale, signature = 0.0, 0.0, u64(0)
    for edit in range(count):
        a, b, c = edit_at(cycle, edit)
        k = 3 * (start + edit)
        edits[k], edits[k + 1], edits[k + 2] = a, b, c
        removed = f64(distance(job.graph.distances, a, b))
        cost, scale = cost + (distance(job.graph.distances, b, c) - removed), scale + abs(removed)
        signature ^= draw(min(a, b), max(a, b)) ^ draw(min(b, c), max(b, c))
    slot = signature % u64(SEEN_SLOTS)
    if job.seen[worker, slot] == i64(signature):
        return 0
    job.seen[worker, slot], job.costs[worker, size] = i64(signature), math.inf
    job.starts[worker, size + 1], job.scales[worker, size] = start + count, scale
    insert_sorted(job.ranking[worker, : size + 1], job.costs[worker, : size + 1], size, cost)
    return 1


@routine
def _child_with(job: Merge, worker: int, state: Array, rank: int, size: int) -> tuple[int, float]:
    """Try a cycle with each that crosses it, and then alone. Return the child's cuts and gain."""
    graph, costs = job.graph, job.costs[worker]
    ranking, scales = job.ranking[worker], job.scales[worker]
    child, alone = job.children[worker, 0], job.children[worker, 1]
    cuts = _add_to_child(job, worker, state, alone, 0, rank)
    sort_cuts(alone, cuts)
    subtours, _ = find_subtours(alone, cuts, state, graph.nodes)
    tries = CROSSINGS if subtours > 1 else 0
    for other in range(size):
        gain = -costs[rank] - costs[other]
        if tries == 0 or not gain > 0:
            break
        if _crosses(job, worker, state, alone, cuts, other) and _fits(job, worker, state, other):
            count = _add_to_child(job, worker, state, child, 0, rank)
            count = _add_to_child(job, worker, state, child, count, other)
            rounding = ROUNDING * (scales[ranking[rank]] + scales[ranking[other]])
            count, gain = repair(graph, state, child, count, gain, rounding, 0)
            if gain > 0:
                return count, gain
            tries -= 1
    count = _add_to_child(job, worker, state, child, 0, rank)
    rounding = ROUNDING * scales[ranking[rank]]
    return repair(graph, state, child, count, -costs[rank], rounding, LONGEST_SCAN)


@device_function
def _edits_of(job: Merge, worker: int, rank: int) -> tuple[int, int]:
    cycle = job.ranking[worker, rank]
    return at(job.starts[worker], cycle), at(job.starts[worker], cycle + 1)


@device_function
def _add_to_child(
    job: Merge, worker: int, state: Array, child: Array, count: int, rank: int
) -> int:
    """Append a cycle's edits to a child that has `count`, and return the new count."""
    first, last = _edits_of(job, worker, rank)
    for edit in range(first, last):
        a, b, c = edit_at(job.edits[worker], edit)
        set_exchange(child, count + edit - first, state, job.graph.nodes, a, b, c)
    return count + last - first


@device_function
def _fits(job: Merge, worker: int, state: Array, rank: int) -> bool:
    """Return whether the tour still has the edges that a cycle cuts, and none that it joins."""
    n, (first, last) = job.graph.nodes, _edits_of(job, worker, rank)
    for edit in range(first, last):
        a, b, c = edit_at(job.edits[worker], edit)
        if not _are_adjacent(state, n, a, b) or _are_adjacent(state, n, b, c):
            return False
    return True


@device_function
def _are_adjacent(state: Array, n: int, a: int, b: int) -> bool:
    gap = abs(at(state, n + a) - at(state, n + b))
    return gap == 1 or gap == n - 1


@device_function
def _crosses(job: Merge, worker: int, state: Array, child: Array, count: int, rank: int) -> bool:
    """Return whether a cycle cuts several of a child's subtours, and none of the same edges."""
    n, (first, last) = job.graph.nodes, _edits_of(job, worker, rank)
    lowest, highest = MOST_CUTS, -1
    for edit in range(first, last):
        a, b, _ = edit_at(job.edits[worker], edit)
        piece = piece_at(child, count, at(state, n + a))
        if piece != piece_at(child, count, at(state, n + b)):
            return False
        subtour = at(child, SUBTOURS + piece)
        lowest, highest = min(lowest, subtour), max(highest, subtour)
    return lowest < highest
