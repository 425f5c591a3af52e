"""Global maximisation of a score: candidates first, then gradient ascent from the best of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.base import Acquisition, SearchHints
from torchopt.bayes.models.ascent import ascend, with_gradient
from torchopt.bayes.space.domain import Domain

_GROUP = 128  # candidates that compete for one start
_WIDE = 5  # groups drawn from the whole domain
_NEIGHBOURS = 48  # points that a round of random moves tries around each start
_JUMPS = [0.5] * 3  # the radii of such rounds, with discrete parameters or constraints
_SHRINKING = [0.3 * 0.5**k for k in range(8)]  # and of those that stand in for a gradient ascent
# The most steps of an ascent, and the gain at which it stops. Built-in scores are logarithms.
_ROUGH_ASCENT, _FULL_ASCENT = (15, 3e-3), (50, 1e-4)


class Scored(NamedTuple):
    """Points [..., m, d] and their values [..., m]."""

    points: Tensor
    values: Tensor

    def top(self, count: int) -> "Scored":
        """Return the best `count` points, in order."""
        values, rows = self.values.nan_to_num(-torch.inf).sort(stable=True, descending=True)
        return Scored(take(self.points, rows[..., :count]), values[..., :count])

    def best(self) -> tuple[Tensor, Tensor]:
        """Return the best point [..., d] and its value [...]."""
        points, values = self.top(1)
        return points[..., 0, :], values[..., 0]

    def best_of_groups(self, size: int) -> "Scored":
        """Return the best of each `size` consecutive points."""
        groups = self.values.nan_to_num(-torch.inf).unflatten(-1, (-1, size))
        values, rows = groups.max(-1, keepdim=True)
        return Scored(take(self.points.unflatten(-2, (-1, size)), rows)[..., 0, :], values[..., 0])


class Multistart(NamedTuple):
    """The `candidates` that a search scored, and the `peaks` that it reached from the best."""

    candidates: Scored
    peaks: Scored


def multistart(
    acquisition: Acquisition, domain: Domain, generator: torch.Generator, roughly: bool = False
) -> Multistart:
    """Find peaks of a pointwise acquisition. `roughly` stops the ascents early."""

    def allowed(points: Tensor) -> Tensor:
        return domain.mask_scores(points, acquisition.score(points))

    hints = acquisition.hints
    points = _candidates(hints, domain, generator)
    candidates = Scored(points, allowed(points))
    peaks = candidates.best_of_groups(_GROUP)
    # Random moves reach where gradients do not.
    radii = [] if domain.is_plain else _JUMPS
    for radius in radii if acquisition.has_gradient else radii + _SHRINKING:
        reach = torch.full_like(peaks.values, radius)
        around = domain.sample_around(peaks.points, reach, _NEIGHBOURS, generator)
        around[..., 0, :] = peaks.points
        points = around.flatten(-3, -2)
        peaks = Scored(points, allowed(points)).best_of_groups(_NEIGHBOURS)
    if not acquisition.has_gradient:
        return Multistart(candidates, peaks)
    first_steps = 0.3 * local_scale(peaks.points, hints.x)
    effort = _ROUGH_ASCENT if roughly else _FULL_ASCENT
    objective = with_gradient(allowed)
    found = ascend(objective, peaks.points, domain, first_steps, *effort, hints.anisotropy)
    return Multistart(candidates, Scored(*found))


def local_scale(points: Tensor, observed: Tensor) -> Tensor:
    """Return the distance [..., m] from each point to the nearest observation, at most 0.5.

    An acquisition changes over about that distance, so it sets the size of a search's steps.
    """
    return torch.cdist(points, observed).amin(-1).clamp(1e-6, 0.5)


def take(points: Tensor, rows: Tensor) -> Tensor:
    """Return the `rows` [..., k] of `points` [..., m, d]."""
    return points.gather(-2, rows[..., None].expand(*rows.shape, points.shape[-1]))


def _candidates(hints: SearchHints, domain: Domain, generator: torch.Generator) -> Tensor:
    """Draw groups of points around the best runs, and then groups from the whole domain."""
    leaders = Scored(hints.x, hints.merit).top(4).points
    # Two groups go to the best point, since a converging search makes very narrow peaks there.
    centres = domain.repair(leaders[..., [0, 0, -1], :])
    gap = torch.cdist(leaders[..., :1, :], leaders).amax(-1).clamp(1e-6, 0.1)
    radius = torch.cat([gap, torch.full_like(gap, 0.4), torch.full_like(gap, 0.4)], -1)
    near = domain.sample_around(centres, radius, _GROUP, generator).flatten(-3, -2)
    wide = domain.sample(_WIDE * _GROUP, generator)
    return torch.cat([near, wide.expand(*near.shape[:-2], -1, -1)], -2)
