"""The model of one outcome: a user's own, or kriging on the warped scale that explains it best."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from botorch.models.model import Model
from torch import Tensor

from torchopt.bayes.models.fit import SUBSET, Fit, fit_hyperparameters, some_rows
from torchopt.bayes.models.kernels import KERNELS, Hyperparameters, build_model
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.space import Space
from torchopt.bayes.space.parameters import as_finite
from torchopt.runtime.errors import InputError, choose

_KNEES = (1e6, 1.0, 0.1)  # in mean gaps below the best outcome; the first is no warp at all

# A few measurements seldom prove their noise, and a pool has no use for an exact fit, so a pool's
# model assumes this share of the variance to be noise until it has that many observations.
_POOL_NOISE, _POOL_DOUBT = 3e-3, 60


@dataclass(frozen=True)
class Assumptions:
    """What the user fixed. NaN is fitted; `signal` is the prior's deviation, in outcome units."""

    kernel: str = "matern52"
    lengthscale: Tensor | float = math.nan
    signal: float = math.nan
    is_pool: bool = False
    build: Callable[..., Model] | None = None
    is_warped: bool = True

    @staticmethod
    def of(
        space: Space, kernel: str, lengthscale: Any, signal: Any, build: Any, is_pool: bool
    ) -> "Assumptions":
        choose("kernel", kernel, KERNELS)
        if isinstance(build, Model) or not (build is None or callable(build)):
            kind = type(build).__name__
            raise InputError(f"model must be a function from (X, Y) to a model, not a {kind}")
        if build and not (kernel == "matern52" and lengthscale is signal is None):
            raise InputError("kernel, lengthscale and signal do not apply to a model of your own")
        if not hasattr(lengthscale, "keys"):
            lengthscale = dict.fromkeys(space.parameters, lengthscale)
        lengths = torch.full((space.width,), math.nan, dtype=torch.float64, device="cpu")
        for name, length in lengthscale.items():
            choose("parameter", name, space.parameters)
            lengths[space.columns.get(name, slice(0))] = _positive(length, "lengthscale")
        return Assumptions(kernel, lengths, _positive(signal, "signal"), is_pool, build)


class Warp(NamedTuple):
    """Linear near the best outcome `top`, and logarithmic from `knee` units below it: [..., 1].

    Without it, a few very bad outcomes set the variance and hide the differences that matter.
    Beyond `top` and the `worst` outcome it is straight, so that predictions do not explode.
    """

    top: Tensor
    unit: Tensor
    knee: Tensor
    worst: Tensor

    def apply(self, y: Tensor) -> Tensor:
        inside = y.clamp(self.worst, self.top)
        curved = self.knee * ((inside - self.top) / self.unit / self.knee).asinh()
        return curved + (y - inside) * self.slope(inside)

    def slope(self, y: Tensor) -> Tensor:
        return (1 + ((y - self.top) / self.unit / self.knee).square()).rsqrt() / self.unit

    def undo(self, warped: Tensor) -> Tensor:
        inside = warped.clamp_max(0).maximum(self.apply(self.worst))
        y = self.top + self.unit * self.knee * (inside / self.knee).sinh()
        return y + (warped - inside) / self.slope(y)


class Surrogate(NamedTuple):
    """`start` [warps, ..., d + 2] is for the next fit; a user's model has none."""

    posterior: Posterior
    warp: Warp
    start: Tensor | None


