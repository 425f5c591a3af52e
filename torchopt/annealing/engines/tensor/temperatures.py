"""The temperatures worth cooling over, from a short trial anneal.

They are set by how many uphill moves are accepted. A move that a penalty or an outlier makes
hopeless counts for nothing, however large it is.
"""

import math
from collections.abc import Callable

import numpy as np
from torch import Tensor

from torchopt.annealing.schedules import Floats

TRIAL_SHARE = 0.03  # of the budget
TRIAL_CHAINS = 4
LEVELS = 8  # of temperature, that a trial expects to need
HOT_ACCEPTANCES = 0.03, 0.15  # of all proposals
COLD_MARGIN = 1.35  # below the temperature at which one of a state's moves would go uphill

Trial = Callable[[float, int], tuple[Tensor, Tensor]]


def cooling_range(trial: Trial, steps: int, sites: int, moves: float) -> tuple[float, float]:
    """Hot and cold, for `steps` among states that have `sites` entries and `moves` neighbours.

    `trial(temperature, steps)` advances some chains. It gives the changes of energy that they last
    proposed, and their energies.
    """
    level_steps = max(min(int(TRIAL_SHARE * steps / LEVELS), int(50 * moves)), 2)
    rises, proposals = _uphill(trial(math.inf, min(level_steps, 1024))[0])
    if not len(rises):
        return 1.0, 1.0
    cold_acceptance = min(max(1.0, 1e-4 * sites) / moves, 0.002)
    temperature = hottest = _temperature(rises, 0.5 * len(rises))
    found: dict[float, float] = {}  # the temperature for each of `HOT_ACCEPTANCES`
    for _ in range(2 * LEVELS):
        changes, energies = trial(temperature, level_steps)
        if len((latest := _uphill(changes))[0]):
            rises, proposals = latest
        accepted = float(np.exp(-rises / temperature).sum())
        for share in HOT_ACCEPTANCES:
            if share not in found and accepted <= 1.5 * share * proposals:
                found[share] = _temperature(rises, min(share * proposals, len(rises) / 3))
        if accepted <= 3 * cold_acceptance * proposals:
            break
        temperature = _temperature(rises, accepted / 3)
    cold = _temperature(rises, min(cold_acceptance * proposals, len(rises) / 20)) / COLD_MARGIN
    # Where changes come in many sizes, some traps are deep, and a hotter start adds little time.
    hot, hotter = (found.get(share, temperature) for share in HOT_ACCEPTANCES)
    hot *= (hotter / hot) ** min(max(math.log(hot / cold) / 1.5 - 1, 0), 1)
    # Chains that ended further apart than `hot` could bridge were trapped by a penalty.
    reached = energies[energies.isfinite()].cpu().numpy()
    spread = float(reached.std()) if len(reached) else 0.0
    if spread > 3 * hot * math.sqrt(sites):
        hot = max(hot, min(spread / 2, hottest))
    return hot, min(cold, hot / 2)


def _uphill(changes: Tensor) -> tuple[Floats, int]:
    """Equal energies that were summed in another order differ in their last bits."""
    known = changes[~changes.isnan()].double().cpu().numpy()
    rises = known[(known > 0) & (known < math.inf)]
    return rises[rises > 1e-9 * np.median(rises)] if len(rises) else rises, len(known)


def _temperature(rises: Floats, accepted: float) -> float:
    """That at which so many of these moves would be accepted."""
    low, high = float(rises.min()) / 64, 4 * float(rises.max())
    for _ in range(14):
        middle = math.sqrt(low) * math.sqrt(high)
        is_cold = np.exp(-rises / middle).sum() < accepted
        low, high = (middle, high) if is_cold else (low, middle)
    return high
