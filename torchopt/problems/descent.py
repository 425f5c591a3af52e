"""The temperatures of binary and assignment problems, from what moves cost at local minima.

The minima are reached from random starts, so the result does not depend on how a problem happens
to name its states: on a QUBO's diagonal, say, or on which value of a bit is called 1.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.schedules import Floats
from torchopt.annealing.steppers.fused.model import apply, propose
from torchopt.kernels.draws import below, draw
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array
from torchopt.kernels.launch import launch

POOLED_MOVES = 4096  # enough costs for a steady estimate, so a small problem makes more descents
FEWEST_DESCENTS, MOST_DESCENTS = 2, 16
MOST_COSTS = 2**14  # a sample of so many gives the coldest temperature
OUTLIER = 2  # times the barrier that nine in ten moves stay under
MOST_SWAY = 2.5  # times that outliers may raise the typical barrier; Gset and QAPLIB stay under it
UPHILL_MOVES = 0.3  # that a whole sweep makes at the coldest temperature


class Minima(NamedTuple):
    """What moves cost at several local minima. A move that is to be ignored costs 0.

    Attributes:
        energies: `[minima]`.
        barriers: `[minima, moves]`. The start must be hot enough to cross these.
        costs: `[minima, moves]`. The end must be cold enough to refuse these.
    """

    energies: Floats
    barriers: Floats
    costs: Floats


def temperature_range(
    find_minima: Callable[[int], Minima], moves: int, melting: float, frozen_share: float = 0.0
) -> tuple[float, float]:
    """Return the hot and the cold end of the range that is worth cooling over.

    Args:
        find_minima: Makes so many descents from random starts.
        moves: The number of moves in a sweep.
        melting: The temperature at which such problems order, as a share of a typical barrier.
        frozen_share: The share of moves that may still be accepted at the end. By default the end
            is so cold that most sweeps accept none.
    """
    minima = find_minima(min(max(POOLED_MOVES // moves, FEWEST_DESCENTS), MOST_DESCENTS))
    if not (minima.costs.any() and minima.barriers.any()):
        return 1.0, 1.0
    barrier = _typical(minima.barriers)
    if barrier > MOST_SWAY * _typical(_needed_barriers(minima)):
        minima = find_minima(MOST_DESCENTS)  # a few descents may have agreed by chance
        needed = _typical(_needed_barriers(minima))
        barrier = needed if barrier > MOST_SWAY * needed else barrier
    hot = melting * barrier
    cold = _freezing_point(minima.costs, UPHILL_MOVES / moves)
    if frozen_share:
        cold = max(cold, min(_freezing_point(minima.costs, frozen_share), hot / 2))
    return max(hot, 2 * cold), cold


def costs_after_descent(
    moves: Any, states: Tensor, sites: int, sweeps: int, variants: int = 1, ties: bool = False
) -> Floats:
    """Descend in place on the CPU, and return the size of one move's cost at each site.

    Variants are drawn at random, but those whose costs are returned are even. With `ties`, moves
    that cost nothing are made too.
    """
    costs = torch.empty(len(states), sites, dtype=torch.float64, device="cpu")
    launch(_descend, Descents(moves, sweeps, variants, int(ties), costs), states)
    return np.abs(costs.numpy())


def _needed_barriers(minima: Minima) -> Floats:
    """Return the barriers that are worth heating for, which leaves out a few huge ones.

    One huge coefficient makes such a barrier. No descent ended on its wrong side, so heating for it
    would only waste the run's time.
    """
    barriers = minima.barriers[minima.barriers > 0]
    usual = OUTLIER * np.quantile(barriers, 0.9, method="lower")
    return barriers[barriers <= max(usual, np.ptp(minima.energies))]


def _typical(sizes: Floats) -> float:
    """Return the size-weighted mean of `sizes`, in which the largest of several scales counts."""
    return float(np.average(sizes, weights=sizes / sizes.max()))


def _freezing_point(costs: Floats, share: float) -> float:
    """Return the temperature at which the uphill moves accepted are this share of all moves."""
    uphill = costs[costs > 0]
    stride = len(uphill) // MOST_COSTS + 1
    accepted = min(share * costs.size, UPHILL_MOVES * len(uphill)) / stride
    uphill = uphill[::stride]
    low, high = uphill.min() / 32, uphill.max()
    while high > 1.02 * low:
        middle = math.sqrt(low) * math.sqrt(high)
        is_too_hot = np.exp(-np.minimum(uphill, 50 * middle) / middle).sum() > accepted
        low, high = (low, middle) if is_too_hot else (middle, high)
    return float(low)


class Descents(NamedTuple):
    moves: Any
    sweeps: int
    variants: int
    ties: int
    costs: Array  # [states, sites]


@device_function
def _descend(job: Descents, state: Array, chain: int, worker: int) -> None:
    costs = job.costs[chain]
    for sweep in range(job.sweeps + 1):
        key = draw(chain, sweep)
        for site in range(len(costs)):
            variant = below(draw(key, site), job.variants) & (-1 if sweep < job.sweeps else -2)
            costs[site], move = propose(job.moves, state, site, variant)
            if (costs[site] < 0 or (job.ties != 0 and costs[site] == 0)) and sweep < job.sweeps:
                apply(job.moves, state, move)
