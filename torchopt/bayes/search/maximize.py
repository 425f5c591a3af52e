"""The best point of a domain under any acquisition, by the quickest search that suits it."""

import math

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.base import Acquisition
from torchopt.bayes.acquisitions.lookahead import Lookahead
from torchopt.bayes.search.multistart import Scored, multistart
from torchopt.bayes.search.plans import PlanSearch
from torchopt.bayes.space.domain import Domain
from torchopt.runtime.seeds import generator

_JOINT = 512  # rows of a pool that are scored at once

# An acquisition that scores points as a set is first shown uniform ones. In each further round,
# half of these give way to points around its best ones, within a radius that shrinks.
_SET, _CENTRES = 128, 4
_SET_RADII = (0.3, 0.1)


def maximize(acquisition: Acquisition, domain: Domain, seed: int) -> Tensor:
    """Return the best point [..., d], or NaN if the domain allows none."""
    if domain.pool is not None:
        return _best_row(acquisition, domain, domain.pool, seed)
    if isinstance(acquisition, Lookahead):
        point = PlanSearch(acquisition, domain, seed).best[0][..., 0, :]
    elif acquisition.is_pointwise:
        point = multistart(acquisition, domain, generator(seed)).peaks.best()[0]
    else:
        point = _best_of_sets(acquisition, domain, generator(seed))
    return point.where(domain.allows(point[..., None, :]), math.nan)


def _best_row(acquisition: Acquisition, domain: Domain, pool: Tensor, seed: int) -> Tensor:
    """Return the best allowed row of a pool, or NaN. A large pool is first cut to a shortlist."""
    if len(pool) > _JOINT:
        # A look-ahead's winner is among the best at its first step, which is far cheaper to score.
        first = acquisition.improvement if isinstance(acquisition, Lookahead) else acquisition
        pool = pool[torch.randperm(len(pool), generator=generator(seed), device="cpu")]
        scores = torch.cat([first.score(part) for part in pool.split(_JOINT)])
        pool = Scored(pool, scores).top(len(pool)).points
    for part in pool.split(_JOINT):
        if len(finalists := part[domain.allows(part)]):
            return Scored(finalists, acquisition.score(finalists)).best()[0]
    return domain.low * math.nan


def _best_of_sets(acquisition: Acquisition, domain: Domain, stream: torch.Generator) -> Tensor:
    """Maximise an acquisition whose score of a point depends on the others that it is shown."""

    def scored(points: Tensor) -> Scored:
        return Scored(points, domain.mask_scores(points, acquisition.score(points)))

    uniform = domain.sample(_SET, stream).expand(*acquisition.hints.x.shape[:-2], -1, -1)
    found = scored(uniform)
    for radius in _SET_RADII:
        best = found.top(_CENTRES)
        reach = torch.full_like(best.values, radius)
        around = domain.sample_around(best.points, reach, _SET // 2 // _CENTRES, stream)
        around[..., 0, :] = best.points
        found = scored(torch.cat([around.flatten(-3, -2), uniform[..., : _SET // 2, :]], -2))
    return found.best()[0]
