"""Where a search may go. Spaces with discrete parameters or constraints extend this."""

import math
from collections.abc import Callable, Mapping
from copy import copy
from typing import Self

import torch
from torch import Tensor

from torchopt.runtime.devices import Device

Admits = Callable[[Tensor], Tensor]


class Domain:
    """The points between `low` and `high` [d], or only those of a `pool` [m, d].

    `known` has a function from the pool's points [..., d] to their exact values [...] for each
    outcome that needs no model.

    Random draws come from a CPU generator and are shared by the members of a batch, so a search
    depends on neither the device nor the rest of its batch.
    """

    is_plain = True  # gradients alone can reach every peak
    is_constrained = False
    pool: Tensor | None = None
    _admits: Admits | None = None

    def __init__(self, low: Tensor, high: Tensor) -> None:
        self.low, self.high = low, high
        self.known: Mapping[str, Callable[[Tensor], Tensor]] = {}

    @staticmethod
    def unit(dimensions: int, device: Device = "cpu") -> "Domain":
        """Return the unit cube."""
        low = torch.zeros(dimensions, dtype=torch.float64, device=device)
        return Domain(low, low + 1)

    def admitting(self, admits: Admits) -> Self:
        """Return the same domain without the points [..., m, d] that `admits` refuses."""
        domain = copy(self)
        domain._admits = admits
        return domain

    def contains(self, points: Tensor) -> Tensor:
        """Return which points meet the constraints, if there are any."""
        return points.new_ones(points.shape[:-1], dtype=torch.bool)

    @property
    def dimensions(self) -> int:
        """The number of parameters that are free to vary."""
        return int((self.high > self.low).sum())

    def spread(self, target: Tensor, generator: torch.Generator) -> Tensor:
        """Map points [..., 1, d] of the unit cube into the domain, so that even ones stay even."""
        return self.low.lerp(self.high, target)

    def allows(self, points: Tensor) -> Tensor:
        """Return which points meet the constraints and are admitted."""
        inside = self.contains(points)
        return inside if self._admits is None else inside & self._admits(points)

    def settle(self, points: Tensor) -> Tensor:
        """Return points of the domain at or near the given ones."""
        return points.clamp(self.low, self.high)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw uniform points [count, d]."""
        return torch.lerp(self.low, self.high, self.uniform(generator, count, len(self.low)))

    def scatter(
        self, centres: Tensor, radius: Tensor, count: int, generator: torch.Generator
    ) -> Tensor:
        """Draw points [..., m, count, d] about centres [..., m, d], on scales up to `radius`."""
        directions = 2 * self.uniform(generator, count, len(self.low)) - 1
        scales = 0.03 ** self.uniform(generator, count, 1)
        steps = (radius[..., None, None] * (scales * directions)).flatten(-3, -2)
        return self.move(centres.repeat_interleave(count, -2), steps).unflatten(-2, (-1, count))

    def move(self, points: Tensor, steps: Tensor) -> Tensor:
        """Take the steps and settle. A point that would not be allowed stays where it is."""
        moved = self.settle(points + steps)
        return moved.where(self.allows(moved)[..., None], points)

    def slide(self, points: Tensor, directions: Tensor) -> Tensor:
        """Return the part of each direction that does not push against a wall."""
        blocked = torch.where(directions > 0, points >= self.high, points <= self.low)
        return directions.masked_fill(blocked, 0)

    def restrict(self, points: Tensor, scores: Tensor) -> Tensor:
        """Set the scores [..., m] of points [..., m, d] that must not be chosen to -inf."""
        return scores.masked_fill(~self.allows(points.detach()), -math.inf)

    def uniform(self, generator: torch.Generator, *shape: int) -> Tensor:
        """Draw numbers between 0 and 1 with the generator, and move them to the device."""
        draws = torch.rand(shape, generator=generator, dtype=torch.float64, device=generator.device)
        return draws.to(self.low.device)
