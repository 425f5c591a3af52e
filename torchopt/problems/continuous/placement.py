"""Where the user's function runs when the device is "auto": wherever a call measures faster.

The components prepare their points on the host, so a GPU gains only by the function's own time,
and every call pays for a copy each way.
"""

import math
from collections.abc import Callable

import torch

from torchopt.annealing.budget import Budget
from torchopt.problems.continuous.objective import Objective
from torchopt.runtime.devices import CPU
from torchopt.runtime.progress import notice

ROUND_TRIP = 3e-4  # seconds; no call on a GPU is quicker, so a quicker one never wakes the GPU
GPU_START = 0.5  # seconds, to load a first function's kernels and libraries


def on_the_faster_device(
    tried_on: Callable[[torch.device], Objective], gpu: torch.device, budget: Budget
) -> Objective:
    """Return the objective on the CPU or on `gpu`. `tried_on` builds it, and times one call."""
    try:
        on_cpu = tried_on(CPU)
    except RuntimeError:  # the function may hold tensors that are on the GPU
        return tried_on(gpu)
    if not on_cpu.calls.energy.batched or _is_faster(on_cpu, ROUND_TRIP):
        return on_cpu
    by_count = (budget.evaluations or math.inf) * on_cpu.meter.row_seconds
    if min(by_count, budget.seconds or math.inf) < GPU_START and not _is_awake(gpu):
        return on_cpu
    try:
        on_gpu = tried_on(gpu)
    except Exception as error:  # it has worked on the CPU, so the device is the cause
        notice(f"running on the CPU: the function failed on {gpu} ({str(error).splitlines()[0]})")
        return on_cpu
    wins = _is_faster(on_gpu, on_cpu.meter.fastest_call)
    chosen = on_gpu if wins else on_cpu
    chosen.meter.count = on_cpu.meter.count + on_gpu.meter.count
    return chosen


def _is_awake(gpu: torch.device) -> bool:
    """Return whether this process has used the GPU already, and so has paid for its start."""
    return torch.cuda.memory_reserved(gpu) > 0


def _is_faster(objective: Objective, seconds: float) -> bool:
    """Return whether a call takes less than `seconds`. A slow first call is tried again."""
    if objective.meter.fastest_call >= seconds:
        objective.try_out()
    return objective.meter.fastest_call < seconds
