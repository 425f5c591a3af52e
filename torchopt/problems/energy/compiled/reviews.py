"""What a chain adapts as it goes: its penalties, and the shares of its kinds of move."""

from torchopt.kernels.lanes import Array, times
from torchopt.kernels.rules import routine
from torchopt.problems.penalties import adapted, ceiling, floor

LEAST_SHARE, FADING = 0.25, 0.99
SHARE, GAIN, EFFORT, FIRST_SHARE = range(4)
SET_ASIDE = 1e-12  # the weight of the energy while a first feasible state is sought
FROZEN = 30  # times the floor, past which such a search makes no move uphill


@routine
def review_penalties(
    penalties: tuple[Array, ...], review: int, beta: float, has_feasible: bool
) -> bool:
    """Return whether the chain is stuck, and should go back to its best feasible state.

    If it has none, it sets the energy aside and anneals the violations, each time more slowly.
    """
    totals, weights, paces, scales = penalties
    temperature, count, goes_back = 1.0 / max(beta, 1e-100), len(scales), False
    is_seeking = weights[0] < 1.0
    for k in range(count):
        weight, is_broken, scale = weights[k + 1], totals[k + 1] != 0.0, scales[k]
        change = adapted(weight, 1.0 * is_broken, review, temperature, scale, count) - weight
        weight += times(change, paces[k] if is_seeking else 1.0)
        most = (
            FROZEN * floor(temperature, scale) * scale[2] / scale[1]
            if is_seeking
            else ceiling(scale)
        )
        if has_feasible and (is_seeking or weight > most):
            weights[0], weight, goes_back = 1.0, ceiling(scale), goes_back or is_broken
        elif weight > most:
            weights[0], weight = SET_ASIDE, floor(temperature, scale)
            paces[k] *= 0.5
        weights[k + 1] = weight
    return goes_back


@routine
def review_moves(kinds: Array) -> None:
    """Share the steps among the kinds of move, by their success for their cost."""
    total = 0.0
    for k in range(len(kinds)):
        kinds[k, GAIN], kinds[k, EFFORT] = FADING * kinds[k, GAIN], FADING * kinds[k, EFFORT]
        kinds[k, SHARE] = kinds[k, FIRST_SHARE] * (kinds[k, GAIN] + 1.0) / (kinds[k, EFFORT] + 1.0)
        total += kinds[k, SHARE]
    for k in range(len(kinds)):
        earned = (1.0 - LEAST_SHARE) * kinds[k, SHARE] / total
        kinds[k, SHARE] = earned + times(LEAST_SHARE, kinds[k, FIRST_SHARE])
