"""`Continuous`: a batched function on a box."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchopt.annealing.engines.tensor import Memory, TensorModel
from torchopt.annealing.engines.tensor.calibration import few
from torchopt.annealing.population import Population
from torchopt.problems.continuous.box import Box, checked_bounds
from torchopt.problems.continuous.polish import polish, seconds_wanted
from torchopt.problems.continuous.proposal import BoxProposal
from torchopt.problems.functions import TRIAL_CHAINS, Batched, CheckedEnergy, FunctionProblem
from torchopt.runtime.arrays import as_numbers, refuse_entries
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import generator

DTYPES = (torch.float64, torch.float32)


class Continuous(FunctionProblem):
    """Minimise a function of `d` real variables, each between two bounds.

    Args:
        f: From points `[chains, d]` to values `[chains]`; a function or an `nn.Module`. It is
            only called within the bounds. NaN and +inf forbid a point.
        bounds: A (low, high) pair for each variable, as in SciPy. Equal bounds fix it.
        dtype: Of the points. By default float64, or float32 if `f` takes only that.
        polish: End with a gradient descent from the best points, if autograd can follow `f`.
    """

    quantity = "value"

    def __init__(
        self,
        f: Batched,
        bounds: Any,
        *,
        maximize: bool = False,
        dtype: torch.dtype | None = None,
        polish: bool = True,
        name: str = "",
    ) -> None:
        super().__init__("f", f, maximize, name)
        self.bounds, self.polish = checked_bounds(bounds), polish
        self.size = len(self.bounds)
        if dtype not in (None, *DTYPES):
            raise InputError(f"dtype must be torch.float64 or torch.float32, not {dtype!r}")
        self.dtype = dtype

    def as_solutions(self, given: Any) -> Tensor:
        points = np.atleast_2d(as_numbers("a point", given)).astype(np.float64)
        if points.ndim != 2 or points.shape[1] != self.size or not len(points):
            shape = list(np.shape(given))
            raise InputError(f"a point must have the shape [{self.size}], not {shape}")
        low, high = self.bounds.T
        slack = 1e-7 * np.abs(self.bounds).max(1)  # a bound written in float32 is not quite it
        inside = (points >= low - slack) & (points <= high + slack)
        refuse_entries("points", points, ~inside, "a number within the bounds")
        return torch.from_numpy(points.clip(low, high))

    def as_states(self, solutions: Tensor) -> Tensor:
        return self._box(self.energy_on(solutions.device), solutions.device).holding(solutions)

    def tensor_model(self, device: torch.device, exact: bool) -> TensorModel:
        energy = self.energy_on(device)
        box = self._box(energy, device)
        energy.try_on(_trial_points(box))
        self._home = device
        return _BoxModel(energy, box, exact, self.polish)

    def log_solution_count(self) -> float:
        widths = np.diff(self.bounds)
        return float(np.log(widths[widths > 0]).sum())

    def contents(self) -> tuple[Any, ...]:
        box = Box.of(self.bounds, torch.float64, CPU)
        return self.bounds, self.maximize, self.fingerprint(lambda: _trial_points(box))

    def _box(self, energy: CheckedEnergy, device: torch.device) -> Box:
        """In the dtype that `f` takes. The first call finds out which."""
        if self.dtype is None:
            self.dtype = _accepted_dtype(energy, self.bounds, device)
        return Box.of(self.bounds, self.dtype, device)

    def __repr__(self) -> str:
        return f"<Continuous {self.name!r}: {self.size:,} variables>"


class _BoxModel(TensorModel):
    has_moves_of_all_sizes = True

    def __init__(self, energy: CheckedEnergy, box: Box, exact: bool, polishes: bool) -> None:
        super().__init__(
            energy,
            BoxProposal(box, exact),
            self._uniform,
            device=box.low.device,
            sweep=len(box.low),
            foreign=(energy.function,),
        )
        self.ample_steps = 300 + 15 * self.sweep  # a large cloud converges twice
        self.box = box
        self.polish_seconds = seconds_wanted(energy, _trial_points(box)) if polishes else 0.0

    def encode(self, solutions: Tensor) -> Tensor:
        return self.box.holding(solutions)

    def polish(self, population: Population, memory: Memory, seconds: float | None) -> bool:
        # Hot chains can visit the best point of all and leave it within a round.
        if "best_point" in memory and memory["best_energy"] < population.best_energies.min():
            population.best_states[0] = memory["best_point"][0]
            population.best_energies[0] = memory["best_energy"][0]
        return self.polish_seconds > 0 and polish(self.energy, self.box, population, seconds)

    def _uniform(self, chains: range, seed: int) -> Tensor:
        return self.box.uniform(len(chains), generator(seed, chains.start, device=self.device))


def _trial_points(box: Box) -> Tensor:
    return box.uniform(few(TRIAL_CHAINS, len(box.low)), generator(0, device=box.low.device))


def _accepted_dtype(energy: CheckedEnergy, bounds: Any, device: torch.device) -> torch.dtype:
    if isinstance(energy.function, nn.Module):
        weights = {weight.dtype for weight in energy.function.parameters()}
        if weights == {torch.float32}:
            return torch.float32
    try:
        energy.try_on(_trial_points(Box.of(bounds, torch.float64, device)))
    except RuntimeError:  # products, unlike sums, do not promote float32 to float64
        energy.try_on(_trial_points(Box.of(bounds, torch.float32, device)))
        return torch.float32
    return torch.float64
