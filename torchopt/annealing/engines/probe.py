"""The choice between the CPU and a GPU, from a short run on each."""

import math
import time
from collections.abc import Callable

import torch

from torchopt.annealing import costs
from torchopt.annealing.budget import Budget
from torchopt.annealing.engines.base import Engine, Plan
from torchopt.annealing.population import Population
from torchopt.kernels import cuda_compiler
from torchopt.kernels.clock import compile_clock
from torchopt.kernels.errors import KernelError
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError
from torchopt.runtime.progress import notice_once

PROBE_SECONDS = 0.005  # a launch this long is mostly work, and not overhead
PROBE_BYTES = 1 << 28  # of states
FEWEST_SWEEPS = 1000  # with fewer, many chains are no match for a few long ones

Build = Callable[[torch.device], Engine]


def faster_engine(build: Build, gpu: torch.device, budget: Budget, chains: int | None) -> Engine:
    """`build(gpu)` if its kernels work and it does more within the budget, or else `build(CPU)`.

    A GPU runs thousands of chains, each more slowly than a core does, and takes time to start.
    """
    on_cpu = build(CPU)
    try:
        if obstacle := cuda_compiler.obstacle(gpu):
            raise KernelError(obstacle)
        cpu_chains = chains or on_cpu.default_chains(budget)
        cpu_pace = pace(on_cpu, cpu_chains)
        if _seconds(on_cpu, budget, cpu_pace) < costs.GPU_START:
            return on_cpu
        on_gpu = build(gpu)
        gpu_chains = chains or on_gpu.default_chains(budget)
        gpu_pace = pace(on_gpu, gpu_chains)
    except (InputError, torch.OutOfMemoryError) as error:  # or the problem does not fit on it
        notice_once(f"running on the CPU: {str(error).splitlines()[0]}")
        return on_cpu
    sweeps = gpu_pace * (budget.seconds or math.inf) / on_gpu.model.sweep
    has_time_to_cool = chains is not None or sweeps >= FEWEST_SWEEPS
    return on_gpu if has_time_to_cool and gpu_pace * gpu_chains > cpu_pace * cpu_chains else on_cpu


def pace(engine: Engine, chains: int, seconds: float = PROBE_SECONDS) -> float:
    """The steps a second of each of `chains` chains, timed on those that run at once."""
    start = engine.model.starts(range(1), 0)
    count = min(chains, engine.workers, max(1, PROBE_BYTES // start.nbytes))
    states = start.expand(count, *start.shape[1:]).clone()
    population = Population.of(states, engine.model.energies(start).repeat(count))
    hot, cold = engine.temperatures(population, 0)
    middle = math.sqrt(hot) * math.sqrt(cold)

    def timed(step: int, steps: int) -> float:
        started = time.perf_counter() - compile_clock.seconds()
        engine.advance(population, Plan.at(middle, steps), 0, step, -math.inf)
        return time.perf_counter() - compile_clock.seconds() - started

    steps = engine.cautious_steps(count)
    timed(0, steps)  # it loads the kernel
    while (elapsed := timed(steps, steps)) < seconds:
        steps *= 3
    return steps / elapsed / math.ceil(chains / engine.workers)


def _seconds(engine: Engine, budget: Budget, pace: float) -> float:
    """How long a run would take. One with no limit stops when longer anneals no longer help."""
    steps = math.inf if budget.steps is None else budget.steps
    if budget.open_ended:
        steps = getattr(engine.model, "ample_sweeps", math.inf) * engine.model.sweep
    return min(steps / pace, math.inf if budget.seconds is None else budget.seconds)
