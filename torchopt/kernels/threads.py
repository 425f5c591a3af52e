"""Spread a kernel's work over CPU threads."""

import ctypes
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch


def in_threads(work: Callable[[int, int], object], threads: int | None = None) -> None:
    """Call `work(thread, threads)` on that many threads at once; by default, on PyTorch's count."""
    threads = threads or torch.get_num_threads()
    others = [_pool(os.getpid()).submit(work, thread, threads) for thread in range(1, threads)]
    try:
        work(0, threads)
    finally:
        for other in others:
            other.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return this process's own pool, since threads do not survive a fork."""
    return ThreadPoolExecutor(4 * (os.cpu_count() or 1), "torchopt")


def _survive_forks() -> None:
    """Keep PyTorch's GNU OpenMP from waiting for ever in a child for its parent's threads."""
    if pause := getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None):
        os.register_at_fork(before=lambda: pause(1))  # they start again when they are needed
    else:
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


if sys.platform == "linux":
    _survive_forks()
