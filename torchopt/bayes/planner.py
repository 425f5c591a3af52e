"""Choosing the next point: from a design at first, then by a criterion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from torchopt.bayes.improvement import log_expected_improvement
from torchopt.bayes.knowledge import Knowledge, nearest
from torchopt.bayes.lookahead import Lookahead
from torchopt.bayes.posterior import Posterior
from torchopt.bayes.region import Admits, Region
from torchopt.bayes.search import survey_improvement
from torchopt.bayes.space import Point, Space
from torchopt.bayes.two_step import TwoStep
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import derive_seed, generator

_LISTABLE = 5000  # points up to which a finite space is listed and scored in full
_SAME = 1e-7  # the distance below which two points are one
_DESIGN, _SEARCH = range(2)  # random streams


class SpaceExhaustedError(InputError):
    """Every point has been tried."""


@dataclass(frozen=True)
class Request:
    """The `number`th point, counted from 0. `criterion` is None for one-step EI."""

    number: int
    knowledge: Knowledge
    pending: Tensor
    criterion: TwoStep | None
    is_initial: bool
    is_noisy: bool


class Planner:
    def __init__(
        self, space: Space, candidates: Sequence[Point] | None, device: torch.device
    ) -> None:
        self.space, self.region, self._candidates = space, Region(space, device), candidates
        self.pool: Tensor | None = None
        if candidates is not None or space.size <= _LISTABLE:
            pool = (space.grid() if candidates is None else space.encode(candidates)).to(device)
            inside = ((pool > -1e-9) & (pool < 1 + 1e-9)).all(-1)
            self._rows = (inside & self.region.contains(pool)).nonzero()[:, 0]
            self.pool = pool[self._rows]
            if not len(self.pool):
                raise InputError("no candidate lies within the bounds and the constraints")

    def propose(self, request: Request, seed: int) -> Point:
        knowledge = request.knowledge
        may_repeat = self._candidates is None and (request.is_noisy or knowledge.is_noisy)
        busy = torch.cat([request.pending, knowledge.failures])
        tried = torch.cat([busy, knowledge.x])
        stream = generator(seed, _SEARCH, request.number)

        chosen = None
        if not request.is_initial and knowledge.surrogate is not None:
            posterior, incumbent = believe(knowledge, request.pending)
            taken = busy if may_repeat else tried
            for admits in _admissions(knowledge, taken):
                chosen = self._search(posterior, incumbent, request.criterion, admits, stream)
                if chosen is not None:
                    break
        elif request.is_initial or not len(knowledge.x):
            chosen = self._design(request.number, tried, seed, stream)
        if chosen is None:
            chosen = self._farthest(tried, stream)
        if chosen is None and may_repeat:
            chosen = self._farthest(busy, stream)
        if chosen is None:
            remedy = "" if self._candidates else '; to repeat noisy runs, pass noise="unknown"'
            raise SpaceExhaustedError(
                f"the space is exhausted: every point has been tried or is pending{remedy}"
            )
        if self._candidates is None or self.pool is None:
            return self.space.decode(chosen)
        row = self._rows[nearest(self.pool, chosen[None]).argmin()]
        return dict(self._candidates[int(row)])

    def _design(
        self, number: int, tried: Tensor, seed: int, stream: torch.Generator
    ) -> Tensor | None:
        """The next point of a Sobol sequence, or the new point of the space nearest to it."""
        if not self.space.width:
            return None
        with torch.device("cpu"):
            sobol = SobolEngine(self.space.width, True, derive_seed(seed, _DESIGN))
            # In float32, because the engine's first point has the precision of the default dtype.
            target = sobol.draw(number + 1, dtype=torch.float32)[-1:].to(tried)
        is_free = self.pool is None and not self.space.constraints
        points = self.region.settle(target) if is_free else self._some(stream)
        points = points[nearest(points, tried) > _SAME]
        return points[nearest(points, target).argmin()] if len(points) else None

    def _farthest(self, tried: Tensor, stream: torch.Generator) -> Tensor | None:
        points = self._some(stream)
        distance, row = nearest(points, tried).max(0)
        return points[row] if distance > _SAME else None

    def _some(self, stream: torch.Generator) -> Tensor:
        return self.region.sample(2048, stream) if self.pool is None else self.pool

    def _search(
        self,
        posterior: Posterior,
        incumbent: Tensor,
        criterion: TwoStep | None,
        admits: Admits,
        stream: torch.Generator,
    ) -> Tensor | None:
        region = self.region.admitting(admits)
        if self.pool is not None:
            pool = self.pool[admits(self.pool)]
            if not len(pool):
                return None
            pool = _rank(pool, posterior, incumbent)
            if criterion is None:
                return pool[0]
            lookahead = Lookahead(posterior, incumbent, criterion, region)
            return pool[lookahead.scan(pool[:256], pool[:2048])[0].argmax()]
        if criterion is None:
            point, value = survey_improvement(posterior, incumbent, region, stream).peaks.best()
        else:
            point, value = Lookahead(posterior, incumbent, criterion, region).maximize(stream)
        return point if region.restrict(point[None], value[None]) > -math.inf else None


def believe(knowledge: Knowledge, pending: Tensor) -> tuple[Posterior, Tensor]:
    """The posterior and the incumbent, were pending and failed runs to give what is predicted.

    That leaves nothing to learn at them. Only the pending ones can raise the incumbent.
    """
    posterior = knowledge.fitted().posterior
    incumbent = knowledge.leader(posterior)[1]
    points = torch.cat([pending, knowledge.failures])
    if not len(points):
        return posterior, incumbent
    means = posterior.at(points).mean
    noises = 1e-10 * posterior.prior.moments(points)[1].expand_as(means)
    incumbent = torch.cat([incumbent[None], means[: len(pending)]]).max()
    return posterior.given(points, means, noises), incumbent


def _admissions(knowledge: Knowledge, taken: Tensor) -> list[Admits]:
    """What a new point must satisfy, the strictest first."""

    def is_new(points: Tensor) -> Tensor:
        return nearest(points, taken) > _SAME

    def is_new_and_safe(points: Tensor) -> Tensor:
        return is_new(points) & knowledge.is_safe(points)

    return [is_new_and_safe, is_new] if len(knowledge.failures) else [is_new]


def _rank(pool: Tensor, posterior: Posterior, incumbent: Tensor) -> Tensor:
    """`pool` in falling order of EI."""
    mean, variance = posterior.marginals(pool)
    values = log_expected_improvement(mean - incumbent, variance.sqrt())
    return pool[values.argsort(descending=True, stable=True)]
