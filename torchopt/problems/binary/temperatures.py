"""The temperatures worth cooling over, from what single flips cost at a local minimum."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchopt.problems.binary.tables import FlipTables
from torchopt.problems.descent import costs_after_descent, typical_large

MELTING = 0.24  # of a typical flip's cost: about where spin glasses and ferromagnets order
UPHILL_FLIPS = 0.3  # in a whole sweep at the coldest
DESCENT_SWEEPS = 8


class TemperatureRange(NamedTuple):
    hot: float
    cold: float
    is_glass: bool  # weak biases and one scale of costs: most of the work is done near `hot`


def measure_temperatures(tables: FlipTables) -> TemperatureRange:
    form = tables.form
    costs = costs_after_descent(tables.moves, tables.all_clear.clone(), tables.size, DESCENT_SWEEPS)
    flips = np.abs(costs[tables.places.numpy()])
    largest = np.maximum(form.row_norms, np.abs(form.linear))
    flips[flips < 1e-15 * largest] = 0.0  # a tie, but for rounding
    if not flips.any():
        flips = largest if largest.any() else np.ones(tables.size)

    # A variable pinned by its bias costs much to flip, but gives no reason to heat the others.
    barriers = np.minimum(flips, form.row_norms) if (flips * (form.row_norms > 0)).any() else flips
    hot = MELTING * typical_large(barriers)
    # On a chain or a ladder one flip makes two domain walls, which then part: each costs half.
    uphill = np.where((form.couplings != 0).sum(1) <= 3, flips / 2, flips)[flips > 0]
    cold = _freezing_point(uphill)
    biases = np.abs(form.linear + form.couplings.sum(1) / 2)  # on the spins
    is_glass = biases.sum() < 0.1 * flips.sum() and np.quantile(uphill, 0.1) > hot / 10
    return TemperatureRange(max(hot, 2 * cold), cold, bool(is_glass))


def _freezing_point(costs: NDArray[np.float64]) -> float:
    """The temperature at which a sweep makes `UPHILL_FLIPS`, to within 5%."""
    least = costs.min()
    ratios = costs[costs < 20 * least] / least
    beta = 1.0
    while np.exp(-beta * ratios).sum() > UPHILL_FLIPS:
        beta *= 1.05
        ratios = ratios[beta * ratios < 25]
    return float(least / beta)
