"""Users' own functions and BoTorch's acquisition classes, found by name."""

import runpy
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import botorch.acquisition

from torchopt.runtime.errors import InputError


def resolved(name: Any, folder: Path) -> Any:
    """Return the code that a name in a settings file stands for, or else the name as it is."""
    if isinstance(name, str) and ":" in name:
        return load_function(name, folder)
    found = getattr(botorch.acquisition, name, None) if isinstance(name, str) else None
    return found if isinstance(found, type) else name


def load_function(reference: str, folder: Path) -> Callable:
    """Return what "file.py:name" (a file in `folder`) or "package.module:name" names."""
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
