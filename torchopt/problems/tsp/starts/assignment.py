"""Asymmetric tours from the assignment relaxation, with its cycles patched together (Karp, 1979).

Where distances have no geometry, these are far shorter than anything that local moves reach.
"""

import time

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchopt.kernels.clock import compile_clock
from torchopt.problems.tsp.geometry.layout import Layout

MOST_ENTRIES = 2e7  # of the matrix, over all assignments
SECONDS_AN_ENTRY = 5e-8  # roughly, for an easy assignment


def patched_assignments(
    layout: Layout, noise: float, seed: int, count: int, seconds: float | None
) -> Tensor | None:
    """Return up to `count` tours of cities. After the first, `noise` blurs the distances."""
    stops = layout.nodes // 2
    if stops < 8 or SECONDS_AN_ENTRY * stops**2 > (seconds or 5.0):
        return None
    with compile_clock.running():  # a slow import, which a short budget should not pay for
        from scipy.optimize import linear_sum_assignment

    end, rng = time.perf_counter() + (seconds or np.inf), np.random.default_rng(seed)
    costs, tours = _costs(layout), list[list[int]]()
    # An assignment cannot be cut short and takes up to cubic time, so small ones are timed first.
    strides = [stride for stride in (8, 4, 2) if seconds and stops >= 100 * stride]
    expected = 0.0
    for stride in strides + [1] * min(count, max(int(MOST_ENTRIES / stops**2), 1)):
        if (started := time.perf_counter()) + expected > end:
            break
        if stride > 1:
            linear_sum_assignment(np.minimum(costs[::stride, ::stride], 1e200))
        else:
            blurred = costs + noise * rng.random(costs.shape) if tours else costs
            tours.append(_patched(linear_sum_assignment(blurred)[1], costs))
        expected = (time.perf_counter() - started) * (8 if stride > 1 else 1)
    if not tours:
        return None
    arrivals = 2 * torch.from_numpy(np.array(tours))
    return layout.to_cities(torch.stack([arrivals, arrivals + 1], 2).flatten(1).argsort(1))


def _costs(layout: Layout) -> NDArray[np.float64]:
    """Return the distances between stops. A fixed edge is the only finite entry of its row."""
    arrivals = torch.arange(0, layout.nodes, 2, dtype=layout.dtype, device="cpu")
    costs = layout.measure(layout.distances, arrivals[None]).numpy()[1::2].copy()
    np.fill_diagonal(costs, np.inf)
    rows, columns = np.nonzero(costs == -np.inf)
    costs[rows] = np.inf
    costs[rows, columns] = 0.0
    return costs


def _patched(successors: NDArray[np.int64], costs: NDArray[np.float64]) -> list[int]:
    """Patch an assignment's cycles into one tour, each time joining the smallest to another."""
    stops = np.arange(len(costs))
    labels = np.full(len(costs), -1)
    for stop in range(len(costs)):
        if labels[stop] < 0:
            labels[_cycle(successors, stop)] = stop
    for _ in range(len(np.unique(labels)) - 1):
        names, sizes = np.unique(labels, return_counts=True)
        inside = labels == names[sizes.argmin()]
        a, b, legs = stops[inside, None], stops[~inside], costs[stops, successors]
        changes = costs[a, successors[b]] + costs[b, successors[a]] - legs[a] - legs[b]
        row, column = np.unravel_index(changes.argmin(), changes.shape)
        pair = [a[row, 0], b[column]]
        successors[pair], labels[inside] = successors[pair[::-1]], labels[b[column]]
    return _cycle(successors, 0)


def _cycle(successors: NDArray[np.int64], first: int) -> list[int]:
    cycle = [first]
    while (stop := int(successors[cycle[-1]])) != first:
        cycle.append(stop)
    return cycle
