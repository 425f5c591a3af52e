"""The CPU driver: each thread takes a run of rows."""

from collections.abc import Callable
from functools import cache
from typing import Any

from torchopt.kernels.rules import kernel
from torchopt.kernels.threads import in_threads


def launch(
    task: Callable[..., None], classes: tuple[type, ...], job: Any, rows: Any, workers: int
) -> None:
    compiled = _kernel(task, classes)
    in_threads(lambda worker, workers: compiled(job, rows, worker, workers), workers)


@cache
def _kernel(task: Callable[..., None], classes: tuple[type, ...]) -> Callable[..., None]:
    def run(job: Any, rows: Any, worker: int, workers: int) -> None:
        for index in range(len(rows) * worker // workers, len(rows) * (worker + 1) // workers):
            task(job, rows[index], index, worker)

    return kernel(run, classes, _nrt=False, no_cfunc_wrapper=True)
