"""Short trials that choose the temperatures and the number of chains."""

import math
import time

import numpy as np
import torch

from torchopt.annealing.budget import Budget
from torchopt.annealing.engines.tensor.metropolis import Chains, step
from torchopt.annealing.engines.tensor.model import TensorModel
from torchopt.runtime.seeds import derive_seed, generator

TRIAL_SHARE = 0.03  # of the budget, for each trial
FEWEST_CHAINS = 16


def temperature_range(
    model: TensorModel, chains: int, seed: int, budget: Budget
) -> tuple[float, float]:
    """Hot and cold, from a greedy descent of a few fresh chains."""
    count = min(max(chains, FEWEST_CHAINS), 64)
    trial = Chains.trial(model, model.starts(range(count), derive_seed(seed, 3)))
    source, changes = generator(seed, 3, 1, device=model.device), []
    steps, deadline = min(16 * model.sweep, 1024), math.inf
    if budget.steps is not None:
        steps = max(min(steps, int(TRIAL_SHARE * budget.steps)), 8)
    elif budget.seconds is not None:
        deadline = time.perf_counter() + TRIAL_SHARE * budget.seconds
    while len(changes) < steps and not (changes and time.perf_counter() > deadline):
        before = trial.energies.clone()
        change = (step(model, trial, source, adapt=False) - before).abs()
        # Equal energies that were summed in another order differ in their last bits.
        changes.append(change.where(change > 1e-13 * before.abs(), 0.0).cpu().numpy())
    met, reached = np.concatenate(changes), trial.energies.cpu().numpy()
    met, reached = met[np.isfinite(met) & (met > 0)], reached[np.isfinite(reached)]
    if not len(met):
        return 1.0, 1.0
    if (
        model.has_moves_of_all_sizes
        and (spread := float(np.ptp(np.quantile(reached, [0.25, 0.75])))) > 0
    ):
        return spread, spread / 1000  # the scale on which its basins differ
    # Hot chains make most of the moves met at first. Cold ones refuse all but the smallest of those
    # met at the end, which show the objective's own scale once penalties have been paid off.
    hot = float(np.quantile(met[: max(len(met) // 8, 256)], 0.75))
    cold = float(np.quantile(met[len(met) // 2 :], 0.05)) / 8
    return hot, min(max(cold, 1e-12 * hot), hot / 16)


def chain_count(model: TensorModel, budget: Budget) -> int:
    """As many chains as come almost free, or as leave each its ample sweeps in the time."""
    on_gpu = model.device.type == "cuda"
    size = max(model.starts(range(1), 0).numel(), 1)
    most = min(2**17, 2**22 // size) if on_gpu else min(2**14, 2**19 // size)
    if budget.steps is not None or budget.seconds is None:  # the clock must not decide
        return max(FEWEST_CHAINS, min(most, 4096 if on_gpu else 256))
    affordable = budget.seconds / (model.ample_sweeps * model.sweep)
    chains, growth = FEWEST_CHAINS, 4 if on_gpu else 2
    deadline = time.perf_counter() + TRIAL_SHARE * budget.seconds
    seconds = least = _step_seconds(model, chains, deadline)
    while 2 * chains <= most and time.perf_counter() + growth * seconds < deadline:
        more = min(growth * chains, most)
        seconds = _step_seconds(model, more, deadline)
        least = min(least, seconds)
        if seconds > max(affordable, 2 * least):
            break
        chains = more
    return chains


def _step_seconds(model: TensorModel, count: int, deadline: float) -> float:
    rows = torch.arange(count, device=model.device) % FEWEST_CHAINS
    chains = Chains.trial(model, model.starts(range(FEWEST_CHAINS), 0)[rows])
    source, times = generator(0, device=model.device), []
    while len(times) < 2 and not (times and time.perf_counter() > deadline):
        started = time.perf_counter()
        float(step(model, chains, source, adapt=True)[0])  # reading a value waits for a GPU
        times.append(time.perf_counter() - started)
    return min(times)
