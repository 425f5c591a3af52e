"""One tour's part in a generation: it meets several partners, and may become a child of each.

Partners and edge counts are a snapshot, so tours are independent, and so are a pair's children:
each lane makes some. The outcome does not depend on the device or the number of workers.
"""

import math
from typing import NamedTuple

from torchopt.kernels.draws import below, draw
from torchopt.kernels.lanes import Array, lane, lanes, sync, u64
from torchopt.kernels.rules import routine, rule
from torchopt.problems.tsp.eax.child import (
    CUTS,
    JOINS,
    Child,
    after,
    at,
    become,
)
from torchopt.problems.tsp.eax.cycles import differing_node, trace_cycle, write_links
from torchopt.problems.tsp.eax.frequencies import uses
from torchopt.problems.tsp.eax.repair import child_of_cycle
from torchopt.problems.tsp.geometry.neighbours import TourGraph

CHILDREN = 32  # of a pair


class Snapshot(NamedTuple):
    nodes: int
    links: Array


@rule
def take_snapshot(job: Snapshot, state: Array, tour: int, worker: int) -> None:
    """Task: write a tour's links."""
    for position in range(lane(), job.nodes, lanes()):
        write_links(job.links[tour], state, job.nodes, position)


class Generation(NamedTuple):
    graph: TourGraph
    slack: float  # how much longer a child may be before its repair, which now and then gains
    links: Array  # [tours of all ranks, 2n]
    counts: Array  # of `frequencies`, flat
    entropy: Array  # the entropy gained when an edge with this many uses gets one more
    seed: int
    first_tour: int
    matings: int
    energies: Array
    improvements: Array
    own: Array  # [workers, 2, 2n]: the tour's links as it changes, and room to reorder it
    scratch: Array  # [workers * lanes, CHILD_SIZE]
    scores: Array  # [workers, CHILDREN]

    SCRATCH = ("own", "scratch", "scores")  # type: ignore[misc]


@rule
def breed(job: Generation, state: Array, row: int, worker: int) -> None:
    """Task: improve the tour `state`."""
    me, tours, n = job.first_tour + row, job.links.shape[0], job.graph.nodes
    mine, scores = job.own[worker, 0], job.scores[worker]
    child = job.scratch[worker * lanes() + lane()]
    for k in range(lane(), 2 * n, lanes()):
        mine[u64(k)] = job.links[me, u64(k)]
    energy, improvements = job.energies[row], 0
    for mating in range(job.matings):
        sync()
        key = draw(draw(job.seed, me), mating)
        theirs = job.links[(me + 1 + below(key, tours - 1)) % tours]
        for number in range(lane(), CHILDREN, lanes()):
            count, gain = _make_child(job, state, mine, theirs, child, key, number)
            scores[number] = _score(job, state, child, count, gain) if gain >= 0 else -1.0
        sync()
        winner = 0
        for number in range(1, CHILDREN):
            if scores[number] > scores[winner]:
                winner = number
        if scores[winner] >= 0:
            # Every lane makes the winner again: cheaper than keeping all, or passing one round.
            count, gain = _make_child(job, state, mine, theirs, child, key, winner)
            sync()
            become(state, job.own[worker, 1], child, count, n)
            for k in range(lane(), 2 * count, lanes()):
                write_links(mine, state, n, at(state, n + at(child, JOINS + k)))
            energy -= gain
            improvements += gain > 0
    sync()
    job.energies[row], job.improvements[row] = energy, improvements


@routine
def _make_child(
    job: Generation, state: Array, mine: Array, theirs: Array, child: Child, key: int, number: int
) -> tuple[int, float]:
    """Each child starts in its own region of the map. Return its cuts and its gain.

    A gain of 0 will do: on a grid, equal tours lead on to shorter ones.
    """
    n, key = job.graph.nodes, draw(key, number)
    node = differing_node(mine, theirs, n * number // CHILDREN, n * (number + 1) // CHILDREN, key)
    if node < 0:
        return 0, -math.inf
    start, stop = trace_cycle(mine, theirs, node, key, child)
    return child_of_cycle(job.graph, state, child, start, stop, job.slack)


@rule
def _score(job: Generation, state: Array, child: Child, count: int, gain: float) -> float:
    """Length gained for each unit of edge entropy lost. Children that lose none come first."""
    lost = 0.0
    for edit in range(count):
        cut = at(child, CUTS + edit)
        removed = uses(job.counts, at(state, cut), at(state, after(cut, job.graph.nodes)))
        added = uses(job.counts, at(child, JOINS + 2 * edit), at(child, JOINS + 2 * edit + 1))
        lost += job.entropy[max(removed - 1, 0)] - job.entropy[added]
    return gain / max(lost, 1e-3)
