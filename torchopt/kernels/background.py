"""Compile in a second process, since the compilers of one process share a lock."""

import gc
import io
import os
import signal
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr

from numba.core.compiler_lock import global_compiler_lock

MOST_WAIT = 60.0  # seconds, after which the other process is taken to hang


@contextmanager
def compiling_meanwhile(compile: Callable[[], object]) -> Iterator[None]:
    """Call `compile` in a fork while the block runs, and wait for it at the end.

    All that comes back is what it leaves in the cache, so a failure there costs only time. It must
    not touch a GPU.
    """
    if not hasattr(os, "fork"):
        yield
        return
    # The lock keeps the fork from copying another thread's half-finished compilation.
    with global_compiler_lock, warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        try:
            gc.disable()  # or it might free the parent's tensors on a GPU
            with redirect_stderr(io.StringIO()):  # the parent says that it is compiling
                compile()
        finally:
            os._exit(0)
    deadline = 0.0
    try:
        yield
        deadline = time.monotonic() + MOST_WAIT
    finally:
        while not os.waitpid(child, os.WNOHANG)[0]:
            if time.monotonic() > deadline:
                os.kill(child, signal.SIGKILL)
            time.sleep(0.01)
