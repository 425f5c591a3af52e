"""Python functions as a compiler sees them: what they call, and copies that call others."""

from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from numba.extending import is_jitted

METHODS: set[Callable[..., Any]] = set()  # see `rules.method`
_KNOWN_TO_COMPILERS = ("numba", "numba_cuda_mlir", "numpy", "random", "scipy")


def as_function(value: Any) -> FunctionType | None:
    """`value` if it is a function whose code is to be compiled, or the one that Numba wrapped."""
    function = value.py_func if is_jitted(value) else value
    if not isinstance(function, FunctionType):
        return None
    return None if str(function.__module__).partition(".")[0] in _KNOWN_TO_COMPILERS else function


def callees(functions: list[Any], classes: tuple[type, ...] = ()) -> list[FunctionType]:
    """`functions` and all that they reach, methods of `classes` included."""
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
    """A copy that calls `replace(callee)` for each callee, and sees no later change of a global."""

    def replaced(value: Any) -> Any:
        callee = as_function(value)
        return replace(callee) if callee else value

    scope = function.__globals__
    names = {name: scope[name] for name in _global_names(function.__code__) if name in scope}
    names = {name: replaced(value) for name, value in names.items()}
    names["__name__"] = __name__  # Numba imports a function's module, and this one always exists
    cells = tuple(CellType(replaced(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, names, None, function.__defaults__, cells)
    copy.__qualname__, copy.__kwdefaults__ = function.__qualname__, function.__kwdefaults__
    return copy


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
