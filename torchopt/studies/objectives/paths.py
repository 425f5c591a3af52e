"""Objectives that are sample paths of a Gaussian process: a new one for each replicate."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from torchopt.bayes.models.kernels import KERNELS
from torchopt.bayes.trials.trial import as_deviation
from torchopt.runtime.errors import InputError, choose, whole_number

MAX_POINTS = 4096
MAX_DIMENSIONS = 20


@dataclass
class Paths:
    """A study's objectives as sample paths of a Gaussian process, a new one for each replicate.

    The process has unit variance, and is known at a finite set of points of [0, 1]^d.

    Args:
        kernel: "matern12", "matern32", "matern52" or "rbf".
        dimensions: Their number d, up to 20.
        points: How many points there are in all, up to 4,096.
        lengthscale: One for all dimensions, or a list with one for each.
        design: "grid" or "sobol". By default it is a grid if `points` is a d-th power.
        noise: The standard deviation of an observation. With noise, a point may be repeated.

    Example:
        >>> to.studies.Paths(dimensions=2, points=100).design
        'grid'
    """

    kernel: str = "matern52"
    dimensions: int = 1
    points: int = 256
    lengthscale: float | Sequence[float] = 0.1
    design: str | None = None
    noise: float = 0.0

    def __post_init__(self) -> None:
        choose("kernel", self.kernel, KERNELS)
        self.dimensions = whole_number("dimensions", self.dimensions, 1, MAX_DIMENSIONS)
        self.points = whole_number("points", self.points, 2, MAX_POINTS)
        lengthscales(self.lengthscale, self.dimensions)
        self.noise = as_deviation(self.noise)
        fills_grid = self._side**self.dimensions == self.points
        if self.design is None:
            self.design = "grid" if fills_grid else "sobol"
        choose("design", self.design, dict.fromkeys(["grid", "sobol"]))
        if self.design == "grid" and not fills_grid:
            raise InputError(
                f"{self.points} points do not fill a grid in {self.dimensions} dimensions; "
                f'use {max(self._side, 2) ** self.dimensions}, or design = "sobol"'
            )

    def locations(self) -> Tensor:
        """Return the points [m, d], on the CPU."""
        if self.design == "sobol":
            from scipy.stats import qmc

            sobol = qmc.Sobol(self.dimensions, rng=0).random_base2((self.points - 1).bit_length())
            return torch.from_numpy(sobol[: self.points])
        axis = torch.arange(self._side, dtype=torch.float64, device="cpu") / (self._side - 1)
        return torch.cartesian_prod(*[axis] * self.dimensions).reshape(self.points, -1)

    def describe(self) -> dict[str, Any]:
        """Return the settings that a study's folder keeps."""
        settings = {key: value for key, value in asdict(self).items() if value}
        return settings | {"lengthscale": lengthscales(self.lengthscale, self.dimensions)}

    @property
    def _side(self) -> int:
        return round(self.points ** (1 / self.dimensions))


def lengthscales(value: Any, dimensions: int) -> list[float]:
    """Return a length scale for each dimension, from one for all or one for each."""
    each = list(value) if isinstance(value, list | tuple) else [value] * dimensions
    if len(each) != dimensions or not all(
        isinstance(x, Real) and 1e-9 <= float(x) <= 1e9 for x in each
    ):
        raise InputError(
            f"lengthscale must be a number from 1e-9 to 1e9, or a list of {dimensions}, "
            f"not {value!r}"
        )
    return [float(x) for x in each]
