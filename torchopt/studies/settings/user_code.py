"""Finding users' own functions by name."""

import runpy
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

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
