"""What makes two calls the same run."""

import hashlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.budget import Budget
from torchopt.annealing.problem import Problem
from torchopt.annealing.schedules import Schedule
from torchopt.annealing.strategies import Strategy


def identify(
    problem: Problem,
    budget: Budget,
    schedule: Schedule,
    strategy: Strategy | None,
    initial: Tensor | None,
) -> dict[str, Any]:
    """Plain values, by the names that a refusal uses. The device and the ranks may change."""
    progress = np.linspace(0.0, 1.0, 5)
    return {
        "problem": f"{type(problem).__name__} {_digest(*problem.contents())}",
        "seconds": None if budget.open_ended else budget.seconds,
        "steps": budget.steps,
        "target": float(f"{problem.sign * budget.target:.12g}") if budget.has_target else None,
        "schedule": (
            [float(f"{temperature:.9g}") for temperature in schedule(progress, 1000 * progress)]
            if schedule.is_complete
            else [type(schedule).__name__, *vars(schedule).values()]
        ),
        "strategy": strategy and strategy.name,
        "strategy options": strategy and dict(vars(strategy)),
        "initial": None if initial is None else _digest(initial),
    }


def difference(saved: dict[str, Any], call: dict[str, Any]) -> str | None:
    """The first way in which `call` is another run. Options added since the save do not count."""
    for name, value in saved.items():
        given = call.get(name, value)
        if isinstance(value, dict) and isinstance(given, dict):
            if found := difference(value, given):
                return found
        elif given != value:
            if name == "problem":
                return f"belongs to another problem ({value}, not {given})"
            return f"was made with {name}={value}, not {given}"
    return None


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        array = (
            torch.as_tensor(np.ascontiguousarray(part), device="cpu")
            if isinstance(part, np.ndarray)
            else part
        )
        if isinstance(array, Tensor):
            digest.update(f"{array.dtype}{list(array.shape)}".encode())
            digest.update(
                array.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
            )
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()[:12]
