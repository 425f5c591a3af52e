"""Users' batched functions, called so that they cannot corrupt a run nor be changed by it."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchopt.annealing.engines.tensor.model import working_on
from torchopt.annealing.problem import Problem
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError

Batched = Callable[[Tensor], Any]
TRIAL_CHAINS = 13  # unlikely to be the length of a state too, which would hide a wrong axis


class FunctionProblem(Problem):
    """A problem whose value is a user's function from `[chains, ...]` to `[chains]`."""

    def __init__(self, role: str, function: Batched, maximize: bool, name: str) -> None:
        self.function, self.maximize, self.name = require_callable(role, function), maximize, name
        self.no_finite_value = f"{role} gave no finite value for any state that was tried"
        self._role = role
        self._home: torch.device | None = None  # where the function last ran

    def evaluate(self, solution: Any) -> float:
        solutions = self.as_solutions(solution)
        if len(solutions) > 1:
            raise InputError(f"evaluate takes one solution, not {len(solutions)}")
        return (-1 if self.maximize else 1) * self._energies(solutions).item()  # an int stays one

    def as_states(self, solutions: Tensor) -> Tensor:
        """Checked solutions as the function takes them."""
        return solutions

    def fingerprint(self, solutions: Callable[[], Tensor]) -> list[str]:
        """Some values stand for the function, to few enough digits that devices agree.

        Those of a noisy function cannot, so they are left out.
        """
        first, second = (self._energies(solutions()) for _ in range(2))
        is_precise = (
            not first.is_floating_point() or solutions().dtype == first.dtype == torch.float64
        )
        values, again = (
            [f"{value:.{9 if is_precise else 3}g}" for value in energies.tolist()]
            for energies in (first, second)
        )
        return values if values == again else []

    def somewhere(self, work: Callable[[torch.device], Tensor]) -> Tensor:
        """Outside a run, do `work` where it last ran, or else on the first device that can."""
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
        return CheckedEnergy(self._role, _placed(self.function, device), self.maximize)

    def _energies(self, solutions: Tensor) -> Tensor:
        return self.somewhere(lambda on: self.energy_on(on)(self.as_states(solutions.to(on))))


class CheckedEnergy:
    """A user's function as an energy. It gets a copy of the states, in case it edits them."""

    def __init__(self, role: str, function: Batched, maximize: bool) -> None:
        self.role, self.function, self.maximize = role, function, maximize

    def __call__(self, states: Tensor) -> Tensor:
        values = one_each(self.role, self.function(states.clone()), states)
        return -values.double() if self.maximize else values

    def try_on(self, states: Tensor) -> None:
        with working_on(states.device):
            self(states)


def one_each(role: str, values: Any, states: Tensor) -> Tensor:
    """`values` as `[chains]`, on the device of `states`."""
    chains = len(states)
    if not isinstance(values, Tensor):
        if np.asarray(values).dtype.kind not in "biuf":
            raise InputError(f"{role} must give a tensor of numbers, not {type(values).__name__}")
        values = torch.tensor(np.asarray(values), device=states.device)
    if values.numel() != chains or values.shape not in ((chains,), (chains, 1), ()):
        raise InputError(
            f"{role} must give one value a chain: for states of shape {list(states.shape)}, "
            f"expected the shape [{chains}], not {list(values.shape)}"
        )
    if values.is_complex():
        raise InputError(f"{role} must give real values, not {values.dtype}")
    return values.reshape(chains).to(states.device)


def require_callable(role: str, function: Any) -> Any:
    if not callable(function) or isinstance(function, type):
        kind = "a class; make an instance" if callable(function) else type(function).__name__
        raise InputError(f"{role} must be a function, not {kind}")
    return function


def _placed(function: Batched, device: torch.device) -> Batched:
    """A module is replaced by a twin in evaluation mode, which shares its weights if it can."""
    if not isinstance(function, nn.Module):
        return function
    with torch.inference_mode(False):  # or the twin could not be differentiated
        weights = {
            id(weight): nn.Parameter(
                weight.detach().to(device, copy=weight.is_inference()), requires_grad=False
            )
            for weight in function.parameters()
        }
        return deepcopy(function, weights).to(device).eval()
