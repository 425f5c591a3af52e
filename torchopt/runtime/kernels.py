"""Numba functions: how they are declared, cached on disk, timed and spread over threads."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, TypeVar

import torch
from numba import njit
from numba.core import event
from numba.extending import overload, register_jitable

from torchopt.runtime.progress import notice_once

F = TypeVar("F", bound=Callable[..., Any])

# Without reference counts (`_nrt`) a rule cannot allocate, and passing arrays to it is free.
_RULE_OPTIONS = {"error_model": "numpy", "_nrt": False}
METHODS: set[Callable[..., Any]] = set()


def rule(function: F) -> F:
    """Declare a small scalar function: still plain Python, and inlined into any kernel."""
    return register_jitable(forceinline=True, **_RULE_OPTIONS)(function)


def routine(function: F) -> F:
    """Like `rule`, for a function too long to be worth inlining."""
    return register_jitable(**_RULE_OPTIONS)(function)


def method(function: F) -> F:
    """Declare that `function(value, ...)` is the method of that name of the NamedTuple `value`.

    Kernels cannot call methods, so this makes the choice at compile time, and inlines it.
    """

    def find(*types: Any) -> Any:
        return getattr(types[0].instance_class, function.__name__)

    METHODS.add(function)
    options: Any = {"forceinline": True, **_RULE_OPTIONS}
    overload(function, jit_options=options, strict=False)(find)
    return function


def kernel(function: F, classes: tuple[type, ...] = (), **options: Any) -> F:
    """Compile `function` for the CPU on first call, without the GIL, and keep it on disk.

    `classes` are those whose methods it calls.
    """
    function = named_after(function, callees(function, classes))
    return cached(njit, function, nogil=True, error_model="numpy", **options)


def cached(jit: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """`jit(function)`, kept on disk unless no folder can be written to."""
    try:
        return jit(function, cache=True, **options)
    except RuntimeError:
        notice_once("no folder can keep compiled kernels; set NUMBA_CACHE_DIR to save time")
        return jit(function, **options)


def named_after(function: F, sources: Iterable[Any]) -> F:
    """Name `function` after the source of all the functions that it calls.

    The compilers' disk caches watch only a kernel's own file, but they file it under its name.
    """
    digest = hashlib.sha256()
    for callee in sources:
        digest.update(callee.__qualname__.encode() + _source(callee.__code__.co_filename))
    function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:16]}"
    return function


def callees(function: Any, classes: tuple[type, ...] = ()) -> list[FunctionType]:
    """`function` and every Python function that it reaches, methods of `classes` included."""
    found = [function]
    for caller in found:
        reached = [caller.__globals__.get(name) for name in global_names(caller.__code__)]
        reached += [cell.cell_contents for cell in caller.__closure__ or ()]
        if caller in METHODS:
            reached += [getattr(owner, caller.__name__, None) for owner in classes]
        for value in reached:
            callee = getattr(value, "py_func", value)
            if isinstance(callee, FunctionType) and callee not in found:
                found.append(callee)
    return found


def global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from global_names(constant)


@cache
def _source(path: str) -> bytes:
    return Path(path).read_bytes() if Path(path).is_file() else b""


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


class _CompileClock(event.Listener):
    """The seconds for which some thread was compiling a kernel or loading one from disk."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth, self._since, self._total = 0, 0.0, 0.0

    def on_start(self, _: object) -> None:
        with self._lock:
            self._depth += 1
            if self._depth == 1:
                self._since = time.perf_counter()

    def on_end(self, _: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self._total += time.perf_counter() - self._since

    @contextmanager
    def running(self) -> Iterator[None]:
        """Count the block as compilation, for compilers other than Numba's."""
        self.on_start(None)
        try:
            yield
        finally:
            self.on_end(None)

    def seconds(self) -> float:
        with self._lock:
            return self._total + (time.perf_counter() - self._since if self._depth else 0.0)


class _Announcer(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("torchopt."):
            notice_once("compiling kernels, which takes a while the first time")

    def on_end(self, _: object) -> None:
        pass


compile_clock = _CompileClock()
event.register("numba:compiler_lock", compile_clock)
event.register("numba:compile", _Announcer())
