"""Declare device functions, and compile kernels for the CPU.

A *device function* is plain Python that kernels can call, on the CPU and on CUDA alike.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, TypeVar

from numba import njit, types
from numba.core.compiler import CompileResult
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, overload, register_jitable

from torchopt.kernels.cache import DiskCache, code_digest, tuple_classes
from torchopt.kernels.erasure import Erased, erased_method
from torchopt.kernels.functions import METHODS, as_function, rebound
from torchopt.kernels.indexing import QuickIndices
from torchopt.kernels.linking import LinkOnly, from_bitcode, to_bitcode

F = TypeVar("F", bound=Callable[..., Any])

# Without reference counts (`_nrt`) a function cannot allocate, and passing arrays to it is free.
_OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": LinkOnly,
}
_declared: set[Callable[..., Any]] = set()
_copies: dict[str, Any] = {}  # by digest


def device_function(function: F) -> F:
    """Declare a small device function, which is inlined into the kernels that call it."""
    return _declare(function, forceinline=True)


def routine(function: F) -> F:
    """Declare a device function that is too long to be worth inlining."""
    return _declare(function)


def method(function: F) -> F:
    """Declare that `function(value, ...)` is the method of that name of the NamedTuple `value`.

    Kernels cannot call methods, so this makes the choice at compile time, and inlines it.
    """
    return _declare_method(function, forceinline=True)


def outlined_method(function: F) -> F:
    """Declare a `method` that is too long to be worth inlining."""
    return _declare_method(function)


def kept(function: F) -> F:
    """Declare a device function that many kernels share. It is inlined, but compiled only once.

    Its code for the CPU is kept on disk, where a new kernel finds it.
    """
    _declared.add(function)
    return _declare_kept(function, lambda first: function)


def kept_method(function: F) -> F:
    """Declare a `method` that many kernels share, and that is kept on disk as `kept` is."""
    METHODS.add(function)
    return _declare_kept(function, lambda owner: getattr(owner.instance_class, function.__name__))


def _declare_kept(function: F, choose: Callable[[Any], Any]) -> F:
    def find(*types: Any) -> Any:
        compiled = _kept(choose(types[0]))

        def call(*arguments: Any) -> Any:
            return compiled(*arguments)

        call.__qualname__ = f"kept_{function.__name__}"  # code is linked by name
        return call

    options: Any = _OPTIONS | {"forceinline": True}
    overload(function, jit_options=options, strict=False)(find)
    return function


@cache
def _kept(function: Any) -> Any:
    copy = FunctionType(function.__code__, function.__globals__, None, None, function.__closure__)
    options = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return _on_disk(copy, options, to_bitcode, from_bitcode)


def instruction(result: Callable[..., Any], emit: Callable[..., Any], keeps: int = 0) -> Any:
    """Declare a device function that on the CPU is one LLVM instruction, and so compiles at once.

    `result(*types)` is its type, to which all but its first `keeps` operands are converted.
    `emit(builder, *operands)` builds the instruction.
    """

    def declare(function: F) -> F:
        count = function.__code__.co_argcount
        _declared.add(function)

        class Typing(AbstractTemplate):
            key = staticmethod(function)

            def generic(self, given: Any, _: Any) -> Any:
                kinds = [types.unliteral(kind) for kind in given]
                return result(*kinds)(*kinds[:keeps], *[result(*kinds)] * (count - keeps))

        infer_global(function, types.Function(Typing))
        lower = lower_builtin(function, *[types.Any] * count)
        lower(lambda context, builder, signature, operands: emit(builder, *operands))
        return function

    return declare


def _declare_method(function: F, **more: Any) -> F:
    def find(*types: Any) -> Any:
        if isinstance(types[0], Erased):
            return erased_method(function.__name__)
        return getattr(types[0].instance_class, function.__name__)

    METHODS.add(function)
    options: Any = _OPTIONS | more
    overload(function, jit_options=options, strict=False)(find)
    return function


def as_device_function(function: F, *, allocates: bool = False) -> F:
    """Declare a copy of a user's function, with its helpers and globals as they are now.

    The same code and constants give the same copy. One that `allocates` arrays can do so only on
    the CPU, where its indices are checked too.
    """
    pending = set()
    options = (
        {"_nrt": True, "boundscheck": True, "pipeline_class": QuickIndices} if allocates else {}
    )

    @cache
    def copied(callee: Any) -> Any:
        if callee in _declared or callee in METHODS:
            return callee
        if callee in pending:
            raise RecursionError(f"{callee.__name__} calls itself, so it cannot be compiled")
        pending.add(callee)
        return _declare(rebound(callee, copied), forceinline=True, **options)

    if not (plain := as_function(function)):
        return function
    if (key := code_digest([plain], (), allocates)) not in _copies:
        _copies[key] = copied(plain)
    return _copies[key]


def kernel(function: F, **options: Any) -> F:
    """Compile `function` for the CPU on first call, without the GIL, and keep it on disk."""
    return _on_disk(function, {"nogil": True, "error_model": "numpy"} | options, _reduce, _rebuild)


def _on_disk(function: F, options: dict[str, Any], reduce: Any, rebuild: Any) -> F:
    compiled: Any = njit(function, **options)

    @cache
    def name(types: tuple[Any, ...]) -> str:
        machine = compiled.targetctx.codegen().magic_tuple()
        key = code_digest([function], tuple_classes(types), str(types), options, machine)
        # Loaded code is linked by name, so unlike kernels must not share one.
        function.__qualname__ = f"{function.__name__.strip('<>')}_{key}"
        return function.__qualname__

    compiled._cache = DiskCache(name, reduce, rebuild)
    return compiled


def _declare(function: F, **options: Any) -> F:
    _declared.add(function)
    return register_jitable(**_OPTIONS | options)(function)


def _reduce(compiled: Any) -> Any:
    holds_addresses = compiled.library.has_dynamic_globals  # of this process's large arrays
    return None if holds_addresses else compiled._reduce()


def _rebuild(context: Any, reduced: Any) -> Any:
    return CompileResult._rebuild(context, *reduced)