def fit_surrogate(
    x: Tensor, y: Tensor, noise: Tensor, assumptions: Assumptions, start: Tensor | None = None
) -> Surrogate:
    """Fit outcomes `y` [..., n], whose deviations `noise` are NaN if unknown."""
    if assumptions.build is not None:
        with torch.enable_grad():
            posterior = Posterior(assumptions.build(x.clone(), y[:, None].clone()))
        if posterior.y.ndim > 1:
            raise InputError("model must return one model, not a batch of them")
        shift, scale = posterior.shift, posterior.scale
        return Surrogate(posterior, Warp(shift, scale, torch.ones_like(scale), shift), None)

    warps, rows = possible_warps(y, assumptions), some_rows(y, SUBSET)
    start = start if start is not None and len(start) == len(warps.knee) else None
    fits = fit_warped(x[..., rows, :], y[..., rows], noise[..., rows], warps, assumptions, start)
    best = fits.evidence.argmax(0)

    def pick(t: Tensor) -> Tensor:
        return t.take_along_dim(best.view(1, *best.shape, *[1] * (t.ndim - best.ndim - 1)), 0)[0]

    warp = warps._replace(knee=pick(warps.knee))
    if len(rows) < y.shape[-1]:
        found = fit_warped(x, y, noise, warp, assumptions, pick(fits.logarithms)).hyperparameters
    else:
        found = Hyperparameters(*map(pick, fits.hyperparameters))
    model = build_model(assumptions.kernel, x, warp.apply(y), found)
    return Surrogate(Posterior(model), warp, fits.logarithms)


def possible_warps(y: Tensor, assumptions: Assumptions) -> Warp:
    """The warps to compare, along a new first dimension."""
    top = y.amax(-1, keepdim=True)
    knees = y.new_tensor(
        _KNEES if assumptions.is_warped and math.isnan(assumptions.signal) else _KNEES[:1]
    )
    unit = (top - y).mean(-1, keepdim=True)
    return Warp(
        top, unit.where(unit > 0, 1), knees.view(-1, *[1] * y.ndim), y.amin(-1, keepdim=True)
    )


def fit_warped(
    x: Tensor,
    y: Tensor,
    noise: Tensor,
    warp: Warp,
    assumptions: Assumptions,
    start: Tensor | None,
    guess: Tensor | float = math.nan,
) -> Fit:
    """The fit on a warped scale, with its evidence in the units of `y`.

    `guess` is the variance, on that scale, to take for a `noise` that is not known.
    """
    slopes = warp.slope(y)
    fit = fit_hyperparameters(
        x,
        warp.apply(y),
        assumptions.kernel,
        noise=(noise * slopes).square().where(~noise.isnan(), guess),
        lengthscale=assumptions.lengthscale,
        variance=(assumptions.signal / warp.unit) ** 2,
        least_noise=_POOL_NOISE if assumptions.is_pool and y.shape[-1] < _POOL_DOUBT else 0.0,
        start=start,
    )
    # A known noise carries over only if the warp is nearly straight across it.
    is_bent = (noise > 0.2 * warp.unit * warp.knee).any(-1)
    evidence = (fit.evidence + slopes.log().sum(-1)).masked_fill(is_bent, -math.inf)
    return fit._replace(evidence=evidence)


def find_failures(x: Tensor, y: Tensor) -> Tensor:
    """Which outcomes [..., n] are NaN, or so far below the rest that they must be penalties.

    A converged search also has a cliff in its sorted outcomes, but its good points are bunched.
    """
    failed = y.isnan()
    if y.shape[-1] < 4:
        return failed
    gaps, order = (y.nan_to_num(-math.inf).amax(-1, keepdim=True) - y).sort()
    cliffs = (gaps[..., 1:] > 1e3 * gaps[..., :-1]) & (gaps[..., :-1] > 0)
    for *member, index in cliffs.nonzero().tolist():
        gap, rows = gaps[tuple(member)], order[tuple(member)]
        sides = (10 * x[*member, rows[~gap.isnan()]]).round().tensor_split([index + 1])
        above, below = (len(cells.unique(dim=0)) for cells in sides)
        if above >= 3 and (above > below or gap[index + 1] > 1e7 * gap[index]):
            failed[*member, rows[index + 1 :]] = True
    return failed


def _positive(value: Any, what: str) -> float:
    if value is not None and as_finite(value, what) <= 0:
        raise InputError(f"{what} must be above 0, not {value}")
    return math.nan if value is None else float(value)
