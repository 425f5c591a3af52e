"""What the exchanging strategies share: fixed temperatures between exchanges, and their checks."""

import math

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.engines.base import Plan
from torchopt.annealing.run import Run
from torchopt.annealing.schedules import Floats
from torchopt.runtime.errors import InputError


def hold(run: Run, temperatures: Tensor, last_step: float, end: float = math.inf) -> None:
    """Make one launch towards `last_step`, or the time `end`, at `[1]` or `[chains]` temperatures.

    With a budget in steps it makes whole rounds, so the clock cannot change where they fall.
    """
    round_steps = run.engine.longest_round
    if run.budget.seconds is not None:
        round_steps = max(1, min(round_steps, 2**21 // run.chains))  # it cannot be cut short
    steps = run.steps_within(end - run.elapsed)
    if run.budget.steps is not None or steps > round_steps:
        steps = max(steps - steps % round_steps, round_steps)
    steps = int(min(steps, last_step - run.step))
    rounds = -(-steps // round_steps)
    run.sweep(Plan(steps, min(round_steps, steps), temperatures.repeat(rounds, 1)))


def scheduled_temperatures(run: Run, count: int, strategy: str) -> Floats:
    """`count` of the schedule's temperatures, evenly spaced from its start to its end."""
    progress = np.linspace(1.0, 0.0, count)[::-1]
    temperatures = run.schedule(progress, progress * (run.budget.steps or 1e6))
    if not ((temperatures > 0) & (temperatures < math.inf)).all():
        raise InputError(f"{strategy} needs temperatures above 0 and finite, not {run.schedule}")
    return temperatures


def as_tensor(values: Floats) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values))
