"""Choosing the next point: from the initial design, by an acquisition, or far from all others.

Points lie in the unit cube and may have any batch shape, so a study's replicates make the very
choices that an optimiser would.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain

from torch import Tensor

from torchopt.bayes.acquisitions import Criterion, Iteration, Stream, acquisition_for
from torchopt.bayes.acquisitions.builtin import random
from torchopt.bayes.models import ModelSet
from torchopt.bayes.models.kernels import nearest
from torchopt.bayes.models.processes import cat_points
from torchopt.bayes.search.maximize import maximize
from torchopt.bayes.search.multistart import Scored
from torchopt.bayes.space.domain import Admits, Domain

_SAME = 1e-7  # the distance below which two points are one
_SAMPLE = 2048  # points that stand for a domain which is not a pool

# A model that is sure of itself would fill a batch with one recipe. So a point keeps a distance
# from the pending ones: this share of the cube's diagonal, or less where they would crowd the cube.
_SPACING, _CROWDED_SPACING = 0.125, 0.3
_RELAXED = 0.25  # the factor on that distance, if no point can keep it


def design_size(parameters: int, budget: int | None) -> int:
    """Return the default number of points before the model takes over."""
    size = min(max(2 * parameters + 1, 5), 10)
    return size if budget is None else min(size, max(budget // 2, 2))


def next_point(
    models: ModelSet,
    domain: Domain,
    pending: Tensor,
    criterion: Criterion | None,
    iteration: Iteration,
    may_repeat: bool = False,
) -> Tensor | None:
    """Choose the point to evaluate next.

    Args:
        models: The runs that have finished, and their models.
        domain: Where the point may lie.
        pending: The points [..., p, d] that are being evaluated.
        criterion: How to choose, or None for a point of the initial design.
        iteration: The number of this evaluation, the budget and the random numbers.
        may_repeat: Whether a point may be chosen again, as noise can justify.

    Returns:
        The point [..., d], or None if every point has been tried.
    """
    tried = cat_points(pending, models.failures, models.x)
    taken = cat_points(pending, models.failures) if may_repeat else tried
    if domain.pool is not None and not len(domain.pool):
        return None
    if not len(domain.low):  # the space is one point
        return None if taken.shape[-2] else domain.low

    if criterion is None or not models.x.numel():
        first: Iterable[Tensor] = [_design_point(domain, tried, iteration)]
    elif criterion.at(iteration).function is random:
        first = [_random_point(domain, taken, iteration)]
    else:
        first = _best_points(models, domain, pending, taken, criterion, iteration)
    last_resorts = (_farthest_point(domain, others, iteration) for others in (tried, taken))

    chosen = domain.low * math.nan
    for found in chain(first, last_resorts):  # each member of a batch takes the first that it gets
        chosen = found.where(chosen.isnan(), chosen)
        if not chosen.isnan().any():
            return chosen
    return None


def _best_points(
    models: ModelSet,
    domain: Domain,
    pending: Tensor,
    taken: Tensor,
    criterion: Criterion,
    iteration: Iteration,
) -> Iterator[Tensor]:
    """Yield the acquisition's best point under ever weaker conditions, or NaN if there is none."""
    # A criterion of the user's own is obeyed, however close together its choices lie.
    spacing = _spacing(domain, pending.shape[-2]) if criterion.is_built_in else 0.0
    if acquisition := acquisition_for(models, domain, pending, spacing, criterion, iteration):
        for admits in _conditions(models, pending, spacing, taken):
            yield maximize(acquisition, domain.admitting(admits), iteration.draws.seed)


def _random_point(domain: Domain, taken: Tensor, iteration: Iteration) -> Tensor:
    points = _pool_or_sample(domain, iteration)
    scores = iteration.draws.uniform(points.shape[-2]).view(*taken.shape[:-2], -1)
    return _best_new(points.expand(*scores.shape, -1), scores, taken)


def _farthest_point(domain: Domain, others: Tensor, iteration: Iteration) -> Tensor:
    points = _pool_or_sample(domain, iteration)
    return _best_new(points, nearest(points, others), others)


def _design_point(domain: Domain, tried: Tensor, iteration: Iteration) -> Tensor:
    """Return the next point of a Sobol sequence, or a pool's new row that is nearest to it."""
    sequences = iteration.root.branch(Stream.DESIGN).sobol(iteration.evaluation, len(domain.low))
    target = sequences[:, -1].view(*tried.shape[:-2], 1, -1)
    target = domain.map_design(target, iteration.draws.shared())
    points = domain.repair(target) if domain.pool is None else domain.pool
    return _best_new(points, domain.mask_scores(points, -nearest(points, target)), tried)


def _pool_or_sample(domain: Domain, iteration: Iteration) -> Tensor:
    if domain.pool is not None:
        return domain.pool
    points = domain.sample(_SAMPLE, iteration.draws.branch(0).shared())
    return points.where(domain.contains(points)[..., None], math.nan)


def _best_new(points: Tensor, scores: Tensor, taken: Tensor) -> Tensor:
    """Return the best of the points that are not `taken`, or NaN."""
    point, score = Scored(points, scores.where(nearest(points, taken) > _SAME, -math.inf)).best()
    return point.where(score[..., None] > -1e300, math.nan)


def _spacing(domain: Domain, count: int) -> float:
    """Return the distance to keep from each of `count` pending points."""
    d = max(domain.dimensions, 1)
    return math.sqrt(d) * min(_SPACING, _CROWDED_SPACING * count ** (-1 / d)) if count else 0.0


def _conditions(
    models: ModelSet, pending: Tensor, spacing: float, taken: Tensor
) -> Iterator[Admits]:
    """Yield what a new point must satisfy, the strictest conditions first."""

    def condition(spacing: float, must_be_safe: bool) -> Admits:
        def admits(points: Tensor) -> Tensor:
            allowed = nearest(points, taken) > _SAME
            if spacing:
                allowed &= nearest(points, pending) > spacing
            return allowed & models.is_safe(points) if must_be_safe else allowed

        return admits

    has_bad_points = bool(models.bad_points.numel())
    if spacing:
        yield condition(spacing, has_bad_points)
        yield condition(_RELAXED * spacing, has_bad_points)
    if has_bad_points:
        yield condition(0, True)
    yield condition(0, False)
