"""Call users' functions so that they can neither corrupt a run nor be changed by it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchopt.annealing.problem import Problem
from torchopt.annealing.steppers.tensor.model import working_on
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError

Batched = Callable[..., Any]
Split = Callable[[Any], Sequence[Any]]
TRIAL_CHAINS = 13  # unlikely to be the length of a state too, which would hide a wrong axis


def _whole(states: Any) -> Sequence[Any]:
    return (states,)


class FunctionProblem(Problem):
    """A problem whose value, and any constraints, are a user's functions of the states."""

    def __init__(
        self,
        role: str,
        function: Batched,
        maximize: bool,
        name: str,
        *,
        constraints: Mapping[str, Batched] | None = None,
        batched: bool = True,
        args: tuple[Any, ...] = (),
    ) -> None:
        self.function, self.maximize, self.name = require_callable(role, function), maximize, name
        if not isinstance(constraints, Mapping | None):
            raise InputError('constraints must be a dict of functions, such as {"budget": g}')
        self.constraints = {
            key: require_callable(f"the constraint {key!r}", g)
            for key, g in (constraints or {}).items()
        }
        self.batched, self.args = batched, args if isinstance(args, tuple) else (args,)
        self.no_finite_value = f"{role} gave no finite value for any state that was tried"
        self._role = role
        self._home: torch.device | None = None  # where the function last ran

    def evaluate(self, solution: Any) -> float:
        """Call the function on one solution, whether or not that meets the constraints.

        Args:
            solution: One solution, in the form of `Result.solution` or as plain lists.

        Returns:
            The function's value.
        """
        energy = self._energies(self.one_solution(solution)[None]).item()
        return -energy if self.maximize else energy

    def violations(self, solutions: Tensor) -> dict[str, Tensor]:
        amounts = self.on_working_device(
            lambda on: self.violations_on(on)(self.as_states(solutions.to(on)))
        )
        return dict(zip(self.constraints, amounts.T, strict=True))

    def code(self) -> dict[str, Any]:
        return {self._role: self.function, "constraints": self.constraints, "args": self.args}

    def as_states(self, solutions: Tensor) -> Tensor:
        """Convert checked solutions to the states that the function takes."""
        return solutions

    def split_for(self, function: Batched) -> Split:
        """Return a function that splits states into the first arguments of a user's `function`."""
        return _whole

    def on_working_device(self, work: Callable[[torch.device], Tensor]) -> Tensor:
        """Do `work` on the last run's device, or else on the first device where it succeeds."""
        gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        failures = []
        for device in [self._home] if self._home else [CPU, *gpus]:
            try:
                with working_on(device):
                    return work(device).cpu()
            except RuntimeError as error:
                failures.append(error)
        raise failures[0]

    def energy_on(self, device: torch.device) -> "CheckedEnergy":
        """Return the objective, for states on `device`."""
        function = _placed(self.function, device)
        args, split = self._args(device), self.split_for(self.function)
        return CheckedEnergy(self._role, function, self.maximize, self.batched, args, split)

    def violations_on(self, device: torch.device) -> "Violations":
        """Return the constraints, for states on `device`."""
        functions = {name: _placed(g, device) for name, g in self.constraints.items()}
        splits = {name: self.split_for(g) for name, g in self.constraints.items()}
        return Violations(functions, self.batched, self._args(device), splits)

    def _args(self, device: torch.device) -> tuple[Any, ...]:
        """Return `args` with each tensor on `device`, or as NumPy for a function of one state."""

        def moved(tensor: Tensor) -> Any:
            return tensor.to(device) if self.batched else tensor.numpy(force=True)

        return tuple(moved(arg) if isinstance(arg, Tensor) else arg for arg in self.args)

    def _energies(self, solutions: Tensor) -> Tensor:
        return self.on_working_device(
            lambda on: self.energy_on(on)(self.as_states(solutions.to(on)))
        )


