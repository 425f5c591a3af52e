"""These functions check laws on a finite set, and measure the distance between two."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.markov.linalg.matrices import SUM_TOLERANCE, is_rounded
from torchopt.runtime.arrays import aligned, as_doubles, labels_of
from torchopt.runtime.errors import InputError, choose
from torchopt.runtime.labels import Places


def total_variation(mu: Any, nu: Any) -> Tensor:
    """Return the total variation distance between two laws: half the sum of abs(μ(y) − ν(y)).

    Args:
        mu: A law along the last dimension. The other dimensions broadcast.
        nu: Another law on the same states.
    """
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
    """Check a law and return it as `[..., states]`. One state becomes a point mass."""
    states = len(names)
    if isinstance(law, str | Real) or getattr(law, "ndim", None) == 0:
        [state] = state_numbers(name, [law], names)
        return (torch.arange(states, device=device) == state).double()
    weights = as_doubles(name, aligned(name, law, names, -1), device)
    if weights.shape[-1:] != (states,):
        raise InputError(
            f"{name} must be a state or a law on {states} states, "
            f"but its shape is {list(weights.shape)}"
        )
    if (bad := ~(weights >= 0)).any():
        entry = bad.nonzero()[0].tolist()
        raise InputError(f"{name}{entry} is {float(weights[bad][0]):g}, which is not a probability")
    totals = weights.sum(-1, keepdim=True)
    if (off := (totals[..., 0] - 1).abs() > SUM_TOLERANCE).any():
        rows = weights[off].cpu().numpy()
        if len(wrong := rows[~is_rounded(rows)]):
            raise InputError(f"{name} sums to {wrong[0].sum():.10g}, not 1")
    return weights / totals


def state_numbers(role: str, states: Iterable[Any], names: Sequence[Any]) -> list[int]:
    """Return the positions of states. A `range` of names only numbers the states for display."""
    by_text = {str(name): k for k, name in enumerate(names)}
    places = Places(None if isinstance(names, range) else names, len(names))
    return [
        choose("state", state, by_text) if isinstance(state, str) else places.of(role, state)
        for state in states
    ]


def common_batch(*shapes: tuple[int, ...]) -> torch.Size:
    try:
        return torch.Size(np.broadcast_shapes(*shapes))
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise InputError(f"the batch shapes {listed} do not broadcast") from None
