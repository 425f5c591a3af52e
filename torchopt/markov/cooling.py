"""This module follows the exact law of a Metropolis chain as its temperature changes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.schedules import as_schedule
from torchopt.markov.gibbs import Proposals, as_temperatures
from torchopt.markov.linalg.laws import as_law
from torchopt.runtime.errors import InputError, whole_number

RATES_AT_ONCE = 1 << 18
SAME_ENERGY = 1e-13  # relative: one tour, summed from another city, differs in its last bits


@dataclass(frozen=True)
class AnnealingLaw:
    """The exact law at the end of an annealing run, with two summaries of it at every step.

    Attributes:
        law: The probability of each state at the end, as `[n]`.
        temperatures: The temperature of each step, as `[steps]`.
        mass_on_minimisers: The chance of being at an optimum after 0, 1, ... steps.
        mean_energy: The mean energy after 0, 1, ... steps.
    """

    law: Tensor
    temperatures: Tensor
    mass_on_minimisers: Tensor
    mean_energy: Tensor


def annealing_law(
    selection: Any, H: Any, schedule: Any, steps: int | None = None, initial: Any = None
) -> AnnealingLaw:
    """Compute the exact law of an annealing run.

    `anneal` also changes the temperature at every step of a run under 2,000 steps. A longer run
    holds it for up to a thousandth of its steps; list those temperatures to follow it exactly.

    Args:
        selection: The matrix whose row x is the law of the state that is proposed from x.
        H: The energy of each state.
        schedule: A temperature for each step, or a schedule of `anneal` with its temperatures set.
        steps: The length of the run, unless `schedule` is a list.
        initial: The first state, or its law. By default it is uniform.
    """
    proposals = Proposals(selection, H)
    energies, device = proposals.energies, proposals.device
    temperatures = _temperatures(schedule, steps, device)
    law = torch.full_like(energies, 1 / len(energies))
    law = law if initial is None else as_law(initial, proposals.names, device)
    if law.ndim > 1:
        raise InputError(f"initial must be one law, but its shape is {list(law.shape)}")
    minimisers = are_lowest(energies)

    def figures(laws: Tensor) -> Tensor:
        mean_energy = (laws * energies).nansum(1)  # no mass on an infinite energy adds nothing
        return torch.stack([laws[:, minimisers].sum(1), mean_energy])

    curves = [figures(law[None])]
    stretch = max(1, RATES_AT_ONCE // (len(energies) + len(proposals.origins)))
    for first in range(0, len(temperatures), stretch):
        moving, laws = proposals.transitions(temperatures[first : first + stretch])
        for rates, following in zip(moving, laws, strict=True):
            flows = rates.mul_(law.index_select(0, proposals.origins))
            law = following.mul_(law).scatter_add_(0, proposals.targets, flows)
        curves.append(figures(laws))
    return AnnealingLaw(law.clone(), temperatures, *torch.cat(curves, 1))


def are_lowest(energies: Tensor) -> Tensor:
    return energies <= energies.min() + SAME_ENERGY * energies.min().abs()


def is_listed(schedule: Any) -> bool:
    return isinstance(schedule, list | tuple) or getattr(schedule, "ndim", 0) > 0


def _temperatures(schedule: Any, steps: int | None, device: torch.device) -> Tensor:
    if is_listed(schedule):
        listed = as_temperatures(schedule, device)
        if listed.ndim != 1 or steps not in (None, len(listed)):
            raise InputError(f"expected a temperature a step, but got shape {list(listed.shape)}")
        return listed
    cooling, steps = as_schedule(schedule), whole_number("steps", steps, 0)
    if not cooling.is_complete:
        raise InputError(f"{cooling} needs its temperatures: there is no problem to take them from")
    step = np.arange(steps, dtype=np.float64)
    progress = step / (steps - 1) if steps > 1 else step + 1
    return as_temperatures(cooling(progress, step), device)
