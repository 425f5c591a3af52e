"""Users' own functions: finding them by name, and noticing that they have changed."""

import hashlib
import inspect
import runpy
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from torchopt.runtime.errors import InputError


def load_function(reference: str, folder: Path) -> Callable:
    """The function that "file.py:name" (a file in `folder`) or "package.module:name" names."""
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        if not (file := folder / source).is_file():
            raise InputError(f"cannot load {reference!r}: there is no file {file}")
        names = runpy.run_path(str(file))
    else:
        try:
            names = vars(import_module(source))
        except (ModuleNotFoundError, TypeError, ValueError) as error:
            raise InputError(f"cannot load {reference!r}: {error}") from None
    if not callable(names.get(name)):
        raise InputError(f"cannot load {reference!r}: {source} has no function {name!r}")
    return names[name]


def fingerprint(function: Callable) -> str:
    """A digest of the source, and of the constants and neighbouring functions that it uses."""
    return hashlib.sha256(repr(list(_ingredients(function, []))).encode()).hexdigest()[:16]


def _ingredients(value: Any, visited: list[Any]) -> Iterator[Any]:
    if isinstance(value, bool | int | float | str | None):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _ingredients(item, visited)
    elif isinstance(value, partial):
        yield from _ingredients((value.func, value.args, *value.keywords.items()), visited)
    elif hasattr(value, "tolist") and not inspect.isclass(value):
        yield value.tolist()
    elif inspect.isfunction(value) and value not in visited:
        if visited and value.__module__ != visited[0].__module__:
            return  # a library's
        visited.append(value)
        with suppress(OSError):  # typed at a prompt
            yield inspect.getsource(value)
        used = inspect.getclosurevars(value)
        reached = sorted({**used.globals, **used.nonlocals}.items())
        yield from _ingredients((value.__defaults__, *reached), visited)
