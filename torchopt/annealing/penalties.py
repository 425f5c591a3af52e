"""Penalty weights that adapt, so that nobody tunes one. Both engines use this code.

A search minimises the energy plus each constraint's *weight* times its violation. The weight rises
while the constraint is broken and falls while it holds. That keeps a chain near the boundary, where
the best states lie, and lets it cross where the feasible states do not connect, as for an equality.

A violation is a sum over the constraint's entries, each times a whole *factor*. Entries that are
broken more often than their fellows gain a larger one, as in the breakout method (Morris, 1993).

A chain that has no feasible state when a weight reaches its ceiling is *seeking*: it sets the
energy aside and anneals the violations alone, each time more slowly, until it finds one.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchopt.kernels.jit import device_function, routine
from torchopt.kernels.lanes import Array, f64, i64, times

# A constraint's weight.
BROKEN_SHARE = 0.8  # of the time, over all constraints: the softer the walls, the further one gets
SLOWEST_RATE = 0.02  # of a weight's change at each review; early reviews are bolder
FLOOR = 0.5  # the least cost of a large violation, in units of the temperature
CEILING = 50.0  # the greatest cost of a small violation, in units of a large change of energy

# Seeking a first feasible state.
SET_ASIDE = 1e-12  # the weight of the energy meanwhile
FROZEN = 30  # a small violation's cost, in units of the floor's, at which the anneal starts again

# The factors of a constraint's entries.
MEAN_FACTOR, MOST_FACTOR = 16, 255
FACTOR_GROWTH = 0.2  # for an entry that is broken
FACTOR_MEMORY = 0.99  # the part of a factor's distance from the mean that outlasts an adaptation

ENERGY_STEP, SMALL_STEP, LARGE_STEP = range(3)  # the columns of `Penalties.scales`


class Penalties(NamedTuple):
    """What adapts the weights of some chains. All but the first two arrays have a row a chain."""

    scales: Array  # [constraints, 3]: a large change of energy; a small and a large one of it
    starts: Array  # of each constraint's entries, and then their end
    broken: Array  # for each constraint, the share of the time for which it lately was
    rates: Array  # for each constraint, how fast its weight rises in a chain that is seeking
    levels: Array  # for each entry, its factor before rounding

    SAVED = ("rates", "levels")  # type: ignore[misc]
    FIRST_FACTOR = MEAN_FACTOR  # type: ignore[misc]
    WEIGHS_ENTRIES = True  # type: ignore[misc]

    def adapt_weights(
        self,
        chain: int,
        totals: Array,
        weights: Array,
        review: int,
        beta: float,
        has_feasible: bool,
    ) -> bool:
        for k in range(len(self.starts) - 1):
            self.broken[chain, k] = 1.0 if totals[k + 1] != 0.0 else 0.0
        return adapt_weights(self, chain, weights, review, beta, has_feasible)

    def adapt_factors(self, chain: int, excess: Array, factors: Array) -> bool:
        return _adapt_factors(self.starts, self.levels[chain], excess, factors)


class PlainPenalties(Penalties):
    """Penalties for constraints that each give one number, and so need no factors."""

    WEIGHS_ENTRIES = False  # type: ignore[misc]


def new_penalties(scales: Tensor, entries: list[int], chains: int) -> tuple[Penalties, Tensor]:
    """Return the penalties of so many chains, and their first weights, the energy's included.

    `scales` come from `penalty_scales`, and `entries` counts each constraint's numbers.
    """

    def rows(length: int, fill: float, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.full((chains, (length // 32 + 1) * 32), fill, dtype=dtype, device="cpu")

    kind = Penalties if max(entries, default=0) > 1 else PlainPenalties
    # Violations come multiplied by the factors, so their scales must be too.
    unit = MEAN_FACTOR if kind.WEIGHS_ENTRIES else 1
    scales = scales.cpu() * torch.tensor([1, unit, unit], device="cpu")
    starts = torch.tensor([0, *entries], device="cpu").cumsum(0)
    levels = rows(sum(entries), MEAN_FACTOR, torch.float32)
    weights = torch.cat([scales.new_ones(1), scales[:, ENERGY_STEP] / scales[:, LARGE_STEP]])
    return kind(scales, starts, rows(len(entries), 0.0), rows(len(entries), 1.0), levels), weights


def penalty_scales(changes: Tensor, constraint_changes: list[Tensor]) -> Tensor:
    """Return `Penalties.scales`, given the changes that random moves made to each function."""

    def sizes(changes: Tensor, *shares: float) -> list[float]:
        changes = changes.double().abs().flatten()
        changes = changes[changes.isfinite() & (changes > 0)].sort().values
        return [
            float(changes[int(share * len(changes))]) if len(changes) else 1.0 for share in shares
        ]

    rows = [sizes(changes, 0.95) + sizes(each, 0.1, 0.9) for each in constraint_changes]
    return torch.tensor(rows, dtype=torch.float64, device=changes.device).view(-1, 3)


@routine
def adapt_weights(
    penalties: Penalties, chain: int, weights: Array, review: int, beta: float, has_feasible: bool
) -> bool:
    """Adapt a chain's weights. Return whether it is stuck, and should go back to its best state."""
    temperature, count, goes_back = 1.0 / max(beta, 1e-100), len(penalties.starts) - 1, False
    is_seeking, rate = weights[0] < 1.0, max(SLOWEST_RATE, 8.0 / (8.0 + review))
    for k in range(count):
        scale, broken = penalties.scales[k], penalties.broken[chain, k]
        floor, ceiling = (
            _floor(temperature, scale),
            CEILING * scale[ENERGY_STEP] / scale[SMALL_STEP],
        )
        growth = rate * (penalties.rates[chain, k] if is_seeking else 1.0)
        weight = max(weights[k + 1] * (1.0 + times(growth, broken - BROKEN_SHARE / count)), floor)
        most = FROZEN * floor * scale[LARGE_STEP] / scale[SMALL_STEP] if is_seeking else ceiling
        if has_feasible and (is_seeking or weight > most):
            weights[0], weight, goes_back = 1.0, ceiling, goes_back or broken > 0.0
        elif weight > most:
            weights[0], weight = SET_ASIDE, floor
            penalties.rates[chain, k] *= 0.5
        weights[k + 1] = weight
    return goes_back


