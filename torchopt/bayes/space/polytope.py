"""Linear constraints within the unit cube: projecting onto them, and sampling them uniformly."""

from dataclasses import dataclass

import torch
from torch import Tensor

_INSIDE = 1e-10  # how far beyond a constraint a point may lie and still count as within it
_PROJECTED = 1e-13  # the distance at which a projection stops
_ROUNDING = 1e-11  # a coordinate below this is rounding error, and becomes exactly 0
_RIDGE = 1e-14  # keeps the equations solvable when constraints are idle or repeated


@dataclass(frozen=True)
class Polytope:
    """The points x of the unit cube for which `low` ≤ `matrix` @ x ≤ `high`.

    The rows of `matrix` [..., rows, d] have length one, so that an excess is a distance. Leading
    dimensions give each point a polytope of its own.
    """

    matrix: Tensor
    low: Tensor
    high: Tensor

    def contains(self, points: Tensor) -> Tensor:
        """Return which of the points [..., d] meet every constraint."""
        return (self._excess(points).abs() <= _INSIDE).all(-1)

    def project(self, points: Tensor, held: Tensor) -> Tensor:
        """Move points into the polytope where that is possible, leaving `held` coordinates alone.

        Each round solves all the constraints that have been broken so far, and then holds any
        coordinate that reached 0 or 1.
        """
        active = (self.low == self.high).expand(*points.shape[:-1], -1)
        for _ in range(sum(self.matrix.shape[-2:]) + 1):
            excess = self._excess(points)
            broken = excess.abs() > _PROJECTED
            active = active | broken
            rows = self.matrix * (active[..., None] & ~held[..., None, :])
            if not (broken & (rows != 0).any(-1)).any():
                break
            free = points - _shortest_step(rows, excess)
            points = free.clamp(0, 1).masked_fill((free < _ROUNDING) & ~held, 0)
            held = held | (points != free)
        return points

    def walk(self, points: Tensor, held: Tensor, steps: int, generator: torch.Generator) -> Tensor:
        """Take hit-and-run steps from points [n, d] of the polytope, which make them uniform.

        A step moves as few coordinates as it can, because from a corner, where projections end up,
        almost every direction that moves them all leaves the polytope at once. It keeps the sum of
        every equation, and of each inequality half the time, so that it can follow a thin slab.
        """

        def uniform(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator, dtype=points.dtype, device="cpu")

        count, is_equation = len(points), self.low == self.high
        for _ in range(steps):
            kept = is_equation | (uniform(count, len(self.low)) < 0.5)
            keys = uniform(*points.shape) + held
            least = keys.topk(min(len(self.low) + 1, keys.shape[-1]), largest=False).values
            last = kept.sum(-1, keepdim=True).clamp_max(least.shape[-1] - 1)
            moving = (keys <= least.gather(-1, last)) & ~held
            rows = self.matrix * (kept[..., None] & moving[:, None, :])
            direction = (uniform(*points.shape) - 0.5) * moving
            direction = direction - _shortest_step(rows, _times(rows, direction))
            direction = direction.masked_fill(direction.abs() < 1e-9, 0)
            back, forth = self._chord(points, direction, kept)
            moved = (points + back.lerp(forth, uniform(count, 1)) * direction).clamp(0, 1)
            points = moved.where(self.contains(moved)[:, None], points)
        return points

    def _chord(self, points: Tensor, direction: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least and greatest multiples [n, 1] of `direction` that stay inside."""
        sums = _times(self.matrix, points)
        rates = torch.cat([direction, _times(self.matrix, direction).masked_fill(kept, 0)], -1)
        to_low = torch.cat([-points, self.low - sums], -1) / rates
        to_high = torch.cat([1 - points, self.high - sums], -1) / rates
        back = to_low.minimum(to_high).masked_fill(rates == 0, -1e9).amax(-1, keepdim=True)
        forth = to_low.maximum(to_high).masked_fill(rates == 0, 1e9).amin(-1, keepdim=True)
        return back, forth

    def _excess(self, points: Tensor) -> Tensor:
        """Return how far each constraint's sum lies above its `high`, or below its `low`."""
        sums = _times(self.matrix, points)
        return sums - sums.clamp(self.low, self.high)


def _times(matrix: Tensor, points: Tensor) -> Tensor:
    return (points[..., None, :] @ matrix.mT)[..., 0, :]


def _shortest_step(rows: Tensor, changes: Tensor) -> Tensor:
    """Return the shortest step [..., d] that changes the sum of each row by the given amount."""
    ridge = _RIDGE * torch.eye(rows.shape[-2], dtype=rows.dtype, device=rows.device)
    multipliers = torch.linalg.solve_ex(rows @ rows.mT + ridge, changes[..., None]).result
    return (rows * multipliers).sum(-2).nan_to_num()
