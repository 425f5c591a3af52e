"""What the finished trials say: where good outcomes lie, and where runs fail."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchopt.bayes.models.fit import SUBSET, fit_hyperparameters, some_rows
from torchopt.bayes.models.intervals import Ensemble, fit_ensemble
from torchopt.bayes.models.kernels import distances
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.models.surrogate import Assumptions, Surrogate, fit_surrogate
from torchopt.runtime.errors import InputError

_CAUTION = 0.7  # a point is safe if a success is this much nearer to it than any failure


@dataclass
class SurrogateState:
    """One outcome `y` [..., n], to be maximised, seen at `x` [..., n, d].

    `noise` has its deviations, or NaN. `failures` [..., f, d] are where a run failed or gave a
    penalty. `start` is what `next_start` was for an earlier state.
    """

    x: Tensor
    y: Tensor
    noise: Tensor
    failures: Tensor
    assumptions: Assumptions
    start: Tensor | None = None

    @property
    def has_model(self) -> bool:
        return bool(differ(self.x).all() and differ(self.y[..., None]).all())

    @cached_property
    @torch.inference_mode(False)
    def surrogate(self) -> Surrogate:
        if self.x.ndim == 2 and not self.has_model:  # a study's paths are fitted from one point on
            raise InputError("there is no model yet: it needs two points with different outcomes")
        return fit_surrogate(self.x, self.y, self.noise, self.assumptions, self.start)

    @cached_property
    @torch.inference_mode(False)
    def ensemble(self) -> Ensemble:
        """The models that predictions come from. It takes no batch."""
        return fit_ensemble(self.x, self.y, self.noise, self.assumptions, self.surrogate)

    def next_start(self) -> Tensor | None:
        """The hyperparameters, in few enough digits to be stored."""
        start = self.surrogate.start
        return None if start is None else start.round(decimals=2)

    def leader(self) -> tuple[Tensor, Tensor]:
        """The best posterior mean [...] at a trial, within the bounds if any is, and its row."""
        inside = ((self.x > -1e-9) & (self.x < 1 + 1e-9)).all(-1)
        means = self.surrogate.posterior.fitted()
        return means.where(inside | ~inside.any(-1, keepdim=True), -math.inf).max(-1)

    def believer(self, pending: Tensor) -> tuple[Posterior, Tensor]:
        """The posterior and the incumbent, were pending and failed runs to give what is predicted.

        That leaves nothing to learn at them. Only the pending ones can raise the incumbent.
        """
        posterior, incumbent = self.surrogate.posterior, self.leader()[0]
        if pending.numel():
            posterior = posterior.believing(pending)
            incumbent = incumbent.maximum(posterior.y[..., -pending.shape[-2] :].amax(-1))
        return posterior.believing(self.failures) if self.failures.numel() else posterior, incumbent

    def is_safe(self, points: Tensor) -> Tensor:
        """Whether runs at `points` [..., m, d] are expected to succeed.

        Nearest neighbours decide, because they work at every scale and do not forget a failing
        region as a process returning to its mean would.
        """
        scale = self._failure_lengthscale
        success, failure = (nearest(points / scale, t / scale) for t in (self.x, self.failures))
        return success <= _CAUTION * failure

    @cached_property
    def _failure_lengthscale(self) -> Tensor:
        """Short along the parameters that tell failure from success."""
        x = torch.cat([self.x, self.failures], -2)
        labels = torch.ones_like(x[..., 0])
        labels[..., self.x.shape[-2] :] = 0
        rows = some_rows(labels, SUBSET)
        fit = fit_hyperparameters(x[..., rows, :], labels[..., rows], noise=0.02)
        return fit.hyperparameters.lengthscale[..., None, :]


def differ(rows: Tensor) -> Tensor:
    """Whether [...] any two of the `rows` [..., n, d] do."""
    return (rows != rows[..., :1, :]).flatten(-2).any(-1)


def nearest(points: Tensor, others: Tensor) -> Tensor:
    """The distance [..., m] from `points` [..., m, d] to the nearest of `others` [..., n, d]."""
    if not others.shape[-2]:
        return torch.full_like(points.sum(-1), math.inf)
    chunks = points.split((1 << 22) // others.shape[:-1].numel() + 1, -2)
    return torch.cat([distances(chunk, others).amin(-1) for chunk in chunks], -1)
