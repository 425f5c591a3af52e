"""Penalty weights that adapt, so that nobody tunes one. Both engines use these rules.

A search minimises the energy plus each constraint's weight times its violation. The weight rises
while the constraint is broken and falls while it holds. That keeps a chain near the boundary, where
the best states lie, and lets it cross where the feasible states do not connect.
"""

from typing import Any

import torch
from torch import Tensor

from torchopt.kernels.lanes import times
from torchopt.kernels.rules import rule

SLOWEST_RATE = 0.02  # of a weight's change at each review; early reviews are bolder
BROKEN_SHARE = 0.8  # of the time: the softer the walls, the further a chain gets
FLOOR, CEILING = 0.5, 50.0  # of what a violation costs, against the temperature and the energy


def penalty_scales(changes: Tensor, constraint_changes: list[Tensor]) -> Tensor:
    """`[constraints, 3]`: a large change of energy, and a small and a large one of the constraint.

    The arguments are the changes that random moves made.
    """

    def sizes(changes: Tensor, *shares: float) -> list[float]:
        changes = changes.double().abs().flatten()
        changes = changes[changes.isfinite() & (changes > 0)].sort().values
        return [
            float(changes[int(share * len(changes))]) if len(changes) else 1.0 for share in shares
        ]

    rows = [sizes(changes, 0.95) + sizes(each, 0.1, 0.9) for each in constraint_changes]
    return torch.tensor(rows, dtype=torch.float64, device=changes.device).view(-1, 3)


def first_weights(scales: Tensor) -> Tensor:
    return scales[:, 0] / scales[:, 2]


@rule
def adapted(weight: Any, broken: Any, review: int, temperature: Any, scale: Any, count: int) -> Any:
    """A weight after a review, for numbers or tensors.

    `broken` is the share of the chains that break the constraint, which is one of `count`.
    """
    rate = max(SLOWEST_RATE, 8.0 / (8.0 + review))
    weight = weight * (1.0 + times(rate, broken - BROKEN_SHARE / count))
    least = floor(temperature, scale)
    return weight + times(least - weight, 1.0 * (weight < least))


@rule
def floor(temperature: Any, scale: Any) -> Any:
    """The weight at which a constraint is hardly felt."""
    capped = temperature * scale[0] / (temperature + scale[0])  # at most the energy's own scale
    return FLOOR * (capped + times(1e-4, scale[0])) / scale[2]


@rule
def ceiling(scale: Any) -> Any:
    """The weight that no move outweighs. A chain that breaks a constraint even so is stuck."""
    return CEILING * scale[0] / scale[1]
