"""Calls of the user's function and constraints, from and to NumPy arrays on the host.

The function may be undefined where a constraint is broken. An error there gives NaN, and an error
at a feasible point reaches the user.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.box import Box
from torchopt.problems.functions import CheckedEnergy, Violations, one_each
from torchopt.runtime.devices import CPU


def on_host(tensor: Tensor) -> Floats:
    """Return the tensor as a float64 array."""
    return tensor.detach().to(CPU, torch.float64).numpy()


class Calls:
    """Runs the user's functions on their device. Points are `[rows, d]` in float64.

    Attributes:
        precision: The machine epsilon of the points, or of the function's values if that is larger.
        is_guarded: Whether the function has failed on a batch that held infeasible points.
    """

    def __init__(self, energy: CheckedEnergy, violations: Violations | None, box: Box) -> None:
        self.energy, self.violations, self.box = energy, violations, box
        self.precision = torch.finfo(box.low.dtype).eps
        self.is_guarded = False
        self._dtype = np.float64 if box.low.dtype == torch.float64 else np.float32

    def check(self, states: Tensor) -> None:
        """Call the functions once, checking their results, and note the objective's precision.

        A guarded function is given only the feasible states.
        """
        if self.violations is not None:
            feasible = ~self.violations(states).any(1)
            states = states[feasible] if self.is_guarded else states
        if len(states):
            values = replace(self.energy, maximize=False)(states).cpu()  # this waits for a GPU
            if values.dtype == torch.float32:
                self.precision = torch.finfo(torch.float32).eps

    def energies(self, points: Floats, is_late: Callable[[], bool]) -> Floats:
        """Return the points' energies. An unbatched function stops early once `is_late()`."""
        # For a small batch, `energy(states)` would cost several times as much as a cheap function.
        function, args = self.energy.function, self.energy.args
        if self.energy.batched:
            return self._as_energies(function(self._states(points), *args), points)
        values = []
        for point in points.astype(self._dtype):
            values.append(function(point, *args))
            if is_late():
                break
        return self._as_energies(values, points[: len(values)])

    def table(self, points: Floats, is_late: Callable[[], bool]) -> Floats:
        """Return `[rows, 1 + entries]`: the energy, then every number that the constraints give."""
        if self.energy.batched:
            limits = self.constraints(points)
            energies = self.guarded(self._states(points), torch.from_numpy((limits <= 0).all(1)))
            return np.column_stack([on_host(energies), limits])
        rows = []
        for point in points.astype(self._dtype):
            rows.append(self._row(point))
            if is_late():
                break
        values, entries = zip(*rows, strict=True)
        return np.column_stack([self._as_energies(list(values), points[: len(rows)]), entries])

    def constraints(self, points: Floats) -> Floats:
        """Return `[rows, entries]`: every number that the constraints give."""
        assert self.violations is not None
        parts = self.violations.values(self._states(points))
        return np.concatenate([on_host(part) for part in parts], 1)

    def energies_and_gradients(self, points: Floats) -> Floats:
        """Return `[rows, 1 + d]`: the energy, then its gradient by autograd."""
        with torch.inference_mode(False), torch.enable_grad():
            states = self._states(points).requires_grad_()
            energies = self.energy(states)
            gradients = torch.autograd.grad(energies.sum(), states)[0]
        return np.concatenate([on_host(energies)[:, None], on_host(gradients)], 1)

    def guarded(self, states: Tensor, feasible: Tensor) -> Tensor:
        """Return the energies, with NaN where the function fails on an infeasible state."""
        if not self.is_guarded:
            try:
                return self.energy(states)
            except Exception:
                if feasible.all():
                    raise
                self.is_guarded = True
        feasible = feasible.to(states.device)
        energies = torch.full_like(feasible, math.nan, dtype=torch.float64)
        if feasible.any():
            energies[feasible] = self.energy(states[feasible]).double()
        if not feasible.all():
            with suppress(Exception):
                energies[~feasible] = self.energy(states[~feasible]).double()
        return energies

    def _row(self, point: Floats) -> tuple[float, Floats]:
        """Return the function's value and the constraints' numbers at one point."""
        assert self.violations is not None
        args, constraints = self.energy.args, self.violations.functions.values()
        limits = np.concatenate([g(point.copy(), *args) for g in constraints], None, dtype=float)
        try:
            return float(np.asarray(self.energy.function(point, *args)).item()), limits
        except Exception:
            if (limits <= 0).all():
                raise
            return math.nan, limits

    def _as_energies(self, values: Any, points: Floats) -> Floats:
        if not isinstance(values, Tensor):
            values = np.asarray(values)
        if values.shape != (len(points),) or values.dtype not in (np.float64, torch.float64):
            values = one_each(self.energy.role, values, self._states(points))
        values = on_host(values) if isinstance(values, Tensor) else values
        return -values if self.energy.maximize else values

    def _states(self, points: Floats) -> Tensor:
        states = torch.from_numpy(points.astype(self._dtype))
        return states if self.box.low.is_cpu else states.to(self.box.low.device)
