"""Spread a kernel's work over CPU threads."""

import os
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
    """One pool a process: threads do not survive a fork."""
    return ThreadPoolExecutor(4 * (os.cpu_count() or 1), "torchopt")
