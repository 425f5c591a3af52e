"""Files that are either wholly written or not changed at all."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torchopt.runtime.errors import InputError

FilePath = str | os.PathLike[str]


@contextmanager
def atomic_path(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path with the same suffix; on success it replaces `path`, durably."""
    target = Path(path).resolve()
    scratch = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def prepare_to_write(path: FilePath) -> None:
    """Make the folder, check that it takes files, and clear scratch files left by a kill."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(target.parent, os.W_OK):
        raise InputError("its folder cannot be written to", path)
    for stale in target.parent.glob(f".{'[0-9a-f]' * 8}.{glob.escape(target.name)}"):
        stale.unlink(missing_ok=True)
