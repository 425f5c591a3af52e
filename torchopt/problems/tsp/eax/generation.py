"""One tour's part in a generation: it meets several partners, and may become a child of each.

Partners and edge counts are a snapshot, so tours are independent of each other. A mating has
three stages, and its outcome does not depend on the number of lanes:

1. A walk finds the cycles that make the children.
2. The lanes share out the edits of all children, to find what each would score with no repair.
3. They repair the most promising children together, until no other could score more.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.kernels.draws import below, draw
from torchopt.kernels.jit import device_function, routine
from torchopt.kernels.lanes import Array, f64, lane, lane_sum, lanes, sync, u64
from torchopt.kernels.launch import launch, worker_count
from torchopt.problems.tsp.eax.child import CHILD_SIZE, CUTS, JOINS, Child, become, set_exchange
from torchopt.problems.tsp.eax.cycles import (
    MOST_CHILDREN,
    MOST_EDITS,
    Walks,
    edit_at,
    trace_cycles,
    walk_scratch,
    write_links,
)
from torchopt.problems.tsp.eax.frequencies import uses
from torchopt.problems.tsp.eax.reductions import least_of_lanes
from torchopt.problems.tsp.eax.repair import ROUNDING, SHORT_SCAN, repair
from torchopt.problems.tsp.geometry.distances import distance
from torchopt.problems.tsp.geometry.neighbours import TourGraph
from torchopt.problems.tsp.geometry.positions import after, at

ENTROPY_UNIT = 2**20  # entropies are whole numbers, so that lanes can add them in any order
LEAST_LOSS = ENTROPY_UNIT // 1000

# The parts of `figures`. Three for each edit follow: the lengths cut and joined, and entropy lost.
GAINS, SCALES, PROMISES, EDIT_FIGURES = (k * MOST_CHILDREN for k in range(4))
SCRATCH_BYTES = 2**18  # at most, for each worker, beside what grows with the tour


class Snapshot(NamedTuple):
    nodes: int
    links: Array


def links_of(states: Tensor) -> Tensor:
    """Return each node's two neighbours in each tour, as `[tours, 2n]`."""
    links = torch.empty_like(states)
    launch(take_snapshot, Snapshot(states.shape[1] // 2, links), states)
    return links


@device_function
def take_snapshot(job: Snapshot, state: Array, tour: int, worker: int) -> None:
    """Write the two neighbours of each node of one tour."""
    links = job.links[tour]
    for position in range(lane(), job.nodes, lanes()):
        write_links(links, state, job.nodes, position)


class Generation(NamedTuple):
    """Holds the arguments and scratch space of the kernel that breeds tours."""

    graph: TourGraph
    links: Array  # [tours of all ranks, 2n]
    counts: Array  # of `frequencies`, flat
    entropy: Array  # the entropy gained when an edge with this many uses gets one more
    seed: int
    first_tour: int
    matings: int
    energies: Array
    improvements: Array
    # Each worker has a row of these.
    own: Array  # [2, 2n]: the tour's links as it changes, and room to reorder it
    walks: Walks
    figures: Array  # [EDIT_FIGURES + 3 * MOST_EDITS]
    children: Array  # [2, CHILD_SIZE]: the best so far, and the one being made

    MOST_REGISTERS = 128  # type: ignore[misc]
    SCRATCH = ("own", "figures", "children")  # type: ignore[misc]


def generation_job(graph: TourGraph, links: Tensor, counts: Tensor, energies: Tensor) -> Generation:
    """Build the job that mates the first `len(energies)` tours once each."""
    workers, uses = min(worker_count(links.device), len(energies)), np.arange(1, len(links) + 2)
    entropy = ENTROPY_UNIT * np.diff(-uses * np.log(uses), prepend=0.0)
    return Generation(  # type: ignore[call-arg]
        graph=graph,
        links=links,
        counts=counts,
        entropy=torch.from_numpy(entropy.astype(np.int64)).to(links.device),
        seed=0,
        first_tour=0,
        matings=1,
        energies=energies,
        improvements=counts.new_empty(len(energies)),
        own=links.new_empty(workers, 2, links.shape[1]),
        walks=walk_scratch(links, workers),
        figures=energies.new_empty(workers, EDIT_FIGURES + 3 * MOST_EDITS),
        children=counts.new_empty(workers, 2, CHILD_SIZE),
    )


@device_function
def breed(job: Generation, state: Array, row: int, worker: int) -> None:
    """Improve the tour `state` by `job.matings` matings with random partners."""
    me, tours, n = job.first_tour + row, job.links.shape[0], job.graph.nodes
    mine = job.own[worker, 0]
    for k in range(lane(), 2 * n, lanes()):
        mine[u64(k)] = job.links[me, u64(k)]
    energy, improvements = job.energies[row], 0
    for mating in range(job.matings):
        sync()
        key = draw(draw(job.seed, me), mating)
        theirs = job.links[(me + 1 + below(key, tours - 1)) % tours]
        children, edits = trace_cycles(job.walks, worker, mine, theirs, key)
        _weigh_children(job, worker, children, edits)
        winner, count, gain = _best_child(job, worker, state, children)
        if count:
            child = job.children[worker, winner]
            become(state, job.own[worker, 1], child, count, n)
            for k in range(lane(), 2 * count, lanes()):
                write_links(mine, state, n, at(state, n + at(child, JOINS + k)))
            energy -= gain
            improvements += gain > 0
    sync()
    job.energies[row], job.improvements[row] = energy, improvements


@routine
def _weigh_children(job: Generation, worker: int, children: int, edit_count: int) -> None:
    """Find each child's gain, and the score that it would have if it needed no repair."""
    edits, spans, figures = job.walks.edits[worker], job.walks.spans[worker], job.figures[worker]
    for edit in range(lane(), edit_count, lanes()):
        a, b, c = edit_at(edits, edit)
        k = EDIT_FIGURES + 3 * edit
        figures[u64(k)] = distance(job.graph.distances, a, b)
        figures[u64(k + 1)] = distance(job.graph.distances, b, c)
        figures[u64(k + 2)] = _entropy_lost(job, a, b, b, c)
    sync()
    for child in range(lane(), children, lanes()):
        gain, scale, lost = 0.0, 0.0, 0.0
        for edit in range(at(spans, 2 * child), at(spans, 2 * child + 1)):
            k = EDIT_FIGURES + 3 * edit
            gain += figures[u64(k)] - figures[u64(k + 1)]
            scale, lost = scale + abs(figures[u64(k)]), lost + figures[u64(k + 2)]
        figures[u64(GAINS + child)], figures[u64(SCALES + child)] = gain, scale
        may_gain = gain >= -ROUNDING * scale
        figures[u64(PROMISES + child)] = _score(max(gain, 0.0), lost) if may_gain else -1.0
    sync()


@routine
def _best_child(
    job: Generation, worker: int, state: Array, children: int
) -> tuple[int, int, float]:
    """Build the best child. Return its row in `job.children`, its number of cuts and its gain.

    A gain of 0 will do: on a grid, equal tours lead on to shorter ones.
    """
    edits, spans, figures = job.walks.edits[worker], job.walks.spans[worker], job.figures[worker]
    winner, best_count, best_gain, best_score = 0, 0, 0.0, -1.0
    for _ in range(children):
        tried, promise = _most_promising(figures, children)
        if not promise > best_score:
            break
        child, first = job.children[worker, 1 - winner], at(spans, 2 * tried)
        count = at(spans, 2 * tried + 1) - first
        sync()
        figures[u64(PROMISES + tried)] = -1.0
        for edit in range(lane(), count, lanes()):
            a, b, c = edit_at(edits, first + edit)
            set_exchange(child, edit, state, job.graph.nodes, a, b, c)
        gain, rounding = figures[u64(GAINS + tried)], ROUNDING * figures[u64(SCALES + tried)]
        count, gain = repair(job.graph, state, child, count, gain, rounding, SHORT_SCAN)
        if gain >= 0:
            score = _score(gain, f64(_entropy_lost_by(job, state, child, count)))
            if score > best_score:
                winner, best_count, best_gain, best_score = 1 - winner, count, gain, score
    return winner, best_count, best_gain


@device_function
def _most_promising(figures: Array, children: int) -> tuple[int, float]:
    """Return the untried child that would score the most with no repair, and that score."""
    best, promise = 0, -math.inf
    for child in range(lane(), children, lanes()):
        if figures[u64(PROMISES + child)] > promise:
            best, promise = child, figures[u64(PROMISES + child)]
    most = -least_of_lanes(-promise)
    return least_of_lanes(best if promise == most else MOST_CHILDREN), most


@device_function
def _score(gain: float, lost: float) -> float:
    """Return the length gained for each unit of entropy lost. Losing none scores the most."""
    return gain / max(lost, LEAST_LOSS)


@device_function
def _entropy_lost_by(job: Generation, state: Array, child: Child, count: int) -> int:
    """Return the entropy that the population would lose if the tour became `child`."""
    lost = 0
    for edit in range(lane(), count, lanes()):
        cut, join = at(child, CUTS + edit), JOINS + 2 * edit
        a, b = at(state, cut), at(state, after(cut, job.graph.nodes))
        lost += _entropy_lost(job, a, b, at(child, join), at(child, join + 1))
    return lane_sum(lost)


@device_function
def _entropy_lost(job: Generation, a: int, b: int, c: int, d: int) -> int:
    """Return what the population loses when one tour trades the edge a-b for c-d."""
    removed, added = uses(job.counts, a, b), uses(job.counts, c, d)
    return at(job.entropy, max(removed - 1, 0)) - at(job.entropy, added)
