"""What the finished trials say: where good outcomes lie, where runs fail, and if there is noise."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from torchopt.bayes.kernels import squared_distances
from torchopt.bayes.kriging import SUBSET, fit_kriging, some_rows
from torchopt.bayes.posterior import Posterior
from torchopt.bayes.space import Space
from torchopt.bayes.surrogate import Assumptions, Surrogate, find_outliers, fit_surrogate
from torchopt.bayes.trials import Trial
from torchopt.runtime.devices import require_memory
from torchopt.runtime.errors import InputError

_CAUTION = 0.7  # a point is safe if a success is this much nearer to it than any failure


class Knowledge:
    """`trials`, `x` and `y` are those that the model sees, with `y` times `sign` to be maximised.

    `failures` [f, d] are where a run failed or gave an outlier.
    """

    def __init__(
        self,
        space: Space,
        finished: Sequence[Trial],
        sign: float,
        assumptions: Assumptions,
        start: list[list[float]] | None,
    ) -> None:
        self._sign, self._assumptions, self._start = sign, assumptions, start
        like = assumptions.lengthscale
        job = f"a model of {len(finished):,} observations"
        require_memory(48 * len(finished) ** 2, like.device, job, "keep the most relevant ones")
        x = space.encode([trial.point for trial in finished]).to(like)
        y = like.new_tensor([sign * trial.value for trial in finished])
        usable = y.isfinite()
        if usable.sum() > 3:
            usable[usable.clone()] = ~find_outliers(x[usable], y[usable])
        self.trials = [trial for trial, keep in zip(finished, usable.tolist(), strict=True) if keep]
        self.x, self.y, self.failures = x[usable], y[usable], x[~usable]

    @cached_property
    @torch.inference_mode(False)
    def surrogate(self) -> Surrogate | None:
        """None until two points have given different outcomes."""
        if not ((self.y != self.y[:1]).any() and (self.x != self.x[:1]).any()):
            return None
        noise = self.y.new_tensor([math.nan if t.noise is None else t.noise for t in self.trials])
        start = None if self._start is None else self.y.new_tensor(self._start)
        return fit_surrogate(self.x, self.y, noise, self._assumptions, start)

    def fitted(self) -> Surrogate:
        if self.surrogate is None:
            raise InputError("there is no model yet: it needs two points with different outcomes")
        return self.surrogate

    def predict(self, points: Tensor, level: float) -> tuple[Tensor, ...]:
        """The mean outcome at `points` [m, d] and its interval, in the user's units."""
        if self.surrogate is None and len(self.y):
            mean = (self._sign * self.y.mean()).repeat(len(points))
            return mean, mean - math.inf, mean + math.inf
        return self.in_outcome_units(*self.fitted().posterior.marginals(points), level)

    def in_outcome_units(self, mean: Tensor, variance: Tensor, level: float) -> tuple[Tensor, ...]:
        average, worst, best = self.fitted().warp.summarize(mean, variance, level)
        return (average, worst, best) if self._sign > 0 else (-average, -best, -worst)

    @cached_property
    def is_noisy(self) -> bool:
        """Whether noise was declared or a point gave two outcomes, so that a repeat is useful."""
        if any(trial.noise for trial in self.trials):
            return True
        outcomes: dict[tuple[float, ...], float] = {}
        pairs = zip(map(tuple, self.x.tolist()), self.y.tolist(), strict=True)
        return any(outcomes.setdefault(point, value) != value for point, value in pairs)

    def leader(self, posterior: Posterior) -> tuple[int, Tensor]:
        """The trial with the best posterior mean, within the bounds if any is, and that mean."""
        inside = ((self.x > -1e-9) & (self.x < 1 + 1e-9)).all(-1)
        mean, index = posterior.fitted().where(inside | ~inside.any(), -math.inf).max(0)
        return int(index), mean

    def is_safe(self, points: Tensor) -> Tensor:
        """Whether runs at `points` [..., d] are expected to succeed.

        Nearest neighbours decide, because they work at every scale and do not forget a failing
        region as a process returning to its mean would.
        """
        scale = self._failure_lengthscale
        success, failure = (
            nearest(points / scale, seen / scale) for seen in (self.x, self.failures)
        )
        return success <= _CAUTION * failure

    @cached_property
    def _failure_lengthscale(self) -> Tensor:
        """Short along the parameters that tell failure from success."""
        labels = torch.cat([torch.ones_like(self.y), torch.zeros_like(self.failures[:, 0])])
        rows = some_rows(labels, SUBSET)
        fit = fit_kriging(torch.cat([self.x, self.failures])[rows], labels[rows], noise=0.02)
        return fit.hyperparameters[:-2].exp()


def nearest(points: Tensor, others: Tensor) -> Tensor:
    """The distance [...] from `points` [..., d] to the nearest of `others` [m, d]."""
    if not len(others):
        return torch.full_like(points.sum(-1), math.inf)
    rows = points.flatten(end_dim=-2).split((1 << 22) // len(others) + 1)
    squares = [squared_distances(chunk, others).amin(-1) for chunk in rows]
    return torch.cat(squares).sqrt_().view(points.shape[:-1])
