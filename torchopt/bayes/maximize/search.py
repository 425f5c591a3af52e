"""The best point of a domain under any criterion, by the quickest search that suits it."""

import math

import torch
from torch import Tensor

from torchopt.bayes.criteria.builtin import ei, lookahead, random, two_step_ei
from torchopt.bayes.criteria.criterion import Criterion
from torchopt.bayes.criteria.fantasies import draw_fantasies
from torchopt.bayes.criteria.horizon import Horizon, horizon
from torchopt.bayes.criteria.step import ModelStep, Situation
from torchopt.bayes.criteria.two_step import REWARDS, TwoStep
from torchopt.bayes.maximize.ascent import Score
from torchopt.bayes.maximize.multistart import Scored, multistart
from torchopt.bayes.maximize.plans import Plans
from torchopt.bayes.space.domain import Domain

_THINNING = 8  # of EI's candidates, for criteria that need a finite set
_JOINT = 512  # rows of a pool that a criterion is shown at once


def maximize(criterion: Criterion, situation: Situation, domain: Domain) -> Tensor:
    """The best point [..., d], or NaN if the domain allows none."""
    posterior, stream = situation.posterior, situation.iteration.draws.shared()

    def score(points: Tensor) -> Tensor:
        scores = criterion.score(ModelStep(situation, points))
        return scores.reshape(points.shape[:-1])

    if domain.pool is not None:
        pool = domain.pool[domain.allows(domain.pool)]
        if not len(pool):
            return domain.low * math.nan
        if len(pool) > _JOINT and criterion.function is not random:
            is_pointwise = _is_pointwise(score, situation, pool[:2])
            rank = (
                score if is_pointwise else plans_of(criterion, situation, domain).situation.log_ei
            )
            pool = Scored(pool, torch.cat([*map(rank, pool.split(_JOINT))])).top(_JOINT).points
        point = pool[score(pool).argmax()]
    elif criterion.function is random:
        point = domain.sample(1, stream)[..., 0, :]
    elif criterion.function is ei:
        point = multistart(situation.log_ei, posterior, domain, stream).peaks.best()[0]
    elif criterion.function in (two_step_ei, lookahead):
        point = plans_of(criterion, situation, domain).maximize(stream)[0]
    elif _is_pointwise(score, situation, posterior.x[..., :2, :]):
        has_gradient = _has_gradient(score, posterior.x[..., :2, :])
        point = multistart(score, posterior, domain, stream, False, has_gradient).peaks.best()[0]
    else:
        candidates, peaks = multistart(situation.log_ei, posterior, domain, stream)
        points = torch.cat([peaks.points, candidates.best_of_groups(_THINNING).points], -2)
        point = Scored(points, domain.restrict(points, score(points))).best()[0]
    return point.where(domain.allows(point[..., None, :]), math.nan)


def plans_of(criterion: Criterion, situation: Situation, domain: Domain) -> Plans:
    """The look-ahead that `criterion` makes; for one that makes none, plain two-step EI."""
    if criterion.function not in (two_step_ei, lookahead):
        criterion = Criterion(two_step_ei)
    options, reach = criterion.options, Horizon()
    if criterion.function is lookahead:
        reach = horizon(situation.iteration, is_continuous=domain.pool is None)
    fantasies = draw_fantasies(options["num_fantasies"], device=situation.incumbent.device)
    two_step = TwoStep(fantasies, REWARDS[options.get("reward", "total")], reach.second_weight)
    return Plans(situation._replace(widening=reach.widening), two_step, domain)


def _is_pointwise(score: Score, situation: Situation, points: Tensor) -> bool:
    score(points)
    return situation.iteration.is_pointwise


def _has_gradient(score: Score, points: Tensor) -> bool:
    try:
        with torch.enable_grad():
            return score(points.clone().requires_grad_()).requires_grad
    except RuntimeError:  # it has just run without gradients, so they are the cause
        return False
