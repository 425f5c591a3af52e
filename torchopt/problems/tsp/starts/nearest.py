"""Nearest-neighbour tours from random nodes, in time linear in their length."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchopt.kernels.draws import below, draw
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, i64
from torchopt.kernels.launch import launch
from torchopt.problems.tsp.geometry.distances import distance
from torchopt.problems.tsp.geometry.layout import Layout

WINDOW, MATRIX_WINDOW = 128, 384  # unvisited nodes looked at on each side, when no near one is left


class Construction(NamedTuple):
    """Holds the arguments of the kernel that builds nearest-neighbour tours."""

    distances: Any
    nearest: Array
    fixed: Array
    dummy: int  # nodes from here on stand for the dummy of an open path
    window: int
    seed: int
    first_chain: int
    unvisited: Array  # [workers, nodes, 2]: a ring, linked both ways


def nearest_neighbour_states(layout: Layout, chains: range, seed: int) -> Tensor:
    """Return `[chains, 2 * nodes]` on the CPU: each tour, and then each node's position in it.

    When all of a node's `nearest` are taken, the walk picks among the `WINDOW` unvisited nodes
    on either side of it in their numbering, which follows the map. A matrix has no map, so there
    it looks at more.
    """
    states = torch.empty(len(chains), 2 * layout.nodes, dtype=layout.dtype, device="cpu")
    workers = torch.get_num_threads()
    ring = torch.empty(workers, layout.nodes, 2, dtype=torch.int32, device="cpu")
    dummy = layout.stops << layout.doubled
    window = WINDOW if layout.instance.distances is None else MATRIX_WINDOW
    job = Construction(
        layout.distances, layout.nearest, layout.fixed, dummy, window, seed, chains.start, ring
    )
    launch(_walk, job, states, workers=workers)
    return states


def nearest_neighbour_tours(layout: Layout, chains: range, seed: int) -> Tensor:
    """Return nearest-neighbour tours as orders of cities."""
    return layout.to_cities(nearest_neighbour_states(layout, chains, seed)[:, layout.nodes :])


@device_function
def _walk(job: Construction, state: Array, chain: int, worker: int) -> None:
    n, ring = len(job.fixed), job.unvisited[worker]
    for node in range(n):
        ring[node, 0], ring[node, 1], state[n + node] = (node or n) - 1, (node + 1) % n, -1
    here = below(draw(job.seed, job.first_chain + chain), n)
    for _ in range(n):  # a run of fixed edges must be entered at an end
        here = (here + 1) % n
        if job.fixed[here, 1] < 0:
            break
    for position in range(n):
        state[position], state[n + here] = here, position
        ring[ring[here, 0], 1], ring[ring[here, 1], 0] = ring[here, 1], ring[here, 0]
        here = _next_node(job, state, ring, here, min(job.window, (n - position) // 2))


@device_function
def _next_node(job: Construction, state: Array, ring: Array, here: int, window: int) -> int:
    n = len(job.fixed)
    for side in range(2):
        node = i64(job.fixed[here, side])
        if node >= 0 and state[n + node] < 0:
            return node
    for slot in range(job.nearest.shape[1]):
        node = i64(job.nearest[here, slot])
        if node >= 0 and state[n + node] < 0 and job.fixed[node, 1] < 0:
            return node
    best, least = -1, 0.0
    left, right, looked = here, here, 0
    while window and (looked < 2 * window or best < 0):
        left, right = right, i64(ring[left, looked & 1])
        length = distance(job.distances, here, right)
        if length < 1e308 and job.fixed[right, 1] < 0:
            length = 1e308 if right >= job.dummy else length  # the dummy is the last resort
            if best < 0 or length < least:
                best, least = right, length
        looked += 1
    return best
