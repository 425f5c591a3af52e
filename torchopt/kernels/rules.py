"""Numba functions: how they are declared, compiled and cached on disk."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, TypeVar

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


class _Announcer(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("torchopt."):
            notice_once("compiling kernels, which takes a while the first time")

    def on_end(self, _: object) -> None:
        pass


event.register("numba:compile", _Announcer())
