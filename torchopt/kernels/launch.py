"""Run a task on every row of a tensor, on whichever device holds it.

A task is a rule, `task(job, row, index, worker)`. `job` is a NamedTuple of tensors, numbers and
more NamedTuples. No two workers share a `worker` number at once, so it can index scratch space.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from torchopt.kernels import cpu, cuda

Task = Callable[[Any, Any, int, int], None]


def launch(task: Task, job: Any, rows: Tensor, *, hot_rows: bool = False, workers: int = 0) -> None:
    """`hot_rows` asks for each row to be held in fast memory while its task runs."""
    classes = tuple(dict.fromkeys(_classes(job)))
    workers = min(workers or worker_count(rows.device), len(rows))
    if workers and rows.is_cuda:
        cuda.launch(task, classes, job, rows, workers, hot_rows)
    elif workers:
        cpu.launch(task, classes, map_tensors(Tensor.numpy, job), rows.numpy(), workers)


def worker_count(device: torch.device) -> int:
    """How many tasks the device runs at once."""
    return cuda.warp_count(device) if device.type == "cuda" else torch.get_num_threads()


def lane_count(device: torch.device) -> int:
    return cuda.WARP if device.type == "cuda" else 1


def map_tensors(change: Callable[[Tensor], Any], job: Any) -> Any:
    if isinstance(job, tuple):
        return type(job)(*(map_tensors(change, part) for part in job))
    return change(job) if isinstance(job, Tensor) else job


def _classes(job: Any) -> Iterator[type]:
    if isinstance(job, tuple):
        yield type(job)
        for part in job:
            yield from _classes(part)