@dataclass(eq=False)
class CheckedEnergy:
    """Calls a user's function on a batch of states, and negates it if it is to be maximised."""

    role: str
    function: Batched
    maximize: bool
    batched: bool = True
    args: tuple[Any, ...] = ()
    split: Split = _whole

    def __call__(self, states: Tensor) -> Tensor:
        try:
            given = _call(self.function, self.split, states, self.args, self.batched)
            values = one_each(self.role, given, states)
        except Exception as error:
            if self.batched and self._takes_one_state(states):
                cause = str(error).partition("\n")[0]
                raise InputError(
                    f"{self.role} failed on a batch of states ({cause}), but takes one state as "
                    "a NumPy array; pass batched=False"
                ) from error
            raise
        return -values.double() if self.maximize else values

    def _takes_one_state(self, states: Tensor) -> bool:
        with suppress(Exception):
            (value,) = _call(self.function, self.split, states[:1], self.args, batched=False)
            return isinstance(value, Real)
        return False


@dataclass(eq=False)
class Violations:
    """Computes by how much states break each constraint, as float64 `[chains, constraints]`.

    That is the sum of the constraint's entries above 0. True counts as 1, and NaN as infinity.
    """

    functions: dict[str, Batched]
    batched: bool
    args: tuple[Any, ...]
    splits: dict[str, Split] = field(default_factory=dict)
    multipliers: dict[str, Tensor] = field(default_factory=dict)  # of some constraints' entries

    def __call__(self, states: Tensor) -> Tensor:
        amounts = states.new_zeros((len(states), len(self.functions)), dtype=torch.float64)
        for column, excess in enumerate(self.excesses(states)):
            amounts[:, column] = excess.double().sum(1)
        return amounts.nan_to_num(math.inf, math.inf)

    def excesses(self, states: Tensor) -> Iterator[Tensor]:
        """Yield each constraint's `[chains, entries]`, with 0 for the entries that hold."""
        for values in self.values(states):
            yield values if values.dtype == torch.bool else values.clamp(min=0)

    def values(self, states: Tensor) -> Iterator[Tensor]:
        """Yield each constraint's signed `[chains, entries]`."""
        for name, function in self.functions.items():
            role = f"the constraint {name!r}"
            given = _call(function, self.splits.get(name, _whole), states, self.args, self.batched)
            values = _as_tensor(role, given, states)
            if values.shape[:1] != (len(states),):
                raise InputError(
                    f"{role} must give values for each chain: expected the shape "
                    f"[{len(states)}, ...], not {list(values.shape)}"
                )
            values = values.reshape(len(states), -1)
            yield values * self.multipliers[name] if name in self.multipliers else values


def _call(
    function: Batched, split: Split, states: Tensor, args: tuple[Any, ...], batched: bool
) -> Any:
    """Call a user's function on a copy of the states, in case it edits them."""
    if batched:
        return function(*split(states.clone()), *args)
    return [function(*split(state), *args) for state in states.numpy(force=True).copy()]


def _as_tensor(role: str, values: Any, states: Tensor) -> Tensor:
    if not isinstance(values, Tensor):
        if (array := np.asarray(values)).dtype.kind not in "biuf":
            kind = type(values[0] if isinstance(values, list) else values).__name__
            raise InputError(f"{role} must give a tensor of numbers, not {kind}")
        values = torch.tensor(array, device=states.device)
    if values.is_complex():
        raise InputError(f"{role} must give real values, not {values.dtype}")
    return values.to(states.device)


def one_each(role: str, values: Any, states: Tensor) -> Tensor:
    """Check that a function gave one value for each state, and return them as `[chains]`."""
    chains, values = len(states), _as_tensor(role, values, states)
    if values.numel() != chains or values.shape not in ((chains,), (chains, 1), ()):
        raise InputError(
            f"{role} must give one value a chain: for states of shape {list(states.shape)}, "
            f"expected the shape [{chains}], not {list(values.shape)}"
        )
    return values.reshape(chains)


def require_callable(role: str, function: Any) -> Any:
    """Return `function`, or refuse it if it is not one."""
    if not callable(function) or isinstance(function, type):
        kind = "a class; make an instance" if callable(function) else type(function).__name__
        raise InputError(f"{role} must be a function, not {kind}")
    return function


def _placed(function: Batched, device: torch.device) -> Batched:
    """Return a function as it is, and a module as a copy on `device` in evaluation mode."""
    if not isinstance(function, nn.Module):
        return function
    with torch.inference_mode(False):  # or the copy could not be differentiated
        weights = {
            id(weight): nn.Parameter(
                weight.detach().to(device, copy=weight.is_inference()), requires_grad=False
            )
            for weight in function.parameters()
        }
        return deepcopy(function, weights).to(device).eval()
