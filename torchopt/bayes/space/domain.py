"""Where a search may go. Spaces with discrete parameters or constraints extend this."""

import math
from collections.abc import Callable
from copy import copy
from typing import Self

import torch
from torch import Tensor

from torchopt.runtime.devices import Device

Admits = Callable[[Tensor], Tensor]


class Domain:
    """The points between `low` and `high` [d], or only those of a `pool` [m, d].

    Random draws come from a CPU generator and are shared by the members of a batch, so a search
    depends on neither the device nor the rest of its batch.
    """

    is_plain = True  # gradients alone can reach every peak
    is_constrained = False
    pool: Tensor | None = None
    _admits: Admits | None = None

    def __init__(self, low: Tensor, high: Tensor) -> None:
        self.low, self.high = low, high

    @staticmethod
    def unit(dimensions: int, device: Device = "cpu") -> "Domain":
        low = torch.zeros(dimensions, dtype=torch.float64, device=device)
        return Domain(low, low + 1)

    def admitting(self, admits: Admits) -> Self:
        """The same domain, without the points [..., m, d] that `admits` refuses."""
        domain = copy(self)
        domain._admits = admits
        return domain

    def contains(self, points: Tensor) -> Tensor:
        """Which points meet the constraints, if there are any."""
        return points.new_ones(points.shape[:-1], dtype=torch.bool)

    def allows(self, points: Tensor) -> Tensor:
        inside = self.contains(points)
        return inside if self._admits is None else inside & self._admits(points)

    def settle(self, points: Tensor) -> Tensor:
        """Points of the domain at or near `points`."""
        return points.clamp(self.low, self.high)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Uniform points [count, d]."""
        return torch.lerp(self.low, self.high, self.uniform(generator, count, len(self.low)))

    def scatter(
        self, centres: Tensor, radius: Tensor, count: int, generator: torch.Generator
    ) -> Tensor:
        """Points [..., m, count, d] about centres [..., m, d], on all scales up to `radius`."""
        directions = 2 * self.uniform(generator, count, len(self.low)) - 1
        scales = 0.03 ** self.uniform(generator, count, 1)
        steps = (radius[..., None, None] * (scales * directions)).flatten(-3, -2)
        return self.move(centres.repeat_interleave(count, -2), steps).unflatten(-2, (-1, count))

    def move(self, points: Tensor, steps: Tensor) -> Tensor:
        """Points at or near `points + steps`. One that would not be allowed stays where it is."""
        moved = self.settle(points + steps)
        return moved.where(self.allows(moved)[..., None], points)

    def slide(self, points: Tensor, directions: Tensor) -> Tensor:
        """The part of each direction that does not push against a wall."""
        blocked = torch.where(directions > 0, points >= self.high, points <= self.low)
        return directions.masked_fill(blocked, 0)

    def restrict(self, points: Tensor, scores: Tensor) -> Tensor:
        """`scores` [..., m], with -inf for `points` [..., m, d] that must not be chosen."""
        return scores.masked_fill(~self.allows(points.detach()), -math.inf)

    def uniform(self, generator: torch.Generator, *shape: int) -> Tensor:
        draws = torch.rand(shape, generator=generator, dtype=torch.float64, device=generator.device)
        return draws.to(self.low.device)
