"""Short trials that choose the temperatures and the number of chains."""

import math
import time

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.budget import Budget
from torchopt.annealing.engines.tensor.metropolis import Chains, step
from torchopt.annealing.engines.tensor.model import TensorModel
from torchopt.annealing.population import Population, overwrite_rows
from torchopt.annealing.schedules import Floats
from torchopt.runtime.seeds import derive_seed, generator

TRIAL_SHARE = 0.02  # of the budget, for each trial
FEWEST_CHAINS = 16
TRIAL_ENTRIES = 2**21


def few(chains: int, size: int) -> int:
    """`chains`, or as few as two if states of `size` entries would make that many slow."""
    return max(min(chains, TRIAL_ENTRIES // max(size, 1)), 2)


def temperature_range(
    model: TensorModel, population: Population, seed: int, budget: Budget
) -> tuple[float, float]:
    """Hot and cold, from a greedy descent of a few chains."""
    trial = Chains.trial(model, _trial_starts(model, population, seed))
    met = _descend(model, trial, seed, budget)
    if not len(met):
        return 1.0, 1.0
    reached = trial.energies.cpu().numpy()
    spread = float(np.ptp(np.quantile(reached[np.isfinite(reached)], [0.25, 0.75])))
    if model.has_moves_of_all_sizes and spread > 0:
        return spread, spread / 1000  # the scale on which its basins differ
    # Hot chains make most of the moves met at first. Cold ones refuse all but the smallest of those
    # met at the end, which show the objective's own scale once penalties have been paid off.
    hot = float(np.quantile(met[: max(len(met) // 8, 256)], 0.75))
    cold = float(np.quantile(met[len(met) // 2 :], 0.05)) / 8
    return hot, min(max(cold, 1e-12 * hot), hot / 16)


def _trial_starts(model: TensorModel, population: Population, seed: int) -> Tensor:
    """Fresh ones, since a user's start may be a minimum. But it may be the only allowed state."""
    count = few(min(max(len(population), FEWEST_CHAINS), 64), population.states[0].numel())
    starts = model.starts(range(count), derive_seed(seed, 3))
    if len(allowed := population.energies.isfinite().nonzero()[:, 0]):
        stand_ins = population.states[allowed[torch.arange(count) % len(allowed)]]
        overwrite_rows(~model.energies(starts).isfinite(), (starts, stand_ins))
    return starts


def _descend(model: TensorModel, trial: Chains, seed: int, budget: Budget) -> Floats:
    """The sizes of the changes of energy that were proposed, in order, if finite and not 0."""
    steps, deadline = min(16 * model.sweep, 1024), math.inf
    if budget.steps is not None:
        steps = max(min(steps, int(TRIAL_SHARE * budget.steps)), 8)
    elif budget.seconds is not None:
        deadline = time.perf_counter() + TRIAL_SHARE * budget.seconds
    source = generator(seed, 3, 1, device=model.device)
    changes: list[Floats] = []
    while len(changes) < steps and not (changes and time.perf_counter() > deadline):
        before = trial.energies.clone()
        change = (step(model, trial, source, adapt=False) - before).abs()
        # Equal energies that were summed in another order differ in their last bits.
        counts = change.isfinite() & (change > 1e-13 * before.abs())
        changes.append(change[counts].cpu().numpy())
    return np.concatenate(changes)


def chain_count(model: TensorModel, budget: Budget) -> int:
    """As many chains as come almost free, or as leave each its ample steps in the time."""
    on_gpu = model.device.type == "cuda"
    size = max(model.starts(range(2), 0)[0].numel(), 1)
    fewest = few(FEWEST_CHAINS, size)
    most = min(2**18, 2**23 // size) if on_gpu else min(2**14, 2**19 // size)
    if budget.steps is not None or budget.seconds is None:  # the clock must not decide
        return max(fewest, min(most, 4096 if on_gpu else 256))
    if most <= fewest:
        return fewest
    starts = model.starts(range(fewest), 0)
    chains, seconds = fewest, _step_seconds(model, starts, fewest)
    # With no budget, the seconds are only a ceiling, and an easy problem should end well below it.
    span = min(budget.seconds / 16, 1.5) if budget.open_ended else budget.seconds
    affordable = max(span / model.ample_steps, 2 * seconds)
    time_left = 4 * TRIAL_SHARE * budget.seconds
    while chains < most and seconds < 0.8 * affordable:
        # A step's time grows no faster than the chains, so this never overshoots.
        growth = min(affordable / seconds, 16.0)
        time_left -= 3 * seconds
        if time_left < 3 * seconds * growth:
            break
        more = min(int(chains * growth), most)
        try:
            chains, seconds = more, _step_seconds(model, starts, more)
        except torch.OutOfMemoryError:  # only a trial can tell what a user's function needs
            break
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
