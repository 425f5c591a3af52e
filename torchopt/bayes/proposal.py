"""Choosing the next point, as a function of the space and the trials.

`observe` and `propose` speak of named points. `choose_point` works in the unit cube with any batch
shape, so a study's replicates make the very choices that an optimiser would.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from torchopt.bayes.criteria.criterion import Criterion
from torchopt.bayes.criteria.draws import Stream
from torchopt.bayes.criteria.step import Iteration, Situation
from torchopt.bayes.maximize.multistart import Scored
from torchopt.bayes.maximize.search import maximize
from torchopt.bayes.models.state import SurrogateState, nearest
from torchopt.bayes.models.surrogate import Assumptions, find_failures
from torchopt.bayes.space import Point
from torchopt.bayes.space.domain import Admits, Domain
from torchopt.bayes.space.region import Region
from torchopt.bayes.trials import Trial
from torchopt.runtime.devices import require_memory
from torchopt.runtime.errors import InputError

Search = Callable[[Domain], Tensor]  # to the best point, or NaN if the domain allows none

_SAME = 1e-7  # the distance below which two points are one


class SpaceExhaustedError(InputError):
    """Every point has been tried."""


def design_size(parameters: int, budget: int | None) -> int:
    """The default number of points before the model takes over."""
    size = min(max(2 * parameters + 1, 5), 10)
    return size if budget is None else min(size, max(budget // 2, 2))


def observe(
    region: Region,
    trials: Sequence[Trial],
    sign: float,
    assumptions: Assumptions,
    start: list[list[float]] | None = None,
    find_failures: Callable[[Tensor, Tensor], Tensor] = find_failures,
) -> tuple[list[Trial], SurrogateState]:
    """The trials that a model should see, and what they say."""
    finished, like = [trial for trial in trials if trial.status != "pending"], region.low
    job = f"a model of {len(finished):,} observations"
    require_memory(48 * len(finished) ** 2, like.device, job, "keep the most relevant ones")
    x = region.space.encode([trial.point for trial in finished]).to(like)
    y = like.new_tensor([sign * trial.value for trial in finished])
    noise = like.new_tensor([math.nan if t.noise is None else t.noise for t in finished])
    kept = ~find_failures(x, y)
    warm = None if start is None else like.new_tensor(start)
    state = SurrogateState(x[kept], y[kept], noise[kept], x[~kept], assumptions, warm)
    return [trial for trial, keep in zip(finished, kept.tolist(), strict=True) if keep], state


def propose(
    region: Region,
    state: SurrogateState,
    trials: Sequence[Trial],
    criterion: Criterion | None,
    iteration: Iteration,
    is_noisy: bool = False,
    search: Search | None = None,
) -> Point:
    """The next point. With no `criterion`, it belongs to the initial design."""
    may_repeat = region.candidates is None and (is_noisy or _shows_noise(state))
    waiting = region.space.encode([t.point for t in trials if t.status == "pending"]).to(state.x)
    region = region if may_repeat else region.without([trial.point for trial in trials])
    chosen = choose_point(region, state, waiting, criterion, iteration, may_repeat, search)
    if chosen is None:
        remedy = "" if region.candidates else '; to repeat noisy runs, pass noise="unknown"'
        raise SpaceExhaustedError(
            f"the space is exhausted: every point has been tried or is pending{remedy}"
        )
    return region.decode(chosen)


def choose_point(
    domain: Domain,
    state: SurrogateState,
    pending: Tensor,
    criterion: Criterion | None,
    iteration: Iteration,
    may_repeat: bool = False,
    search: Search | None = None,
) -> Tensor | None:
    """The next point [..., d], if there is one. Each member takes the first way that finds one.

    `search` takes the place of maximising the criterion on this one outcome.
    """
    busy = torch.cat([pending, state.failures], -2)
    tried = torch.cat([busy, state.x], -2)

    def ways() -> Iterator[Tensor]:
        if criterion and (search or state.has_model):
            find = search or partial(
                maximize, criterion.at(iteration), Situation(*state.believer(pending), iteration)
            )
            for admits in _admissions(state, busy if may_repeat else tried):
                yield find(domain.admitting(admits))
        elif not (criterion and state.x.numel()):
            yield _design(domain, tried, iteration)
        for taken in [tried, busy] if may_repeat else [tried]:
            points = _some_points(domain, iteration)
            yield _best_new(points, nearest(points, taken), taken)

    if domain.pool is not None and not len(domain.pool):
        return None
    if not len(domain.low):  # the space is one point
        return None if (busy if may_repeat else tried).shape[-2] else domain.low
    chosen = domain.low * math.nan
    for found in ways():
        chosen = found.where(chosen.isnan(), chosen)
        if not chosen.isnan().any():
            return chosen
    return None


def _design(domain: Domain, tried: Tensor, iteration: Iteration) -> Tensor:
    """The next point of a Sobol sequence, or the new point of the domain nearest to it."""
    sequences = iteration.root.branch(Stream.DESIGN).sobol(iteration.evaluation, len(domain.low))
    target = sequences[:, -1].view(*tried.shape[:-2], 1, -1)
    target = domain.spread(target, iteration.draws.shared())
    points = domain.settle(target) if domain.pool is None else domain.pool
    return _best_new(points, -nearest(points, target), tried)


def _some_points(domain: Domain, iteration: Iteration) -> Tensor:
    return domain.sample(2048, iteration.draws.shared()) if domain.pool is None else domain.pool


def _best_new(points: Tensor, scores: Tensor, taken: Tensor) -> Tensor:
    point, score = Scored(points, scores.where(nearest(points, taken) > _SAME, -math.inf)).best()
    return point.where(score[..., None] > -1e300, math.nan)


def _admissions(state: SurrogateState, taken: Tensor) -> list[Admits]:
    """What a new point must satisfy, the strictest first."""

    def is_new(points: Tensor) -> Tensor:
        return nearest(points, taken) > _SAME

    def is_new_and_safe(points: Tensor) -> Tensor:
        return is_new(points) & state.is_safe(points)

    return [is_new_and_safe, is_new] if state.failures.numel() else [is_new]


def _shows_noise(state: SurrogateState) -> bool:
    """Whether noise was declared or a point gave two outcomes, so that a repeat is useful."""
    runs = {(tuple(x), y) for x, y in zip(state.x.tolist(), state.y.tolist(), strict=True)}
    return bool((state.noise > 0).any()) or len({x for x, _ in runs}) < len(runs)
