"""The search of a look-ahead on a continuous domain: the outer point moves with its inner ones.

Plans are stacked in front, as [plans, ..., 1 + k, d], so that they broadcast against the
posterior's batch.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.improvement import Gain
from torchopt.bayes.acquisitions.lookahead import Lookahead
from torchopt.bayes.acquisitions.two_step import Belief
from torchopt.bayes.models.fantasies import Fantasies
from torchopt.bayes.models.processes import GROUP, ModelProcess, cat_points
from torchopt.bayes.search.multistart import Scored, local_scale, multistart, take
from torchopt.bayes.search.rprop import climb
from torchopt.bayes.space.domain import Domain
from torchopt.runtime.seeds import generator


class _Effort(NamedTuple):
    """How many points of each kind a search uses."""

    peaks: int  # of EI; each gives `_AROUND_PEAK` inner candidates, the first of them outer too
    outer: int  # further outer candidates, from the rest of the domain
    inner: int  # further inner candidates
    plans: int  # that climb


# Where the second step counts for less than the first, half the search for it will do.
_FULL, _HALF = _Effort(8, 48, 256, 4), _Effort(4, 24, 128, 2)
_AROUND_PEAK, _OUTER_AROUND_PEAK = 32, 10
_CLIMBS = 10  # the steps of a plan, with up to as many again in many dimensions

# To value any outer point, its inner points are chosen from two finite sets. One is shared: the
# inner points of many plans that have climbed, for a few outcomes of the first step. The other
# moves with the outer point: around it, and on the way from it to one inner point of each plan.
_SHARED_PLANS, _SHARED_CLIMBS = 56, 25
_SHARED_OUTCOMES = (0.0, -1.5, -1.0, -0.5, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0)  # in deviations
_AROUND_OUTER, _SHARES_OF_WAY = 64, (0.3, 0.55, 0.8)


@dataclass(frozen=True)
class PlanSearch:
    """Finds the plans that `lookahead` values most within `domain`, drawing from `seed`."""

    lookahead: Lookahead
    domain: Domain
    seed: int

    @cached_property
    def best(self) -> tuple[Tensor, Tensor]:
        """The best plan [..., 1 + k, d] and the logarithm of its value [...].

        A scan pairs the likeliest outer points with inner ones; then they all climb together.
        """
        plans = self._promising_plans(self._effort.plans, self._candidates)
        plans, values = self._climb(plans, _CLIMBS + min(plans.shape[-1], _CLIMBS))
        plan, value = Scored(plans.flatten(-2).movedim(0, -2), values.movedim(0, -1)).best()
        return plan.unflatten(-1, plans.shape[-2:]), value

    def with_fantasies(self, fantasies: Fantasies) -> "PlanSearch":
        """Return the same search with other fantasies."""
        two_step = replace(self.lookahead.two_step, fantasies=fantasies)
        return replace(self, lookahead=replace(self.lookahead, two_step=two_step))

    def complete(self, outer: Tensor) -> Tensor:
        """Return the plans of the points `outer` [plans, ..., d], with the best inner points.

        The value of these plans is a maximum of smooth functions of `outer`, so it is continuous,
        and its gradient is exact. An inner ascent for each point would give neither.
        """
        first, (shared, shared_gain, goals) = outer[..., None, :], self._shared_inner
        reach, stream = 2 * local_scale(first, self._observed), generator(self.seed, 1)
        around = self.domain.sample_around(first, reach, _AROUND_OUTER, stream)[..., 0, :, :]
        steps = torch.cat([share * (goals - first) for share in _SHARES_OF_WAY], -2)
        on_the_way = self.domain.move(first.expand_as(steps), steps)

        @torch.no_grad()
        def winners(outer: Tensor, inner: Gain) -> Tensor:
            moments = self.lookahead.moments(self.lookahead.improvement.at(outer), inner)
            return self.lookahead.two_step.winners(*moments)

        rows = winners(outer.movedim(0, -2), shared_gain).movedim(-2, 0)
        best_shared = take(shared.expand(len(outer), *shared.shape), rows)
        finalists = torch.cat([best_shared, first, around, on_the_way], -2)
        finalists = finalists.where(self.domain.allows(finalists)[..., None], shared[..., :1, :])
        rows = winners(first, self.lookahead.improvement.at(finalists.detach()))[..., 0, :]
        return torch.cat([first, take(finalists, rows)], -2)

    @property
    def elements_per_point(self) -> int:
        """About the size of the largest tensor that `complete` makes for each outer point."""
        posterior = self.lookahead.improvement.posterior
        moving = _AROUND_OUTER + _SHARED_PLANS * len(_SHARES_OF_WAY)
        count = moving + len(self.lookahead.two_step.fantasies.nodes)
        members, (n, d) = posterior.members or posterior, posterior.x.shape[-2:]
        # A model's own posterior may copy its [n, n] factor for each group of points.
        copies = n * n // GROUP + GROUP if isinstance(posterior.process, ModelProcess) else 0
        return count * members.noise.numel() * (max(n, d) + copies)

    @property
    def _effort(self) -> _Effort:
        return _FULL if self.lookahead.two_step.second_weight == 1 else _HALF

    @property
    def _observed(self) -> Tensor:
        return self.lookahead.improvement.posterior.x

    @cached_property
    def _candidates(self) -> tuple[Tensor, Tensor]:
        """The candidates [..., m, d] for outer points and for inner ones: those with a high EI."""
        domain, effort, stream = self.domain, self._effort, generator(self.seed)
        found = multistart(self.lookahead.improvement, domain, stream, roughly=True)
        peaks = _allowed_points(found.peaks.top(effort.peaks))
        others = _allowed_points(found.candidates.best_of_groups(4).top(effort.inner))
        radius = 1.5 * local_scale(peaks, self._observed)
        around = domain.sample_around(peaks, radius, _AROUND_PEAK, stream)
        around[..., 0, :] = peaks
        near = around[..., :_OUTER_AROUND_PEAK, :].flatten(-3, -2)
        outer = cat_points(near, others[..., : effort.outer, :])
        return outer, cat_points(around.flatten(-3, -2), others)

    @cached_property
    @torch.inference_mode(False)
    def _shared_inner(self) -> tuple[Tensor, Gain, Tensor]:
        """The inner candidates [..., m, d] that all outer points share, and the gain at them.

        The third value is one inner point of each plan, towards which `complete` tries others.
        """
        nodes = self.domain.low.new_tensor(_SHARED_OUTCOMES)
        coarse = self.with_fantasies(Fantasies(nodes, (-0.5 * nodes * nodes).softmax(0)))
        plans = coarse._promising_plans(_SHARED_PLANS, self._candidates)
        plans = coarse._climb(plans, _SHARED_CLIMBS, moves_outer=False)[0].movedim(0, -3)
        best = self._climb(self.best[0][None], _SHARED_CLIMBS, moves_outer=False)[0][0]
        climbed = plans[..., 1:, :].flatten(-3, -2)
        points = torch.cat([self._candidates[1], best[..., 1:, :], climbed], -2)
        return points, self.lookahead.improvement.at(points), plans[..., 1, :]

    def _promising_plans(self, count: int, candidates: tuple[Tensor, Tensor]) -> Tensor:
        """Return the best outer candidates that are well apart, each with its best inner ones."""
        (outer, inner), two_step = candidates, self.lookahead.two_step
        gains = map(self.lookahead.improvement.at, (outer, inner))
        first, second, covariance, noise = moments = self.lookahead.moments(*gains)
        values = self.domain.mask_scores(outer, two_step.rough_values(*moments))
        is_near = torch.cdist(outer, outer) < 0.4 * local_scale(outer, self._observed)[..., None]
        is_beaten = (is_near & (values[..., None] < values[..., None, :])).any(-1)
        order = values.where(~is_beaten, values / 1e3).argsort(descending=True, stable=True)
        rows = order[..., :count]
        first = Belief(*(moment.gather(-1, rows) for moment in first))
        winners = two_step.winners(first, second, take(covariance, rows), noise)
        followers = take(inner, winners.flatten(-2)).unflatten(-2, winners.shape[-2:])
        return torch.cat([take(outer, rows)[..., None, :], followers], -2).movedim(-3, 0)

    def _climb(self, plans: Tensor, count: int, moves_outer: bool = True) -> tuple[Tensor, Tensor]:
        """Improve plans by `count` steps of Rprop, and return them with their log values."""

        def allowed(plans: Tensor) -> Tensor:
            values = self.lookahead.log_value(plans)[..., None]
            return self.domain.mask_scores(plans[..., :1, :], values)[..., 0]

        steps = local_scale(plans, self._observed)[..., None] * (0.15 / plans.shape[-1] ** 0.5)
        steps[..., 0, :] *= moves_outer
        return climb(allowed, plans, self.domain, steps, count)


def _allowed_points(ranked: Scored) -> Tensor:
    """Return ranked points, with the best one in place of any that the domain refused."""
    return ranked.points.where(ranked.values[..., None] > -1e300, ranked.points[..., :1, :])
