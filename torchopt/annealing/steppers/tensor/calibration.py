"""Short trials that choose the temperatures and the number of chains."""

import math
import time

import torch
from torch import Tensor

from torchopt.annealing.budget import Budget
from torchopt.annealing.population import Population, overwrite_rows
from torchopt.annealing.steppers.tensor.metropolis import Chains, step
from torchopt.annealing.steppers.tensor.model import TensorModel
from torchopt.annealing.steppers.tensor.temperatures import TRIAL_CHAINS, TRIAL_SHARE, cooling_range
from torchopt.annealing.streams import Stream
from torchopt.runtime.seeds import derive_seed, generator

MOST_TRIAL_STEPS = 128  # at one temperature
ALMOST_FREE = 1.25  # times the cost of a step of one chain
TRIAL_ENTRIES = 2**21


def trial_count(chains: int, size: int) -> int:
    """`chains`, or as few as two if states of `size` entries would make that many slow."""
    return max(min(chains, TRIAL_ENTRIES // max(size, 1)), 2)


def temperature_range(
    model: TensorModel, population: Population, seed: int, budget: Budget
) -> tuple[float, float]:
    """Hot and cold, from a trial anneal of a few chains."""
    count = trial_count(min(max(len(population), TRIAL_CHAINS), 64), population.states[0].numel())
    trial = Chains.trial(model, trial_starts(model, population, seed, count))
    source = generator(seed, Stream.PILOT, 1, device=model.device)

    def changes(temperature: float, steps: int) -> tuple[Tensor, Tensor]:
        trial.temperatures.fill_(temperature)
        made = []
        for _ in range(min(steps, MOST_TRIAL_STEPS)):
            before = trial.energies.clone()
            made.append(step(model, trial, source, adapt=False) - before)
        return torch.cat(made), trial.energies

    steps = budget.steps
    if steps is None:
        steps = int((budget.seconds or 0.0) / _step_seconds(model, trial.states, len(population)))
    return cooling_range(changes, steps, model.sweep, model.proposal.count(trial.states))


def trial_starts(model: TensorModel, population: Population, seed: int, count: int) -> Tensor:
    """Fresh ones, since a user's start may be a minimum. But it may be the only allowed state."""
    starts = model.starts(range(count), derive_seed(seed, Stream.PILOT))
    if len(allowed := population.energies.isfinite().nonzero()[:, 0]):
        stand_ins = population.states[
            allowed[torch.arange(count, device=model.device) % len(allowed)]
        ]
        overwrite_rows(~model.energies(starts).isfinite(), (starts, stand_ins))
    return starts


def chain_count(model: TensorModel, budget: Budget) -> int:
    """As many chains as come almost free, or as leave each its ample steps in the time."""
    on_gpu = model.device.type == "cuda"
    size = max(model.starts(range(2), 0)[0].numel(), 1)
    fewest = 1
    most = min(2**18, 2**23 // size) if on_gpu else min(2**14, 2**19 // size)
    if budget.steps is not None or budget.seconds is None:  # the clock must not decide
        return max(2, min(most, 4096 if on_gpu else 256))
    if most <= fewest:
        return fewest
    starts = model.starts(range(fewest), 0)
    chains, seconds = fewest, _step_seconds(model, starts, fewest)
    # With no budget, the seconds are only a ceiling, and an easy problem should end well below it.
    span = min(budget.seconds / 16, 1.5) if budget.open_ended else budget.seconds
    affordable = max(span / model.ample_steps, ALMOST_FREE * seconds)
    time_left = 2 * TRIAL_SHARE * budget.seconds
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
