"""The temperatures and the schedule that suit single flips."""

from functools import cache
from typing import NamedTuple

import numpy as np

from torchopt.problems.binary.fields import energies_of, states_of
from torchopt.problems.binary.starts import random_bits
from torchopt.problems.binary.tables import FlipTables
from torchopt.problems.descent import Minima, costs_after_descent, temperature_range
from torchopt.runtime.devices import CPU

MELTING = 0.24  # of a typical flip's cost: about where spin glasses and ferromagnets order
DESCENT_SWEEPS = 8


class TemperatureRange(NamedTuple):
    hot: float
    cold: float
    has_one_scale: bool  # of costs. Then most of the work is done near `hot`


def flip_temperatures(tables: FlipTables) -> TemperatureRange:
    """Measure the range of temperatures over which single flips do their work."""
    find_minima = cache(lambda count: _local_minima(tables, count))
    hot, cold = temperature_range(find_minima, tables.size, MELTING)
    costs = find_minima(2).costs
    has_one_scale = costs.any() and np.quantile(costs[costs > 0], 0.1) > hot / 10
    return TemperatureRange(hot, cold, bool(has_one_scale))


def _local_minima(tables: FlipTables, count: int) -> Minima:
    form, moves, all_clear = tables.form, tables.moves, tables.all_clear
    states = states_of(random_bits(0, range(count), tables.size, CPU), moves, all_clear)
    # Free flips move domain walls, which would otherwise stay and make flips look cheap.
    flips = costs_after_descent(moves, states, tables.size, DESCENT_SWEEPS, ties=True)
    flips, largest = flips[:, tables.places.numpy()], form.field_bounds()
    flips[flips < 1e-15 * largest] = 0.0  # a tie, but for rounding
    if not flips.any():
        flips += largest
    # A variable that its bias holds costs much to flip, but gives no reason to heat the others.
    barriers = np.minimum(flips, form.row_norms)
    # On a chain or a ladder one flip makes two domain walls, which then part: each costs half.
    costs = np.where(form.degrees <= 3, flips / 2, flips)
    energies = energies_of(states, moves.units, all_clear).numpy()
    return Minima(energies, barriers if barriers.any() else flips, costs)
