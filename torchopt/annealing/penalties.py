"""Penalty weights that adapt, so that nobody tunes one. Both engines use this code.

A search minimises the energy plus each constraint's *weight* times its violation. The weight rises
while the constraint is broken and falls while it holds. That keeps a chain near the boundary, where
the best states lie, and lets it cross where the feasible states do not connect, as for an equality.

A violation is a sum over the constraint's entries, each times a whole *factor*. Entries that are
broken more often than their fellows gain a larger one, as in the breakout method (Morris, 1993).

A weight can reach its ceiling with the constraint still broken. A chain that has a feasible state
then goes back to it. One that has none drops its weights and raises them again, more slowly each
time. After a few such attempts it holds them at the ceiling, where the energy hardly counts, so
that the run's own cooling anneals the violations. Near the end of a cooling there is no time for
another attempt: it goes back to its closest state, with the weights at the ceiling.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchopt.kernels.jit import device_function, routine
from torchopt.kernels.lanes import Array, f64, i64, times

# A constraint's weight.
BROKEN_SHARE = 0.95  # of the time, over all constraints: the softer the walls, the further one gets
SLOWEST_RATE = 0.02  # of a weight's change at each review
BOLD_REVIEWS = 8.0  # the rate starts at 1, and has halved after these
PATIENCE = (
    100.0  # reviews for which a constraint stays broken before its weight rises twice as fast
)
FLOOR = 0.1  # the least cost of a large violation, in units of the temperature
CEILING = 50.0  # the greatest cost of a small violation, in units of a large change of energy

# The search for a first feasible state.
SEEKING_SHARE = 0.8  # in place of BROKEN_SHARE
SLOWDOWN = 0.5  # of the rate, at each new attempt
HOLDING_SPEED = 0.25  # the slowdown at which weights begin to be held at the ceiling
FROZEN = 30.0  # temperatures; if a small violation costs more, the chain cannot move
FROZEN_REVIEWS = 8000.0  # over the slowdown, after which a frozen chain makes a new attempt

# The factors of a constraint's entries. A faster growth only adds noise.
MEAN_FACTOR, MOST_FACTOR = 16, 255
FACTOR_GROWTH = 0.01  # for an entry that is found broken

# Entries of one constraint that are in different units.
SAME_UNIT = 16  # the greatest ratio between the sizes of their changes that is left to the factors
FEWEST_CHANGES = 8  # of an entry, from which its unit is judged

ENERGY_STEP, SMALL_STEP, LARGE_STEP = range(3)  # the columns of `Penalties.scales`
SPEED, FROZEN_FOR = range(2)  # the columns of `Penalties.seeking`


class Penalties(NamedTuple):
    """What adapts the weights of some chains. All but the first two arrays have a row a chain."""

    scales: Array  # [constraints, 3]: a large change of energy; a small and a large one of it
    starts: Array  # of each constraint's entries, and then their end
    broken: Array  # for each constraint, 1 if it is broken, or the share of chains that break it
    streaks: Array  # for each constraint, the reviews for which it has been broken
    seeking: Array  # the slowdown of the present attempt, and the reviews spent frozen in it
    levels: Array  # for each entry, its factor before rounding

    SAVED = ("streaks", "seeking", "levels")  # type: ignore[misc]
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

    def raise_weights(self, weights: Array) -> bool:
        return raise_weights(self, weights)

    def adapt_factors(self, chain: int, excess: Array, factors: Array) -> bool:
        return _adapt_factors(self.starts, self.levels[chain], excess, factors)


class PlainPenalties(Penalties):
    """Penalties for constraints that each give one number, and so need no factors."""

    WEIGHS_ENTRIES = False


def new_penalties(scales: Tensor, entries: list[int], chains: int) -> tuple[Penalties, Tensor]:
    """Return the penalties of so many chains, and their first weights, the energy's included.

    `scales` come from `penalty_scales`, and `entries` counts each constraint's numbers.
    """

    def rows(length: int, fill: float, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.full((chains, (length // 32 + 1) * 32), fill, dtype=dtype, device="cpu")

    kind: Any = Penalties if max(entries, default=0) > 1 else PlainPenalties
    # Violations come multiplied by the factors, so their scales must be too.
    unit = MEAN_FACTOR if kind.WEIGHS_ENTRIES else 1
    scales = scales.cpu() * torch.tensor([1, unit, unit], device="cpu")
    starts = torch.tensor([0, *entries], device="cpu").cumsum(0)
    levels = rows(sum(entries), MEAN_FACTOR, torch.float32)
    weights = torch.cat([scales.new_ones(1), scales[:, ENERGY_STEP] / scales[:, LARGE_STEP]])
    broken, streaks, seeking = rows(len(entries), 0.0), rows(len(entries), 0.0), rows(2, 0.0)
    seeking[:, SPEED] = 1.0
    return kind(scales, starts, broken, streaks, seeking, levels), weights


def unit_multipliers(changes: Tensor) -> Tensor:
    """Return powers of two that bring a constraint's entries to one unit, without any rounding.

    `changes` are the sizes `[moves, entries]` of random changes. They are a rough guide, so an
    entry is left as it is unless it changed often, and by far more or less than the others.
    """
    sizes, is_known = changes.amax(0), (changes > 0).sum(0) >= FEWEST_CHANGES
    if not is_known.any():
        return torch.ones_like(sizes, dtype=torch.int64)
    ratios = (sizes[is_known].median() / sizes).where(is_known, 1.0)
    exponents = ratios.log2().round().where(ratios.maximum(1 / ratios) > SAME_UNIT, 0.0)
    return 2 ** (exponents - exponents.min()).clamp(max=62).long()


def penalty_scales(changes: Tensor, constraint_changes: list[Tensor]) -> Tensor:
    """Return `Penalties.scales`, given each function's random changes `[moves, entries]`."""

    def size(changes: Tensor, dim: int, share: float) -> float:
        sizes = changes.amax(dim) if changes.numel() else changes.flatten()
        sizes = sizes[sizes > 0].sort().values
        return float(sizes[int(share * len(sizes))]) if len(sizes) else 1.0

    rows = [
        [size(changes, 1, 0.95), min(size(each, 1, 0.1), size(each, 0, 0.1)), size(each, 1, 0.9)]
        for each in constraint_changes
    ]
    return torch.tensor(rows, dtype=torch.float64, device=changes.device).view(-1, 3)


