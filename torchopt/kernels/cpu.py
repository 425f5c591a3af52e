"""The CPU driver: each thread takes a run of rows."""

from collections.abc import Callable
from functools import cache
from typing import Any

from torch import Tensor

from torchopt.kernels.jit import kernel
from torchopt.kernels.jobs import Task, map_tensors
from torchopt.kernels.threads import in_threads


def launch(task: Task, job: Any, rows: Tensor, count: int, workers: int, fastmath: bool) -> None:
    """Run the first `count` rows."""
    compiled, arguments = _kernel(task, fastmath), map_tensors(Tensor.numpy, (job, rows))
    in_threads(lambda worker, workers: compiled(*arguments, count, worker, workers), workers)


@cache
def _kernel(task: Task, fastmath: bool) -> Callable[..., None]:
    def run(job: Any, rows: Any, count: int, worker: int, workers: int) -> None:
        for index in range(count * worker // workers, count * (worker + 1) // workers):
            task(job, rows[index], index, worker)

    run.__name__ = task.__name__
    relaxed = {"contract", "nnan", "nsz"} if fastmath else False
    return kernel(run, _nrt=False, no_cfunc_wrapper=True, fastmath=relaxed)
