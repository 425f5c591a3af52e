"""Choosing the value that a whole batch shares, such as the temperature of an oven.

The most promising single point may be a gamble in a slice that has nothing else to offer. So each
value is judged by the several best points that have it.
"""

import math

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.base import Acquisition
from torchopt.bayes.search.maximize import maximize
from torchopt.bayes.space.region import Region
from torchopt.runtime.seeds import generator

_VALUES = 31  # random values that are compared with that of the best single point
_SLICE = 96  # random points that stand for the slice at each value
_RUNS = 32  # and the most runs that are moved into it too, the best first
_COUNTED = 1 / 8  # the share of the random points' number that a slice's worth sums over


def with_room(region: Region, shared: Tensor, count: int) -> Region:
    """Keep the rows of a pool whose `shared` columns [d] recur in enough rows for a batch."""
    if region.pool is None or not len(region.pool):
        return region
    groups = region.pool[:, shared].unique(dim=0, return_inverse=True)[1]
    sizes = groups.bincount()
    return region.keeping(sizes[groups] >= min(count, int(sizes.max())))


def best_slice(
    acquisition: Acquisition, region: Region, shared: Tensor, count: int, seed: int
) -> Tensor:
    """Return a point [d] whose `shared` columns promise most for a batch of `count` points.

    The acquisition's scores must be logarithms, as those of expected improvement are.
    """
    if region.pool is not None:
        return _best_group(acquisition, region.pool, shared, count)
    stream, (x, merit, _) = generator(seed), acquisition.landmarks
    heads = torch.cat([maximize(acquisition, region, seed)[None], region.sample(_VALUES, stream)])
    heads = heads[heads.isfinite().all(-1)]
    leaders = x[merit.topk(min(_RUNS, len(x))).indices]
    others = torch.cat([region.sample(_SLICE, stream), leaders])
    points = region.settle(heads[:, None].where(shared, others).flatten(0, 1), held=shared)
    scores = region.restrict(points, acquisition.score(points)).view(len(heads), -1)
    best = scores.nan_to_num(-math.inf).topk(int(_COUNTED * _SLICE)).values
    return heads[best.logsumexp(-1).argmax()]


def _best_group(acquisition: Acquisition, pool: Tensor, shared: Tensor, count: int) -> Tensor:
    """Return a row of the group of a pool's rows whose best `count` scores have the largest sum."""
    scores = torch.cat([acquisition.score(part) for part in pool.split(512)]).nan_to_num(-1e300)
    groups = pool[:, shared].unique(dim=0, return_inverse=True)[1]
    order = scores.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]  # by group, and in each by score
    ranks = torch.arange(len(pool), device=pool.device)
    ranks -= torch.searchsorted(groups[order], groups[order])
    gains = (scores[order] - scores.max()).exp() * (ranks < count)
    return pool[groups == groups[order].bincount(gains).argmax()][0]
