"""Files that are either wholly written or not changed at all."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchopt.runtime.errors import InputError

FilePath = str | os.PathLike[str]


@contextmanager
def atomic_path(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path with the same suffix; on success it replaces `path`, durably.

    A file that is replaced keeps its permissions, and nobody else can read its draft.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        yield Path(path)
        return
    scratch = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        scratch.touch(0o600 if target.exists() else 0o666)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        with suppress(OSError, AttributeError):  # there may be no such file, or no such right
            os.chown(scratch, -1, target.stat().st_gid)
        with suppress(OSError):
            shutil.copymode(target, scratch)
        scratch.replace(target)
        sync_folder(target.parent)
    finally:
        scratch.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make a new name in `folder` survive a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def exclusive(path: FilePath, refusal: str) -> Iterator[None]:
    """Hold a lock beside `path`, or raise `refusal` if another has it. A kill releases it."""
    from filelock import FileLock, Timeout

    target = Path(path).resolve()
    try:
        held = FileLock(target.with_name(f".{target.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise InputError(refusal, path) from None
    with held:
        yield


def prepare_to_write(path: FilePath) -> None:
    """Make the folder, check that it takes files, and clear scratch files left by a kill."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(target.parent, os.W_OK):
        raise InputError("its folder cannot be written to", path)
    for stale in target.parent.glob(f".{'[0-9a-f]' * 8}.{glob.escape(target.name)}"):
        stale.unlink(missing_ok=True)
