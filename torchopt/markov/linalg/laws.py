"""Laws on a finite set, and the distance between two."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.markov.linalg.matrices import SUM_TOLERANCE
from torchopt.runtime.arrays import as_doubles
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