@routine
def adapt_weights(
    penalties: Penalties, chain: int, weights: Array, review: int, beta: float, has_feasible: bool
) -> bool:
    """Adapt a chain's weights. Return whether it is stuck, and should go back to its best state."""
    temperature, count = 1.0 / max(beta, 1e-100), len(penalties.starts) - 1
    rate = max(SLOWEST_RATE, BOLD_REVIEWS / (BOLD_REVIEWS + review))
    is_stuck = False
    for k in range(count):
        scale, broken = penalties.scales[k], penalties.broken[chain, k]
        streak = times(penalties.streaks[chain, k] + 1.0, broken)
        penalties.streaks[chain, k] = streak
        growth = (broken - BROKEN_SHARE / count) * (1.0 + streak / PATIENCE)
        if not has_feasible:
            growth = (broken - SEEKING_SHARE / count) * penalties.seeking[chain, SPEED]
        weight = weights[k + 1] * (1.0 + min(times(rate, growth), 0.5))
        weights[k + 1] = min(max(weight, _floor(temperature, scale)), _ceiling(scale))
        is_stuck = is_stuck or weight > _ceiling(scale)
    if is_stuck and not has_feasible:
        _seek(penalties, chain, weights, temperature)
    return is_stuck and has_feasible


@routine
def raise_weights(penalties: Penalties, weights: Array) -> bool:
    """Put a chain's weights at their ceiling, and return whether any was lower."""
    was_lower = False
    for k in range(len(penalties.starts) - 1):
        was_lower = was_lower or weights[k + 1] < _ceiling(penalties.scales[k])
        weights[k + 1] = _ceiling(penalties.scales[k])
    return was_lower


@device_function
def _seek(penalties: Penalties, chain: int, weights: Array, temperature: float) -> None:
    """Hold the weights of a chain that has no feasible state, or drop them for a slower attempt."""
    seeking = penalties.seeking[chain]
    is_frozen = CEILING * penalties.scales[0, ENERGY_STEP] > FROZEN * temperature
    seeking[FROZEN_FOR] = seeking[FROZEN_FOR] + 1.0 if is_frozen else 0.0
    if seeking[SPEED] > HOLDING_SPEED or seeking[FROZEN_FOR] * seeking[SPEED] > FROZEN_REVIEWS:
        seeking[SPEED], seeking[FROZEN_FOR] = SLOWDOWN * seeking[SPEED], 0.0
        for k in range(len(penalties.starts) - 1):
            weights[k + 1] = _floor(temperature, penalties.scales[k])


@device_function
def _floor(temperature: float, scale: Array) -> float:
    """Return the weight at which a constraint is hardly felt."""
    energy_step = scale[ENERGY_STEP]
    capped = temperature * energy_step / (temperature + energy_step)
    return FLOOR * (capped + times(1e-4, energy_step)) / scale[LARGE_STEP]


@device_function
def _ceiling(scale: Array) -> float:
    """Return the weight at which the energy hardly counts beside a constraint."""
    return CEILING * scale[ENERGY_STEP] / scale[SMALL_STEP]


@device_function
def raised_level(level: Any, broken: Any) -> Any:
    """Return an entry's level after an adaptation, before its constraint's levels are rescaled."""
    return times(level, 1.0 + times(FACTOR_GROWTH, broken))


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
