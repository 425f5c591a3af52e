"""Laws on a finite set: total variation and the Gibbs measure."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.markov.matrices import SUM_TOLERANCE, as_doubles
from torchopt.runtime.errors import InputError, whole_number


def total_variation(mu: Any, nu: Any) -> Tensor:
    """½ Σ |μ(y) − ν(y)| along the last dimension; the others broadcast."""
    first = as_doubles("mu", mu, nu.device if isinstance(nu, Tensor) else None)
    second = as_doubles("nu", nu, first.device)
    if first.ndim == 0 or first.shape[-1:] != second.shape[-1:]:
        raise InputError(
            "mu and nu must be laws on the same states, "
            f"but their shapes are {list(first.shape)} and {list(second.shape)}"
        )
    common_batch(first.shape[:-1], second.shape[:-1])
    return (first - second).abs_().sum(-1) / 2


def gibbs(H: Any, T: Any) -> Tensor:
    """The law proportional to exp(−H / T); `H` is `[..., n]` and `T` broadcasts with its batch.

    T = 0 gives the limit, the uniform law on the minimisers. An infinite energy has no mass.
    """
    energies = as_energies(H)
    temperatures = as_temperatures(T, energies.device)
    common_batch(energies.shape[:-1], temperatures.shape)
    weights = boltzmann(energies - energies.amin(-1, keepdim=True), temperatures[..., None])
    return weights / weights.sum(-1, keepdim=True)


def boltzmann(rise: Tensor, temperature: Tensor) -> Tensor:
    """exp(−rise / T), with its limits where that reads 0 / 0 or ∞ / ∞."""
    exponent = torch.where((rise == 0) | rise.isinf(), rise, rise / temperature)
    return exponent.neg_().exp_()


def as_energies(H: Any, device: torch.device | None = None) -> Tensor:
    energies = as_doubles("H", H, device)
    if energies.ndim == 0 or energies.numel() == 0:
        raise InputError("H must list one energy for each state")
    if (bad := ~(energies > -torch.inf)).any():
        entry = bad.nonzero()[0].tolist()
        raise InputError(f"H{entry} is {float(energies[tuple(entry)])}; expected a number or +inf")
    if energies.amin(-1).isinf().any():
        raise InputError("H is infinite at every state")
    return energies


def as_temperatures(T: Any, device: torch.device) -> Tensor:
    temperatures = as_doubles("the temperature", T, device)
    if (bad := ~(temperatures >= 0)).any():
        raise InputError(f"a temperature must be 0 or more, not {float(temperatures[bad][0]):g}")
    return temperatures.abs()  # −0.0 would turn every sign


def as_law(law: Any, states: int, device: torch.device, name: str = "initial") -> Tensor:
    """A checked `[..., states]` law. One whole number stands for all the mass on that state."""
    weights = as_doubles(name, law, device)
    if weights.ndim == 0:
        state = whole_number(name, weights.item(), 0)
        if state >= states:
            raise InputError(f"{name} is state {state}, but the states are 0 to {states - 1}")
        return (torch.arange(states, device=device) == state).double()
    if weights.shape[-1] != states:
        raise InputError(
            f"{name} must be a state or a law on {states} states, "
            f"but its shape is {list(weights.shape)}"
        )
    if (bad := ~(weights >= 0)).any():
        entry = bad.nonzero()[0].tolist()
        raise InputError(f"{name}{entry} is {float(weights[bad][0]):g}, which is not a probability")
    totals = weights.sum(-1, keepdim=True)
    if (wrong := (totals - 1).abs() > SUM_TOLERANCE).any():
        raise InputError(f"{name} sums to {float(totals[wrong][0]):.10g}, not 1")
    return weights / totals


def common_batch(*shapes: tuple[int, ...]) -> torch.Size:
    try:
        return torch.Size(np.broadcast_shapes(*shapes))
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise InputError(f"the batch shapes {listed} do not broadcast") from None
