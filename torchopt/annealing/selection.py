"""Which device runs a search, and which engine where a GPU cannot run kernels."""

import math
import time
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch

from torchopt.annealing import costs
from torchopt.annealing.population import Population
from torchopt.annealing.problem import Problem
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.base import Plan
from torchopt.kernels import cuda, cuda_compiler
from torchopt.kernels.clock import compile_clock
from torchopt.kernels.errors import KernelError, NotCachedError
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import choose
from torchopt.runtime.progress import notice_once

PROBE_SECONDS = 0.005  # a launch this long is mostly work, and not overhead
PROBE_BYTES = 1 << 28  # of states, at most


class Forecast(NamedTuple):
    """What a search would get done within a run's budget.

    Attributes:
        seconds: How long the run would take.
        chains: How many chains it would anneal, or with recombination, breed to convergence.
        maturity: The steps of each chain, as a share of those past which it gains little.
        recombines: Whether it would recombine, and have the time to converge.
    """

    seconds: float
    chains: float
    maturity: float
    recombines: bool = False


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
    try:
        return _if_better_than(on_cpu, problem, request) or on_cpu
    except NotCachedError:
        notice_once(
            "running on the CPU, since compiling for the GPU would take longer than this run; "
            'one run with device="cuda" compiles the kernels and keeps them'
        )
    except Exception as error:  # it has worked on the CPU, so the device is the cause
        notice_once("running on the CPU: " + str(error).partition("\n")[0])
    return on_cpu


def _if_better_than(on_cpu: Search, problem: Problem, request: Request) -> Search | None:
    """Return the search on the GPU, if it is worth starting and is expected to do better."""
    request = replace(request, engine=on_cpu.stepper.name)
    if request.engine == "tensor" and request.budget.steps is not None:
        return problem.search(request)  # each device has its own draws, so no timing may decide
    cpu = forecast(on_cpu, request)
    start = costs.GPU_SEARCH if torch.cuda.is_initialized() else costs.GPU_START
    if cpu.seconds < 2 * start:
        return None
    if request.engine == "fused" and (obstacle := cuda_compiler.obstacle(request.device)):
        raise KernelError(obstacle)
    compilation = costs.GPU_COMPILATION * (2 if cpu.recombines else 1)
    with cuda.only_cached() if cpu.seconds < compilation else nullcontext():
        on_gpu = problem.search(request)
        if (gpu := forecast(on_gpu, request)).recombines:
            _load_crossover(on_gpu)
    return on_gpu if _is_better(gpu, cpu, request) else None


def _is_better(gpu: Forecast, cpu: Forecast, request: Request) -> bool:
    if request.budget.steps is not None:  # chains are then as long on both, so speed decides
        return gpu.chains / gpu.seconds > cpu.chains / cpu.seconds
    if gpu.recombines or cpu.recombines:
        return (gpu.recombines, gpu.chains) > (cpu.recombines, cpu.chains)
    # The best of many chains that are far too short is hardly better than any one of them. Once
    # they are long enough, twice as many are as good as twice the length.
    exponent = min(math.sqrt(gpu.maturity), 1.0)
    return gpu.maturity * gpu.chains**exponent > cpu.maturity * cpu.chains**exponent


def forecast(search: Search, request: Request) -> Forecast:
    """Predict what `search` would do, from a short timed launch and its crossover's estimates."""
    budget, crossover = request.budget, search.crossover
    chains = request.chains or search.chains
    steps_a_second, limit = pace(search, chains), budget.seconds
    limit = math.inf if limit is None else limit
    if budget.steps is not None:
        return Forecast(min(max(budget.steps, 1) / steps_a_second, limit), chains, 1.0)
    seconds = min(search.ample_steps / steps_a_second, limit) if budget.open_ended else limit
    maturity = steps_a_second * limit / search.ample_steps
    if crossover and (request.strategy or search.strategy) == "recombination":
        turns = limit / crossover.seconds_per_chain
        if turns >= 1:
            bred = turns * (crossover.workers or search.stepper.workers)
            return Forecast(seconds, bred, maturity, recombines=True)
    return Forecast(seconds, chains, maturity)


def _load_crossover(search: Search) -> None:
    """Make a few matings, so that a kernel that is missing or faulty shows before the run."""
    assert search.crossover
    model = search.stepper.model
    states = model.starts(range(4), 0)
    search.crossover.breed(states.clone(), 0, states, model.energies(states), 1, 0)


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
