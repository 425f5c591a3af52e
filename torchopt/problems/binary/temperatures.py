"""The temperatures worth cooling over, from what single flips cost at a local minimum."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchopt.problems.binary.form import Form
from torchopt.problems.binary.layout import Layout
from torchopt.problems.descent import costs_after_descent, typical_large

MELTING = 0.24  # of a typical flip's cost: about where spin glasses and ferromagnets order
STRAY_FLIPS = 0.3  # uphill, in a whole sweep at the coldest
DESCENT_SWEEPS = 8


class Temperatures(NamedTuple):
    hot: float
    cold: float
    is_glass: bool  # weak biases and one scale of costs: most of the work is done near `hot`


def measure_temperatures(form: Form, layout: Layout) -> Temperatures:
    costs = costs_after_descent(layout.moves, layout.all_clear, layout.size, DESCENT_SWEEPS)
    flips = np.abs(costs[layout.places.numpy()])
    largest = np.maximum(form.reach, np.abs(form.linear))
    flips[flips < 1e-15 * largest] = 0.0  # a tie, but for rounding
    if not flips.any():
        flips = largest if largest.any() else np.ones(layout.size)

    # A variable pinned by its bias costs much to flip, but gives no reason to heat the others.
    barriers = np.minimum(flips, form.reach) if (flips * (form.reach > 0)).any() else flips
    hot = MELTING * typical_large(barriers)
    # On a chain or a ladder one flip makes two domain walls, which then part: each costs half.
    uphill = np.where((form.couplings != 0).sum(1) <= 3, flips / 2, flips)[flips > 0]
    cold = _freezing_point(uphill)
    biases = np.abs(form.linear + form.couplings.sum(1) / 2)  # on the spins
    is_glass = biases.sum() < 0.1 * flips.sum() and np.quantile(uphill, 0.02) > hot / 30
    return Temperatures(max(hot, 2 * cold), cold, bool(is_glass))


def _freezing_point(costs: NDArray[np.float64]) -> float:
    """The temperature at which a sweep makes `STRAY_FLIPS`, to within 5%."""
    least = costs.min()
    ratios = costs[costs < 20 * least] / least
    coldness = 1.0
    while np.exp(-coldness * ratios).sum() > STRAY_FLIPS:
        coldness *= 1.05
        ratios = ratios[coldness * ratios < 25]
    return float(least / coldness)
