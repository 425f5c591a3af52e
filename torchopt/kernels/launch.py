"""Run a task on every row of a tensor, on whichever device holds it.

A task is a device function, `task(job, row, index, worker)`. `job` is a NamedTuple of tensors,
numbers and more NamedTuples. No two workers share a number at once, so it can index scratch space.

The first time that a task meets a card, it is compared with the CPU on a few rows. So it must do
the same to the same arguments however many lanes it has, except in the fields that the job's class
lists as `SCRATCH`. A job whose results its caller checks can set `IS_CHECKED_BY_CALLER` instead.

A class of the job may also set `MOST_REGISTERS`, for a GPU's thread. With 64 the most warps fit on
a card; a task that needs many more than it is allowed keeps the rest in slow memory.

It may set `WARPS`, to give each row a block of so many warps. `lanes()` then counts all of the
block's threads and `sync()` waits for them all; votes and shuffles cannot be used.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchopt.kernels import cpu, cuda
from torchopt.kernels.errors import KernelError
from torchopt.kernels.jobs import Task
from torchopt.runtime.devices import CPU
from torchopt.runtime.progress import notice_once


def launch(
    task: Task,
    job: Any,
    rows: Tensor,
    *,
    hot_rows: bool = False,
    serial: bool = False,
    fastmath: bool = False,
    workers: int = 0,
) -> None:
    """Return when all rows are done. A card that cannot be relied on raises `KernelError`.

    Args:
        hot_rows: Hold each row in a GPU's shared memory while its task runs, if it fits.
        serial: Give a row to each thread of a GPU, and not to each warp: `lanes()` is 1.
        fastmath: Let the compilers reorder and fuse, so that the devices agree only roughly.
        workers: The most that may run at once; by default, `worker_count`.
    """
    workers = min(workers or worker_count(rows.device, serial), len(rows))
    if workers and rows.is_cuda:
        kernel = cuda.checked_kernel(task, job, rows, hot_rows, serial, fastmath)
        kernel.launch(job, rows, len(rows), workers)
    elif workers:
        cpu.launch(task, job, rows, len(rows), workers, fastmath)


def here_or_on_cpu(run: Callable[[torch.device], Tensor], device: torch.device) -> Tensor:
    """Call `run` with the device, or with the CPU if a GPU cannot run its kernel."""
    try:
        return run(device)
    except KernelError as error:
        notice_once(f"one kernel runs on the CPU: {error}")
    return run(CPU).to(device)


def capacity(
    task: Task,
    job: Any,
    rows: Tensor,
    *,
    hot_rows: bool = False,
    serial: bool = False,
    fastmath: bool = False,
) -> int:
    """Return how many rows such a launch runs at once, which on a GPU depends on the kernel."""
    if not rows.is_cuda:
        return worker_count(rows.device)
    kernel = cuda.checked_kernel(task, job, rows, hot_rows, serial, fastmath)
    return min(kernel.capacity, worker_count(rows.device, serial))


def worker_count(device: torch.device, serial: bool = False) -> int:
    """Return the most rows that any task runs at once."""
    if device.type != "cuda":
        return torch.get_num_threads()
    return cuda.most_warps(device) * (cuda.WARP if serial else 1)


def lane_count(device: torch.device) -> int:
    """Return how many lanes share a row on this device."""
    return cuda.WARP if device.type == "cuda" else 1
