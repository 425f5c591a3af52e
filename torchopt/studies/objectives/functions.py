"""Objectives that are one function on a box: BoTorch's test functions, or a user's own."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from botorch.test_functions import base, synthetic
from torch import Tensor

from torchopt.bayes.acquisitions.criterion import name_of
from torchopt.bayes.space.goal import SIGNS
from torchopt.bayes.space.parameters import as_finite
from torchopt.bayes.trials.trial import as_deviation
from torchopt.runtime.errors import InputError, choose, whole_number

MAX_DIMENSIONS = 100


@dataclass
class Function:
    """A study's objective that is one function on a box, the same for every replicate.

    Args:
        name: The name of one of BoTorch's test functions, such as "branin", or a function of your
            own from float64 points [n, d] to values [n]. A value that is not finite is a failure.
        dimensions: Their number, for a test function that takes any.
        bounds: A (low, high) pair for each dimension. A function of your own needs them.
        direction: "minimize" or "maximize", for a function of your own.
        optimum: The best value of your own function. By default the best that the study finds.
        optimizers: The points [count, d] that reach it. By default the best that the study finds.
        noise: The standard deviation of the Gaussian noise that is added to each value. The
            criteria are not told it.

    Example:
        >>> from torchopt.studies import Function, Study
        >>> Study(["ei"], 10, 20, function=Function("branin", noise=1.0)).initial_points
        5
    """

    name: str | Callable[[Tensor], Any]
    dimensions: int | None = None
    bounds: Sequence[Sequence[float]] | None = None
    direction: str | None = None
    optimum: float | None = None
    optimizers: Sequence[Sequence[float]] | None = None
    noise: float = 0.0


class Objective:
    """A checked `Function`, turned into one to maximise over the unit cube."""

    def __init__(self, settings: Function) -> None:
        self.noise = as_deviation(settings.noise)
        self.code = settings.name if callable(settings.name) else None
        if callable(settings.name):
            name = name_of(settings.name)
        else:
            name, settings = settings.name, _from_botorch(settings)
        if settings.bounds is None or settings.direction is None:
            raise InputError(f'{name} needs bounds, and a direction: "minimize" or "maximize"')
        self.name, self.direction = name, settings.direction
        self.optimum = None if settings.optimum is None else as_finite(settings.optimum, "optimum")
        self.sign = choose("direction", settings.direction, SIGNS)
        self.bounds = _bounds(settings.bounds)
        self.dimensions = whole_number("dimensions", len(self.bounds), 1, MAX_DIMENSIONS)
        if settings.dimensions not in (None, self.dimensions):
            raise InputError(f"{name} has {self.dimensions} dimensions, not {settings.dimensions}")
        self.optimizers = None
        if settings.optimizers is not None:
            self.optimizers = _rows("optimizers", settings.optimizers, self.dimensions)
        self._function: Any = settings.name

    def __call__(self, unit_points: Tensor) -> Tensor:
        """Return the values [n] at points [n, d]. NaN marks one that is not finite."""
        low, high = unit_points.new_tensor(self.bounds).T
        returned = self._function(torch.lerp(low, high, unit_points).clamp_(low, high))
        values = torch.as_tensor(returned, dtype=torch.float64, device=low.device).detach()
        if values.shape not in [(len(unit_points),), (len(unit_points), 1)]:
            raise InputError(
                f"{self.name} must return one value a point, but gave the shape "
                f"{list(values.shape)} for points of shape {list(unit_points.shape)}"
            )
        return (self.sign * values.flatten()).nan_to_num(torch.nan, torch.nan, torch.nan)

    def describe(self) -> dict[str, Any]:
        """Return the settings that a study's folder keeps."""
        return {
            "name": self.name,
            "bounds": self.bounds.tolist(),
            "direction": self.direction,
            "optimum": self.optimum,
            "optimizers": None if self.optimizers is None else self.optimizers.tolist(),
        } | ({"noise": self.noise} if self.noise else {})


def _rows(name: str, rows: Any, width: int) -> np.ndarray:
    try:
        array = np.atleast_2d(np.asarray(rows, dtype=float))
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.shape[1:] != (width,) or not np.isfinite(array).all():
        raise InputError(f"{name} must be a list of lists of {width} finite numbers, not {rows!r}")
    return array


def _bounds(pairs: Any) -> np.ndarray:
    bounds = _rows("bounds", pairs, 2)
    if (bounds[:, 0] >= bounds[:, 1]).any():
        raise InputError(f"bounds must be (low, high) pairs with low below high, not {pairs!r}")
    return bounds


def _from_botorch(settings: Function) -> Function:
    """Return the settings of a named test function as if it were the user's own."""
    if (settings.direction, settings.optimum, settings.optimizers) != (None, None, None):
        raise InputError(f"{settings.name} has its own direction, optimum and optimizers")
    problem = _test_problem(settings)
    try:
        optimum = problem.optimal_value
    except NotImplementedError:
        optimum = None
    return Function(
        lambda points: problem.to(points.device).evaluate_true(points),
        settings.dimensions,
        problem.bounds.T.tolist(),
        "minimize" if problem.is_minimization_problem else "maximize",
        optimum,
        problem.optimizers.tolist() if problem._optimizers else None,
    )


def _test_problem(settings: Function) -> Any:
    """Build the BoTorch test function that the settings name, with their bounds and dimensions."""
    name = str(settings.name).lower().replace("_", "").replace("-", "")
    kind = choose("test function", name, _test_functions())
    options: dict[str, Any] = {}
    dimensions = settings.dimensions
    if settings.bounds is not None:
        options["bounds"] = [tuple(pair) for pair in _bounds(settings.bounds).tolist()]
        dimensions = len(options["bounds"]) if dimensions is None else dimensions
    if dimensions is not None and "dim" in inspect.signature(kind).parameters:
        options["dim"] = whole_number("dimensions", dimensions, 1, MAX_DIMENSIONS)
    try:
        problem = kind(**options)
    except Exception as error:  # BoTorch refuses with several types of its own
        raise InputError(f"BoTorch cannot build {name}: {error}") from None
    if problem.discrete_inds or problem.categorical_inds:
        raise InputError(f"{name} has discrete parameters, and a study needs a continuous box")
    return problem


def _test_functions() -> dict[str, Any]:
    return {
        name.lower(): kind
        for name, kind in inspect.getmembers(synthetic, inspect.isclass)
        if issubclass(kind, synthetic.SyntheticTestFunction)
        and not issubclass(kind, base.ConstrainedBaseTestProblem)
        and not inspect.isabstract(kind)
    }
