"""Laws on a finite set, and the distance between two."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.markov.linalg.matrices import SUM_TOLERANCE, is_rounded
from torchopt.runtime.arrays import aligned, as_doubles, labels_of
from torchopt.runtime.errors import InputError, choose, whole_number


def total_variation(mu: Any, nu: Any) -> Tensor:
    """½ Σ |μ(y) − ν(y)| along the last dimension; the others broadcast."""
    mu = mu if labels_of(mu, -1) and labels_of(nu, -1) else aligned("mu", mu, None, -1)
    nu = aligned("nu", nu, labels_of(mu, -1), -1)
    first = as_doubles("mu", mu, nu.device if isinstance(nu, Tensor) else None)
    second = as_doubles("nu", nu, first.device)
    if first.ndim == 0 or first.shape[-1:] != second.shape[-1:]:
        raise InputError(
            "mu and nu must be laws on the same states, "
            f"but their shapes are {list(first.shape)} and {list(second.shape)}"
        )
    common_batch(first.shape[:-1], second.shape[:-1])
    return (first - second).abs_().sum(-1) / 2


def as_law(law: Any, names: Sequence[Any], device: torch.device, name: str = "initial") -> Tensor:
    """A checked `[..., states]` law. A state's number or name stands for all the mass on it."""
    states = len(names)
    law = state_number(name, law, names) if isinstance(law, str) else aligned(name, law, names, -1)
    weights = as_doubles(name, law, device)
    if weights.ndim == 0:
        state = state_number(name, weights.item(), names)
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
    if (off := (totals[..., 0] - 1).abs() > SUM_TOLERANCE).any():
        for total in totals[off].cpu().numpy()[~is_rounded(weights[off].cpu().numpy()), 0]:
            raise InputError(f"{name} sums to {total:.10g}, not 1")
    return weights / totals


def state_number(role: str, state: Any, names: Sequence[Any]) -> int:
    """A state given by its name, if that is text, or else by its number from 0."""
    if isinstance(state, str):
        return choose("state", state, {str(name): k for k, name in enumerate(names)})
    if (number := whole_number(role, state, 0)) >= len(names):
        raise InputError(f"{role} is state {number}, but the states are 0 to {len(names) - 1}")
    return number


def common_batch(*shapes: tuple[int, ...]) -> torch.Size:
    try:
        return torch.Size(np.broadcast_shapes(*shapes))
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise InputError(f"the batch shapes {listed} do not broadcast") from None
