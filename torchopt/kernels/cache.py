"""Keep compiled kernels on disk, each under a digest of all that went into it.

Numba's own cache watches only the file that holds a kernel, so it misses an edit to a callee or a
constant, cannot keep generated code, and stops the program when one of its files is damaged.
"""

import io
import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.serialize import NumbaPickler
from numba.misc.appdirs import user_cache_dir

from torchopt.kernels.errors import NotCachedError
from torchopt.kernels.functions import callees
from torchopt.runtime.digest import digest
from torchopt.runtime.files import atomic_path
from torchopt.runtime.progress import notice_once

MOST_KERNELS = 2000  # past these, the oldest are deleted


def folder() -> Path:
    """Return the folder in which kernels are kept."""
    return Path(vars(numba.config)["CACHE_DIR"] or user_cache_dir("numba", False)) / "torchopt"


def store(name: str, contents: bytes) -> None:
    """Write a file of the cache if that can be done: a run never depends on it."""
    path = folder() / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as scratch:
            scratch.write_bytes(contents)
    except OSError as error:
        notice_once(
            f"compiled kernels cannot be kept in {folder()} ({error.strerror}); "
            "set NUMBA_CACHE_DIR to save time"
        )
    with suppress(OSError):  # another process may be at it too
        kernels = sorted(folder().glob("*.nbc"), key=lambda file: file.stat().st_mtime)
        for old in kernels[:-MOST_KERNELS]:
            old.unlink()


def code_digest(functions: list[Any], classes: tuple[type, ...] = (), *details: Any) -> str:
    """Return a digest of the code and constants that `functions` reach, in any package."""
    packages = {str(f.__module__).partition(".")[0] for f in callees(functions, classes)}
    versions = sys.version_info[:2], numba.__version__, np.__version__
    return digest(functions, classes, details, versions, packages=packages)


class DiskCache:
    """Takes the place of a dispatcher's cache, for either compiler.

    `name(types)` names the kernel for these argument types. `reduce` turns a compiled kernel into
    something to pickle, or None, and `rebuild(context, reduced)` turns it back.
    """

    def __init__(
        self,
        name: Callable[[tuple[Any, ...]], str],
        reduce: Callable[[Any], Any],
        rebuild: Callable[[Any, Any], Any],
        may_compile: bool = True,
    ) -> None:
        self._may_compile = may_compile
        self._name, self._reduce, self._rebuild = name, reduce, rebuild

    @property
    def cache_path(self) -> str:
        return str(folder())

    def load_overload(self, signature: Any, context: Any) -> Any:
        types = getattr(signature, "args", signature)
        path = folder() / f"{self._name(types)}.nbc"
        context.refresh()
        with suppress(Exception):  # a damaged pickle fails in many ways
            reader: Any = _Reader(io.BytesIO(zlib.decompress(path.read_bytes())))
            reader.classes = tuple_classes(types)
            return self._rebuild(context, reader.load())
        if not self._may_compile:
            raise NotCachedError("the kernel has not been compiled yet")
        notice_once("compiling kernels, which takes a while the first time")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        types = getattr(signature, "args", signature)
        if (reduced := self._reduce(compiled)) is not None:
            writer = _Writer(pickled := io.BytesIO())
            writer.classes = tuple_classes(types)
            writer.dump(reduced)
            store(f"{self._name(types)}.nbc", zlib.compress(pickled.getvalue(), 1))


def tuple_classes(types: Any) -> tuple[type, ...]:
    """List the NamedTuple classes among these Numba types, outermost first."""

    def find(types: Any) -> Iterator[type]:
        for kind in types:
            if hasattr(kind, "instance_class"):
                yield kind.instance_class
            yield from find(getattr(kind, "types", ()))

    return tuple(dict.fromkeys(find(types)))


class _Writer(NumbaPickler):
    """Stores the arguments' classes by position, since generated ones cannot be imported."""

    classes: tuple[type, ...]

    def persistent_id(self, value: Any) -> int | None:
        is_listed = isinstance(value, type) and value in self.classes
        return self.classes.index(value) if is_listed else None


class _Reader(pickle.Unpickler):
    classes: tuple[type, ...]

    def persistent_load(self, position: int) -> type:
        return self.classes[position]