@device_function
def _floor(temperature: float, scale: Array) -> float:
    """Return the weight at which a constraint is hardly felt."""
    energy_step = scale[ENERGY_STEP]
    capped = temperature * energy_step / (temperature + energy_step)
    return FLOOR * (capped + times(1e-4, energy_step)) / scale[LARGE_STEP]


@device_function
def raised_level(level: Any, broken: Any) -> Any:
    """Return an entry's level after an adaptation, before its constraint's levels are rescaled."""
    relaxed = MEAN_FACTOR + times(FACTOR_MEMORY, level - MEAN_FACTOR)
    return times(relaxed, 1.0 + times(FACTOR_GROWTH, broken))


@routine
def _adapt_factors(starts: Array, levels: Array, excess: Array, factors: Array) -> bool:
    """Raise the factors of the broken entries, and keep each constraint's mean factor."""
    has_changed = False
    for k in range(len(starts) - 1):
        total = 0.0
        for entry in range(starts[k], starts[k + 1]):
            levels[entry] = raised_level(f64(levels[entry]), 1.0 if excess[entry] > 0.0 else 0.0)
            total += f64(levels[entry])
        rescale = MEAN_FACTOR * (starts[k + 1] - starts[k]) / max(total, 1.0)
        for entry in range(starts[k], starts[k + 1]):
            levels[entry] = min(max(rescale * f64(levels[entry]), 1.0), f64(MOST_FACTOR))
            factor = i64(f64(levels[entry]) + 0.5)
            has_changed, factors[entry] = has_changed or factor != factors[entry], factor
    return has_changed
