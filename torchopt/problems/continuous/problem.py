"""`Continuous`: a function of real or integer variables in a box."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchopt.annealing.annealer import Annealer
from torchopt.annealing.driver import Driver, Options
from torchopt.annealing.search import Request, Search
from torchopt.problems.continuous.box import Box, checked_bounds, checked_integrality
from torchopt.problems.continuous.calls import Calls
from torchopt.problems.continuous.chains import ChainsWithDescents, chain_search
from torchopt.problems.continuous.driver import PortfolioDriver
from torchopt.problems.continuous.objective import Objective
from torchopt.problems.continuous.placement import on_the_faster_device
from torchopt.problems.continuous.run import CLOSING
from torchopt.problems.functions import Batched, FunctionProblem
from torchopt.runtime.arrays import aligned, as_numbers, refuse_entries
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError

DTYPES = (torch.float64, torch.float32)


class Continuous(FunctionProblem):
    """A function of `d` real or integer variables, each between two bounds, to be minimised.

    `to.anneal` searches it with a portfolio of local descent, CMA-ES, coordinate search, basin
    hopping and integer programming. With a `strategy` or a `schedule` it anneals chains instead.

    Args:
        f: A function or an `nn.Module` from points `[rows, d]` to values `[rows]`. It is called
            only within the bounds, and a value that is not finite forbids a point.
        bounds: A (low, high) pair for each variable, as in SciPy. Equal bounds fix it. The keys of
            a dict of pairs, or the labels of a DataFrame, name the variables.
        integrality: True for each variable that must be a whole number, as in SciPy.
        constraints: Functions by name, called as `f` is. Each number that one gives must be at
            most 0, and True is a violation. Where one is broken, `f` may raise an error.
        batched: False if `f` and the constraints take one point, as a NumPy array.
        args: Further arguments, which they get after the points.
        maximize: Whether to seek the highest value.
        dtype: The points' dtype. By default it is float64, or float32 if `f` takes only that.
        polish: False leaves out all that follows slopes: local descent, basin hopping and integer
            programming.
        name: A name for summaries and plots.

    Example:
        >>> def bowl(x):
        ...     return (x - 0.25).square().sum(1)
        >>> result = to.anneal(to.Continuous(bowl, [(-1, 1)] * 2), evaluations=500, seed=0)
        >>> [round(x, 6) for x in result.labelled]
        [0.25, 0.25]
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
        self.no_finite_value = (
            "f gave no finite value at any point that was tried; describe the allowed region with "
            "constraints=, or give a point inside it as initial="
        )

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
        pairs = zip(solution.tolist(), self.integers, strict=True)
        values = [int(x) if is_whole else x for x, is_whole in pairs]
        return values if self.labels is None else dict(zip(self.labels, values, strict=True))

    def evaluate(self, solution: Any) -> float:
        """Return the function's value at one point.

        Args:
            solution: The point, as a sequence or as a dict by the variables' names.

        Returns:
            The value.
        """
        point = self.one_solution(solution)
        try:
            return super().evaluate(point)
        except Exception as error:
            amounts = self.violations(point[None]) if self.constraints else {}
            if broken := [name for name, amount in amounts.items() if amount > 0]:
                raise InputError(
                    f"f failed ({error!r}) at a point that breaks the constraint {broken[0]!r}"
                ) from error
            raise

    def driver(self, options: Options, annealer: Callable[[Options], Driver]) -> Driver:
        budget, device = options.budget, options.ranks.device
        if options.wants_chains:
            seconds = budget.seconds and budget.seconds * (1 - CLOSING)
            chains = annealer(replace(options, budget=replace(budget, seconds=seconds)))
            assert isinstance(chains, Annealer)
            return ChainsWithDescents(chains, self.polish, options)
        if options.may_use_cpu and device != CPU:
            objective = on_the_faster_device(self._tried_on, device, budget)
        else:
            objective = self._tried_on(device)
        self._home = objective.calls.box.low.device
        return PortfolioDriver(objective, self.polish, self.sign, options)

    def search(self, request: Request) -> Search:
        if request.engine == "fused":
            raise InputError('Continuous runs in plain PyTorch, so engine="fused" cannot be used')
        objective = self._tried_on(request.device)
        self._home = objective.calls.box.low.device
        return chain_search(objective, request)

    def log_solution_count(self) -> float:
        sizes = np.diff(self.bounds)[:, 0] + self.integers
        return float(np.log(sizes[sizes > 0]).sum())

    def contents(self) -> tuple[Any, ...]:
        usual = self.bounds, self.maximize
        return (*usual, self.integers) if self.integers.any() else usual

    def _box(self, dtype: torch.dtype | None, device: torch.device) -> Box:
        return Box.of(self.bounds, self.integers, dtype or torch.float64, device)

    def _tried_on(self, device: torch.device) -> Objective:
        """Call the function once on `device` to time it and find its dtype, and wrap it.

        Products, unlike sums, do not promote float32 to float64, so both dtypes are tried. A
        function that fails in both may be undefined where a constraint is broken.
        """
        known = self.dtype or _dtype_of_weights(self.function)
        failures: list[Exception] = []
        for strict in (True, False) if self.constraints else (True,):
            for dtype in [known] if known else DTYPES:
                violations = self.violations_on(device) if self.constraints else None
                calls = Calls(self.energy_on(device), violations, self._box(dtype, device))
                calls.is_guarded = not strict
                objective = Objective(calls)
                try:
                    objective.try_out()
                except Exception as error:
                    failures.append(error)
                    if not isinstance(error, RuntimeError):
                        break
                else:
                    objective.meter.count *= 1 + len(failures)
                    self.dtype = dtype
                    return objective
        raise failures[0]

    def __repr__(self) -> str:
        return f"<Continuous {self.name!r}: {self.size:,} variables>"


def _dtype_of_weights(function: Batched) -> torch.dtype | None:
    weights = function.parameters() if isinstance(function, nn.Module) else ()
    return torch.float32 if {weight.dtype for weight in weights} == {torch.float32} else None
