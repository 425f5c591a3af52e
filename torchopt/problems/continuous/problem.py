"""`Continuous`: a function of real or integer variables in a box."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchopt.annealing.engines.base import Engine
from torchopt.annealing.engines.tensor import TensorModel, open_tensor_engine
from torchopt.annealing.engines.tensor.calibration import few
from torchopt.problems.continuous.box import Box, checked_bounds, checked_integrality
from torchopt.problems.continuous.model import BoxModel
from torchopt.problems.continuous.objective import Objective
from torchopt.problems.functions import TRIAL_CHAINS, Batched, FunctionProblem
from torchopt.runtime.arrays import aligned, as_numbers, refuse_entries
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import generator

DTYPES = (torch.float64, torch.float32)


class Continuous(FunctionProblem):
    """Minimise a function of `d` variables, each between two bounds.

    Args:
        f: From points `[rows, d]` to values `[rows]`; a function or an `nn.Module`. It is only
            called within the bounds. NaN and +inf forbid a point.
        bounds: A (low, high) pair for each variable, as in SciPy. Equal bounds fix it. The keys of
            a dict of pairs, or the labels of a DataFrame, name the variables.
        integrality: True for each variable that must be a whole number, as in SciPy.
        constraints: Functions by name, called as `f` is. Each number that one gives must be at
            most 0, and True is a violation.
        batched: False if `f` and the constraints take one point, as a NumPy array.
        args: Further arguments, which they get after the points.
        dtype: Of the points. By default float64, or float32 if `f` takes only that.
        polish: False leaves out all that follows gradients: local descent and basin hopping.
    """

    quantity = "value"

    def __init__(
        self,
        f: Batched,
        bounds: Any,
        *,
        integrality: Any = None,
        constraints: Mapping[str, Batched] | None = None,
        batched: bool = True,
        args: tuple[Any, ...] = (),
        maximize: bool = False,
        dtype: torch.dtype | None = None,
        polish: bool = True,
        name: str = "",
    ) -> None:
        super().__init__(
            "f", f, maximize, name, constraints=constraints, batched=batched, args=args
        )
        pairs, self.labels = checked_bounds(bounds)
        self.integers, self.bounds = checked_integrality(integrality, pairs, self.labels)
        self.size, self.polish = len(pairs), polish
        if dtype not in (None, *DTYPES):
            raise InputError(f"dtype must be torch.float64 or torch.float32, not {dtype!r}")
        self.dtype = dtype

    def as_solutions(self, given: Any) -> Tensor:
        if isinstance(given, Mapping):
            import pandas

            given = pandas.Series(given)
        given = aligned("a point", given, self.labels, axis=getattr(given, "ndim", 1) - 1)
        points = np.atleast_2d(as_numbers("a point", given)).astype(np.float64)
        if points.ndim != 2 or points.shape[1] != self.size or not len(points):
            shape = list(np.shape(given))
            raise InputError(f"a point must have the shape [{self.size}], not {shape}")
        low, high = self.bounds.T
        slack = 1e-7 * np.abs(self.bounds).max(1)  # a bound written in float32 is not quite it
        inside = (points >= low - slack) & (points <= high + slack)
        refuse_entries("points", points, ~inside, "a number within the bounds")
        refuse_entries("points", points, self.integers & (points % 1 != 0), "a whole number")
        return torch.from_numpy(points.clip(low, high))

    def as_states(self, solutions: Tensor) -> Tensor:
        if self.dtype is None:
            self._tried_on(solutions.device)
        return self._box(self.dtype, solutions.device).holding(solutions)

    def labelled(self, solution: Tensor) -> Any:
        values = [
            int(x) if whole else x
            for x, whole in zip(solution.tolist(), self.integers, strict=True)
        ]
        return values if self.labels is None else dict(zip(self.labels, values, strict=True))

    def tensor_model(self, device: torch.device, exact: bool) -> TensorModel:
        objective, self._home = self._tried_on(device), device
        return BoxModel(objective, exact, self.polish)

    def own_engine(self, engine: str, device: torch.device, **options: Any) -> Engine | None:
        """A function of one NumPy point gains nothing from a GPU."""
        if self.batched or engine == "fused" or not options["may_use_cpu"]:
            return None
        del options["chains"]
        return open_tensor_engine(self, CPU, **options)

    def log_solution_count(self) -> float:
        sizes = np.diff(self.bounds)[:, 0] + self.integers
        return float(np.log(sizes[sizes > 0]).sum())

    def contents(self) -> tuple[Any, ...]:
        usual = self.bounds, self.maximize
        return (*usual, self.integers) if self.integers.any() else usual

    def _box(self, dtype: torch.dtype | None, device: torch.device) -> Box:
        return Box.of(self.bounds, self.integers, dtype or torch.float64, device)

    def _tried_on(self, device: torch.device) -> Objective:
        """Call the functions once, which times them and, the first time, finds the dtype."""
        dtype = self.dtype or _dtype_of_weights(self.function)
        try:
            objective = self._tried_in(dtype, device)
        except RuntimeError:  # products, unlike sums, do not promote float32 to float64
            if dtype is not None:
                raise
            objective = self._tried_in(torch.float32, device)
        self.dtype = objective.box.low.dtype
        return objective

    def _tried_in(self, dtype: torch.dtype | None, device: torch.device) -> Objective:
        box = self._box(dtype, device)
        violations = self.violations_on(device) if self.constraints else None
        objective = Objective(self.energy_on(device), violations, box)
        objective.try_on(_trial_points(box)[: None if self.batched else 1])
        return objective

    def __repr__(self) -> str:
        return f"<Continuous {self.name!r}: {self.size:,} variables>"


def _trial_points(box: Box) -> Tensor:
    return box.uniform(few(TRIAL_CHAINS, len(box.low)), generator(0, device=box.low.device))


def _dtype_of_weights(function: Batched) -> torch.dtype | None:
    weights = function.parameters() if isinstance(function, nn.Module) else ()
    return torch.float32 if {weight.dtype for weight in weights} == {torch.float32} else None
