"""These functions follow the distance to the stationary law from the worst start."""

import torch
from torch import Tensor

from torchopt.markov.linalg.laws import total_variation
from torchopt.markov.linalg.powers import compose, first_power

FINEST = 1e-12  # rounding hides whether a smaller distance has been reached
MOST_POINTS = 1_000_000


def distance_curve(power: Tensor, stride: Tensor, law: Tensor, count: int) -> Tensor:
    """Return the worst start's distance to `law` at step 0, and at `count` evenly spaced steps.

    `power` is the transition matrix over one interval. `stride` is the same, but may be sparse.
    """
    curve = [_distance_at_start(law)]
    for point in range(count):
        power = compose(stride, power) if point else power
        curve.append(_worst_distance(power, law))
    return torch.stack(curve, -1)


def mixing_times(matrices: Tensor, laws: Tensor, epsilon: float) -> Tensor:
    """Find the mixing times of ergodic chains by bisection, since the distance never rises."""
    steps = first_power(matrices, lambda power, k: _worst_distance(power, laws[k]) <= epsilon)
    return torch.where(_distance_at_start(laws) <= epsilon, 0, steps)


def _distance_at_start(law: Tensor) -> Tensor:
    return 1 - law.amin(-1)


def _worst_distance(power: Tensor, law: Tensor) -> Tensor:
    return total_variation(power, law[..., None, :]).amax(-1)
