"""Timed trials that choose how many chains the tensor engine runs."""

import math
import time

import torch
from torch import Tensor

from torchopt.annealing.budget import Budget
from torchopt.annealing.steppers.tensor.metropolis import Chains, step
from torchopt.annealing.steppers.tensor.model import TensorModel
from torchopt.runtime.seeds import generator

TRIAL_SHARE = 0.06  # of a budget in seconds, at most
ALMOST_FREE = 1.25  # times the cost of a step of one chain
TRIAL_ENTRIES = 2**21  # of all the states of a trial together


def trial_count(chains: int, size: int) -> int:
    """Limit the chains of a trial so that it stays quick, for states of `size` entries."""
    return max(min(chains, TRIAL_ENTRIES // max(size, 1)), 2)


def chain_count(model: TensorModel, budget: Budget) -> int:
    """Choose the number of chains by timing steps.

    Chains are added for as long as they cost almost nothing, or each has time for its ample steps.
    """
    on_gpu = model.device.type == "cuda"
    size = max(model.starts(range(2), 0)[0].numel(), 1)
    most = min(2**18, 2**23 // size) if on_gpu else min(2**14, 2**19 // size)
    if budget.steps is not None or budget.seconds is None:  # the clock must not decide
        return max(2, min(most, 4096 if on_gpu else 256))
    if most <= 1:
        return 1
    starts = model.starts(range(1), 0)
    chains, seconds = 1, _step_seconds(model, starts, 1)
    # With no budget, the seconds are only a ceiling, and an easy problem should end well below it.
    span = min(budget.seconds / 16, 1.5) if budget.open_ended else budget.seconds
    affordable = max(span / model.ample_steps, ALMOST_FREE * seconds)
    time_left = TRIAL_SHARE * budget.seconds
    while chains < most:
        growth = min(max(affordable / seconds, 1.5), 16.0)
        time_left -= 3 * seconds
        if time_left < 3 * seconds * growth:
            break
        more = min(math.ceil(chains * growth), most)
        try:
            seconds = _step_seconds(model, starts, more)
        except torch.OutOfMemoryError:  # only a trial can tell what a user's function needs
            break
        if seconds > affordable:
            break
        chains = more
    return chains - chains % (1 << max(chains.bit_length() - 3, 0))  # a rounder number


def _step_seconds(model: TensorModel, starts: Tensor, count: int) -> float:
    chains = Chains.trial(model, starts[torch.arange(count, device=model.device) % len(starts)])
    source = generator(0, device=model.device)
    times: list[float] = []
    # The first step may load kernels, and a busy machine delays short ones most.
    while len(times) < 2 or (len(times) < 4 and min(times) < 5e-3):
        started = time.perf_counter()
        float(step(model, chains, source, adapt=True)[0])  # reading a value waits for a GPU
        times.append(time.perf_counter() - started)
    return min(times)
