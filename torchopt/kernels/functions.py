"""Python functions as a compiler sees them: what they call, and copies that call others."""

from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.extending import is_jitted

METHODS: set[Callable[..., Any]] = set()  # see `jit.method`
_LIBRARIES = {
    "cmath",
    "math",
    "numba",
    "numba_cuda_mlir",
    "numpy",
    "operator",
    "random",
    "scipy",
    "torch",
}


def as_function(value: Any) -> FunctionType | None:
    """Return the plain function that `value` is or wraps, unless it is a library's."""
    function = value.py_func if is_jitted(value) else value
    if not isinstance(function, FunctionType):
        return None
    return None if _is_library(str(function.__module__)) else function


def callees(functions: list[Any], classes: tuple[type, ...] = ()) -> list[FunctionType]:
    """List `functions` and all that they reach, methods of `classes` included."""
    found = list(functions)
    for caller in found:
        reached = [caller.__globals__.get(name) for name in _global_names(caller.__code__)]
        reached += [cell.cell_contents for cell in caller.__closure__ or ()]
        if caller in METHODS:
            reached += [getattr(owner, caller.__name__, None) for owner in classes]
        for callee in map(as_function, reached):
            if callee and callee not in found:
                found.append(callee)
    return found


def rebound(function: Any, replace: Callable[[FunctionType], Any]) -> FunctionType:
    """Return a copy that calls `replace(callee)` for each callee, with its globals frozen."""

    used, modules = set(_global_names(function.__code__)), dict[ModuleType, ModuleType]()

    def members(scope: dict[str, Any]) -> dict[str, Any]:
        return {name: replaced(scope[name]) for name in sorted(used.intersection(scope))}

    def replaced(value: Any) -> Any:
        if isinstance(value, ModuleType) and not _is_library(value.__name__):
            if value not in modules:
                modules[value] = ModuleType(value.__name__)
                vars(modules[value]).update(members(vars(value)))
            return modules[value]
        if callee := as_function(value):
            return replace(callee)
        return value.copy() if isinstance(value, np.ndarray) else value

    names = members(function.__globals__)
    names["__name__"] = __name__  # Numba imports a function's module, and this one always exists
    cells = tuple(CellType(replaced(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, names, None, function.__defaults__, cells)
    copy.__qualname__, copy.__kwdefaults__ = function.__qualname__, function.__kwdefaults__
    return copy


def _is_library(module: str) -> bool:
    """Return whether the compilers have their own versions of this module's functions."""
    return module.partition(".")[0] in _LIBRARIES


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
