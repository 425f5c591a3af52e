"""The settings that a user gives for the model, and the call to a model of the user's own."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from botorch.models.model import Model
from torch import Tensor

from torchopt.bayes.models.kernels import KERNELS
from torchopt.bayes.space import Space
from torchopt.bayes.space.parameters import as_finite
from torchopt.runtime.errors import InputError, choose

_NOISE_IS_UNUSED = (
    "noise was given, but model takes only (X, Y); let it take the variances too, as in "
    "def model(X, Y, Yvar), or leave noise out"
)


@dataclass(frozen=True)
class Assumptions:
    """The settings of a model. A hyperparameter that is NaN is fitted.

    Attributes:
        kernel: The name of the kernel.
        lengthscale: The length scales [d], in shares of each range.
        signal: The prior's standard deviation, in the outcome's units.
        is_pool: Whether the points come from a list of candidates.
        build: The user's function from the data to a BoTorch model, which replaces the default.
        expects_noise: Whether the outcome is taken to be noisy until the data show otherwise.
    """

    kernel: str = "matern52"
    lengthscale: Tensor | float = math.nan
    signal: float = math.nan
    is_pool: bool = False
    build: Callable[..., Model] | None = None
    expects_noise: bool = False

    @staticmethod
    def of(
        space: Space,
        kernel: str,
        lengthscale: Any,
        signal: Any,
        build: Any,
        is_pool: bool,
        has_known_noise: bool = False,
    ) -> "Assumptions":
        """Check `BayesOptimizer`'s arguments, and refuse any that the model would ignore."""
        choose("kernel", kernel, KERNELS)
        if isinstance(build, Model) or not (build is None or callable(build)):
            kind = type(build).__name__
            raise InputError(f"model must be a function from (X, Y) to a model, not a {kind}")
        if build and not (kernel == "matern52" and lengthscale is signal is None):
            raise InputError("kernel, lengthscale and signal do not apply to a model of your own")
        if build and has_known_noise and not _noise_argument(build):
            raise InputError(_NOISE_IS_UNUSED)
        if not hasattr(lengthscale, "keys"):
            lengthscale = dict.fromkeys(space.parameters, lengthscale)
        lengths = torch.full((space.width,), math.nan, dtype=torch.float64, device="cpu")
        for name, length in lengthscale.items():
            choose("parameter", name, space.parameters)
            lengths[space.columns.get(name, slice(0))] = _positive(length, "lengthscale")
        return Assumptions(kernel, lengths, _positive(signal, "signal"), is_pool, build)


def call_builder(build: Callable[..., Model], x: Tensor, y: Tensor, noise: Tensor) -> Model:
    """Build the user's model of `y` [n] at `x` [n, d], passing on any known deviations `noise`."""
    name, variances = _noise_argument(build), None
    if not noise.isnan().all():
        if name is None:
            raise InputError(_NOISE_IS_UNUSED)
        # BoTorch needs a variance for every run, and itself takes the mean for a new one.
        variances = noise.square().where(~noise.isnan(), noise.square().nanmean())[:, None]
    with torch.enable_grad():
        return build(x.clone(), y[:, None].clone(), **({name: variances} if name else {}))


def _noise_argument(build: Callable[..., Model]) -> str | None:
    """Return the argument, `Yvar` or `train_Yvar`, in which `build` takes the noise, if any."""
    parameters = inspect.signature(build).parameters
    return next((name for name in ("Yvar", "train_Yvar") if name in parameters), None)


def _positive(value: Any, what: str) -> float:
    if value is not None and as_finite(value, what) <= 0:
        raise InputError(f"{what} must be above 0, not {value}")
    return math.nan if value is None else float(value)
