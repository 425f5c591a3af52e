"""The box in which a search looks for points. `Region` adds grids, categories and constraints."""

import math
from collections.abc import Callable, Mapping
from copy import copy
from typing import Self

import torch
from torch import Tensor

from torchopt.runtime.devices import Device

Admits = Callable[[Tensor], Tensor]


class Domain:
    """A box from `low` to `high` [d], with the operations that a search needs to stay inside it.

    Random draws come from a CPU generator and are shared by the members of a batch, so a search
    depends on neither the device nor the rest of its batch.

    Attributes:
        pool: The only points [m, d] that may be chosen, if the domain is finite and listed.
        known: For each outcome that needs no model, a function from the pool's points [..., d] to
            its exact values [...].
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
        """Return a copy of the domain that allows only the points for which `admits` is true."""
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

    def map_design(self, target: Tensor, generator: torch.Generator) -> Tensor:
        """Map a design's point [..., 1, d] from the unit cube into the domain."""
        return self.low.lerp(self.high, target)

    def allows(self, points: Tensor) -> Tensor:
        """Return which points meet the constraints, and the condition given to `admitting`."""
        inside = self.contains(points)
        return inside if self._admits is None else inside & self._admits(points)

    def repair(self, points: Tensor) -> Tensor:
        """Move points that lie outside the domain to nearby points inside it."""
        return points.clamp(self.low, self.high)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw uniform points [count, d]."""
        return torch.lerp(self.low, self.high, self.uniform(generator, count, len(self.low)))

    def sample_around(
        self, centres: Tensor, radius: Tensor, count: int, generator: torch.Generator
    ) -> Tensor:
        """Draw `count` points around each centre [..., m, d], up to `radius` [..., m] away.

        Their distances are uniform on a logarithmic scale. The result is [..., m, count, d].
        """
        directions = 2 * self.uniform(generator, count, len(self.low)) - 1
        scales = 0.03 ** self.uniform(generator, count, 1)
        steps = (radius[..., None, None] * (scales * directions)).flatten(-3, -2)
        return self.move(centres.repeat_interleave(count, -2), steps).unflatten(-2, (-1, count))

    def move(self, points: Tensor, steps: Tensor) -> Tensor:
        """Add the steps to the points and repair the results. If that fails, a point stays put."""
        moved = self.repair(points + steps)
        return moved.where(self.allows(moved)[..., None], points)

    def feasible_directions(self, points: Tensor, directions: Tensor) -> Tensor:
        """Remove from each direction the part that would take its point out of the domain."""
        blocked = torch.where(directions > 0, points >= self.high, points <= self.low)
        return directions.masked_fill(blocked, 0)

    def mask_scores(self, points: Tensor, scores: Tensor) -> Tensor:
        """Set the scores [..., m] of points [..., m, d] that must not be chosen to -inf."""
        return scores.masked_fill(~self.allows(points.detach()), -math.inf)

    def uniform(self, generator: torch.Generator, *shape: int) -> Tensor:
        """Draw numbers between 0 and 1 with the generator, and move them to the device."""
        draws = torch.rand(shape, generator=generator, dtype=torch.float64, device=generator.device)
        return draws.to(self.low.device)
