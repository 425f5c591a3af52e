"""Which device runs a search, and which engine where a GPU cannot run kernels."""

import math
import time
from dataclasses import replace

import torch

from torchopt.annealing import costs
from torchopt.annealing.budget import Budget
from torchopt.annealing.population import Population
from torchopt.annealing.problem import Problem
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.base import Plan
from torchopt.kernels import cuda_compiler
from torchopt.kernels.clock import compile_clock
from torchopt.kernels.errors import KernelError
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import choose
from torchopt.runtime.progress import notice_once

PROBE_SECONDS = 0.005  # a launch this long is mostly work, and not overhead
PROBE_BYTES = 1 << 28  # of states
FEWEST_SWEEPS = 1000  # with fewer, many chains are no match for a few long ones


def open_search(problem: Problem, request: Request, may_use_cpu: bool = False) -> Search:
    """Ask `problem` for its search. With `may_use_cpu`, take the CPU where it would do better."""
    choose("engine", request.engine, dict.fromkeys(("auto", "fused", "tensor")))
    if request.device == CPU:
        search = problem.search(request)
    elif may_use_cpu:
        search = _on_the_better_device(problem, request)
    else:
        search = _on_the_named_gpu(problem, request)
    if request.compile and search.stepper.name == "fused":
        notice_once("compile=True adds nothing here: the fused engine is always compiled")
    return search


def _on_the_named_gpu(problem: Problem, request: Request) -> Search:
    if request.engine != "tensor" and (obstacle := cuda_compiler.obstacle(request.device)):
        if request.engine == "fused":
            raise KernelError(obstacle)
        notice_once(f"running on the slower tensor engine: {obstacle}")
        request = replace(request, engine="tensor")
    return problem.search(request)


def _on_the_better_device(problem: Problem, request: Request) -> Search:
    try:
        on_cpu = problem.search(replace(request, device=CPU))
    except RuntimeError:  # a user's function may hold tensors on the GPU
        return _on_the_named_gpu(problem, request)
    budget, chains = request.budget, request.chains
    try:
        if on_cpu.stepper.name == "tensor":
            return problem.search(replace(request, engine="tensor"))
        if obstacle := cuda_compiler.obstacle(request.device):
            raise KernelError(obstacle)
        cpu_pace = pace(on_cpu, cpu_chains := chains or on_cpu.chains)
        if _seconds(on_cpu, budget, cpu_pace) < costs.GPU_START:
            return on_cpu
        on_gpu = problem.search(request)
        gpu_pace = pace(on_gpu, gpu_chains := chains or on_gpu.chains)
    except Exception as error:  # it has worked on the CPU, so the device is the cause
        notice_once(f"running on the CPU: {str(error).splitlines()[0]}")
        return on_cpu
    sweeps = gpu_pace * (budget.seconds or math.inf) / on_gpu.stepper.model.sweep
    has_time_to_cool = chains is not None or sweeps >= FEWEST_SWEEPS
    return on_gpu if has_time_to_cool and gpu_pace * gpu_chains > cpu_pace * cpu_chains else on_cpu


def pace(search: Search, chains: int, seconds: float = PROBE_SECONDS) -> float:
    """Measure the steps a second of each of `chains` chains, on those that run at once."""
    stepper = search.stepper
    start = stepper.model.starts(range(1), 0)
    count = min(chains, stepper.workers, max(1, PROBE_BYTES // start.nbytes))
    states = start.expand(count, *start.shape[1:]).clone()
    population = Population.of(states, stepper.model.energies(start).repeat(count))
    middle = math.prod(map(math.sqrt, search.temperatures or (0.0,)))

    def timed(step: int, steps: int) -> float:
        started = time.perf_counter() - compile_clock.seconds()
        int(stepper.advance(population, Plan.at(middle, steps), 0, step, -torch.inf).sum())
        return time.perf_counter() - compile_clock.seconds() - started

    steps = stepper.cautious_steps(count)
    timed(0, steps)  # this loads the kernel
    while (elapsed := timed(steps, steps)) < seconds:
        steps *= 3
    return steps / elapsed / math.ceil(chains / stepper.workers)


def _seconds(search: Search, budget: Budget, pace: float) -> float:
    """Return how long a run would take. With no limit, it ends when longer anneals stop helping."""
    steps = search.ample_steps if budget.open_ended else budget.steps
    seconds = math.inf if steps is None else steps / pace
    return min(seconds, math.inf if budget.seconds is None else budget.seconds)
