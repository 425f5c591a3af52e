"""Global maximisation of a score: candidates first, then gradient ascent from the best of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.bayes.maximize.ascent import Score, ascend, with_gradient
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.space.domain import Domain

_GROUP = 128  # candidates that compete for one start
_WIDE = 5  # groups drawn from the whole domain
_SHRINKING = [0.3 * 0.5**k for k in range(8)]


class Scored(NamedTuple):
    """Points [..., m, d] and their values [..., m]."""

    points: Tensor
    values: Tensor

    def top(self, count: int) -> "Scored":
        """The best `count`, in order."""
        values, rows = self.values.nan_to_num(-torch.inf).sort(stable=True, descending=True)
        return Scored(take(self.points, rows[..., :count]), values[..., :count])

    def best(self) -> tuple[Tensor, Tensor]:
        """The best point [..., d] and its value [...]."""
        points, values = self.top(1)
        return points[..., 0, :], values[..., 0]

    def best_of_groups(self, size: int) -> "Scored":
        """The best of each `size` consecutive points."""
        values, rows = (
            self.values.unflatten(-1, (-1, size)).nan_to_num(-torch.inf).max(-1, keepdim=True)
        )
        return Scored(take(self.points.unflatten(-2, (-1, size)), rows)[..., 0, :], values[..., 0])


class Multistart(NamedTuple):
    candidates: Scored
    peaks: Scored


def multistart(
    score: Score,
    posterior: Posterior,
    domain: Domain,
    generator: torch.Generator,
    roughly: bool = False,
    has_gradient: bool = True,
) -> Multistart:
    """Find peaks of `score`, a map from [..., m, d] to [..., m].

    An ascent stops at a small absolute gain, so a logarithm makes a good score.
    """

    def allowed(points: Tensor) -> Tensor:
        return domain.restrict(points, score(points))

    points = _candidates(posterior, domain, generator)
    candidates = Scored(points, allowed(points))
    peaks = candidates.best_of_groups(_GROUP)
    # Random moves reach where gradients do not.
    for reach in ([] if domain.is_plain else [0.5] * 3) + ([] if has_gradient else _SHRINKING):
        around = domain.scatter(peaks.points, torch.full_like(peaks.values, reach), 48, generator)
        around[..., 0, :] = peaks.points
        points = around.flatten(-3, -2)
        peaks = Scored(points, allowed(points)).best_of_groups(48)
    if not has_gradient:
        return Multistart(candidates, peaks)
    radius = 0.3 * clearance(peaks.points, posterior)
    limits = (15, 3e-3) if roughly else (50, 1e-4)
    found = ascend(with_gradient(allowed), peaks.points, domain, radius, *limits, posterior.stretch)
    return Multistart(candidates, Scored(*found))


def clearance(points: Tensor, posterior: Posterior) -> Tensor:
    """The distance [..., m] to the nearest observation: the scale on which a criterion varies."""
    return torch.cdist(points, posterior.x).amin(-1).clamp(1e-6, 0.5)


def take(points: Tensor, rows: Tensor) -> Tensor:
    """The `rows` [..., k] of `points` [..., m, d]."""
    return points.gather(-2, rows[..., None].expand(*rows.shape, points.shape[-1]))


def _candidates(posterior: Posterior, domain: Domain, generator: torch.Generator) -> Tensor:
    leaders = Scored(posterior.x, posterior.y).top(4).points
    # Two groups go to the best point, since a converging search makes very narrow peaks there.
    centres = domain.move(leaders[..., [0, 0, -1], :], torch.zeros_like(domain.low))
    gap = torch.cdist(leaders[..., :1, :], leaders).amax(-1).clamp(1e-6, 0.1)
    radius = torch.cat([gap, torch.full_like(gap, 0.4), torch.full_like(gap, 0.4)], -1)
    near = domain.scatter(centres, radius, _GROUP, generator).flatten(-3, -2)
    wide = domain.sample(_WIDE * _GROUP, generator)
    return torch.cat([near, wide.expand(*near.shape[:-2], -1, -1)], -2)
