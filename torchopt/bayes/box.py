"""Where a search may go. Spaces with discrete parameters or constraints extend this."""

import torch
from torch import Tensor

from torchopt.runtime.devices import Device


class Box:
    """The points between `low` and `high` [d].

    Random draws come from a CPU generator and are shared by the members of a batch, so a search
    depends on neither the device nor the rest of its batch.
    """

    is_plain = True  # gradients alone can reach every peak

    def __init__(self, low: Tensor, high: Tensor) -> None:
        self.low, self.high = low, high

    @staticmethod
    def unit(dimensions: int, device: Device = "cpu") -> "Box":
        low = torch.zeros(dimensions, dtype=torch.float64, device=device)
        return Box(low, low + 1)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Uniform points [count, d]."""
        return torch.lerp(self.low, self.high, self.uniform(generator, count, len(self.low)))

    def scatter(
        self, centres: Tensor, radius: Tensor, count: int, generator: torch.Generator
    ) -> Tensor:
        """Points [..., count, d] about each centre [..., d], on all scales up to `radius` [...]."""
        directions = 2 * self.uniform(generator, count, len(self.low)) - 1
        scales = 0.03 ** self.uniform(generator, count, 1)
        return self.move(centres[..., None, :], radius[..., None, None] * (scales * directions))

    def move(self, points: Tensor, steps: Tensor) -> Tensor:
        """Points of the domain at or near `points + steps`."""
        return (points + steps).clamp_(self.low, self.high)

    def slide(self, points: Tensor, directions: Tensor) -> Tensor:
        """The part of each direction that does not push against a wall."""
        blocked = torch.where(directions > 0, points >= self.high, points <= self.low)
        return directions.masked_fill(blocked, 0)

    def restrict(self, points: Tensor, scores: Tensor) -> Tensor:
        """`scores` [...], with -inf for `points` [..., d] that must not be chosen."""
        return scores

    def uniform(self, generator: torch.Generator, *shape: int) -> Tensor:
        draws = torch.rand(shape, generator=generator, dtype=torch.float64, device=generator.device)
        return draws.to(self.low.device)
