"""Everything on the Python side that a function can reach, as a value that can be compared.

A CUDA graph replays a function's kernels without running its Python. That is the same as calling
it only if a call leaves this state alone, and only for as long as nothing else changes it.
"""

import dis
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

MOST_OBJECTS = 50_000
MOST_HOST_BYTES = 1 << 20
ATOMS = (type(None), type(...), int, float, complex, str, bytes, range, torch.dtype, torch.device)
# Libraries whose functions depend on their arguments alone. The rest of the standard library
# may read a clock, a file or a hidden generator.
STATELESS = {"abc", "builtins", "cmath", "collections", "contextlib", "dataclasses", "enum"}
STATELESS |= {"functools", "itertools", "math", "operator", "typing", "numpy", "torch", "torchopt"}
OPAQUE_BUILTINS = {"__import__", "eval", "exec", "getattr", "globals", "input", "open", "print"}
NEVER_CALLED = {"__init__", "__post_init__", "__repr__"}


class UnreplayableError(Exception):
    """A step cannot be replayed from a graph. The message completes "the step ..."."""


def python_state(functions: Iterable[Any], device: torch.device) -> list[Any]:
    """The contents of tensors on `device` are left out: a graph reads them afresh."""
    return _Walk(device).state(functions)


class _Identity:
    """Equal for the same object, which it keeps alive so that no other can take its place."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


class _Walk:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.found: list[Any] = []
        self.seen: dict[int, Any] = {}
        # Of modules and of classes' methods, only what some code names can be reached.
        self.names = {"forward"}
        self.namespaces: list[dict[str, Any]] = []

    def state(self, roots: Iterable[Any]) -> list[Any]:
        waiting = list(roots)
        while waiting:
            value = waiting.pop()
            if type(value) is bool or type(value) in ATOMS:
                self.found.append(value if value == value else "NaN")
            elif id(value) not in self.seen:
                self.seen[id(value)] = value
                waiting.extend(self._parts(value))
            if len(self.found) + len(self.seen) + len(waiting) > MOST_OBJECTS:
                raise UnreplayableError("reaches too many Python objects to watch")
            if not waiting:
                for space in self.namespaces:
                    waiting += [space.pop(name) for name in sorted(self.names & space.keys())]
        return self.found

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) in (list, tuple, set, frozenset):
            return [len(value), *value]
        if type(value) is dict:
            return [len(value), *value, *value.values()]
        if isinstance(value, Tensor | np.ndarray):
            return self._array_parts(value)
        if isinstance(value, MethodType | staticmethod | classmethod):
            return [value.__func__, getattr(value, "__self__", None)]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, BuiltinFunctionType):
            return [value.__name__, value.__self__]
        if not isinstance(value, FunctionType | ModuleType | type):
            return _instance_parts(value)
        self.found.append(_Identity(value))
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, type):
            return [] if _is_stateless(value.__module__) else self._class_parts(value)
        if not _is_stateless(value.__name__) or value is np:  # for `np.random`
            self.namespaces.append(
                dict(vars(value), **{"random": np.random} if value is np else {})
            )
        return []

    def _array_parts(self, array: Tensor | np.ndarray) -> list[Any]:
        if isinstance(array, Tensor) and array.device == self.device:
            self.found.append(_Identity(array))
            dense = array.layout == torch.strided
            return [array.data_ptr(), *array.shape, *array.stride()] if dense else []
        if array.nbytes > MOST_HOST_BYTES:
            raise UnreplayableError("reaches a large array on the host")
        return [array.tolist()]

    def _function_parts(self, function: FunctionType) -> Iterator[Any]:
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        for cell in function.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # not yet assigned
                yield None
        if _is_stateless(function.__globals__.get("__name__", "")):
            return
        code = _read(function.__code__)
        self.names |= code.names
        yield from (sys.modules.get(name) for name in code.imports)
        for name in code.globals:
            if name in OPAQUE_BUILTINS and name not in function.__globals__:
                raise UnreplayableError(f"may call {name}")
            yield function.__globals__.get(name)

    def _class_parts(self, kind: type) -> Iterator[Any]:
        yield from (base for base in kind.__bases__ if not _is_standard(base.__module__))
        methods = {}
        for name, member in vars(kind).items():
            if name.startswith("__"):
                if isinstance(member, FunctionType) and name not in NEVER_CALLED:
                    yield member
            elif hasattr(member, "__get__"):
                methods[name] = member
            elif name != "_abc_impl":
                yield member
        self.namespaces.append(methods)


def _instance_parts(value: Any) -> list[Any]:
    """What pickling would save, which shows the state of iterators and generators of numbers."""
    kind = type(value)
    if kind is torch.Generator:
        raise UnreplayableError("keeps a generator of its own")
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:
        raise UnreplayableError(f"reaches a {kind.__name__}, whose state is hidden") from None
    if isinstance(recipe, str):  # a compiled function, known by its name
        saved: list[Any] = [recipe, sys.modules.get(getattr(value, "__module__", ""))]
    else:
        arguments = [argument for argument in recipe[1] if argument is not kind]
        saved = [arguments, *recipe[2:3], *(list(items or ()) for items in recipe[3:5])]
    return [None if _is_standard(kind.__module__) else kind, getattr(value, "__dict__", 0), *saved]


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names or module.startswith("numpy.")


def _is_stateless(module: str) -> bool:
    """False for users' code, which can be read. Raises for a library that may hold state."""
    if module.partition(".")[0].lstrip("_") in STATELESS and not module.startswith("numpy.random"):
        return True
    if _is_standard(module):
        raise UnreplayableError(f"uses the module {module}")
    return False


class _Code(NamedTuple):
    names: frozenset[str]
    globals: tuple[str, ...]
    imports: tuple[str, ...]


@lru_cache(1024)
def _read(code: CodeType) -> _Code:
    """What `code` and the functions nested in it refer to."""
    codes = [code]
    for outer in codes:
        codes += [inner for inner in outer.co_consts if isinstance(inner, CodeType)]
    steps = [instruction for each in codes for instruction in dis.get_instructions(each)]
    return _Code(
        frozenset(name for each in codes for name in each.co_names),
        tuple(step.argval for step in steps if step.opname.endswith("_GLOBAL")),
        tuple(step.argval for step in steps if step.opname == "IMPORT_NAME"),
    )
