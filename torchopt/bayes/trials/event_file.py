"""A file of events, one JSON object a line after a header, that many processes can share.

Writers take a lock. Readers need none, so a read-only folder can be read: one event is appended as
one line, which is not read until it is whole, and several are added by replacing the file.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath, atomic_path

Event = dict[str, Any]


class EventFile:
    """Appends events to the file at `path`, and reads those that others have appended."""

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path).resolve()
        if not self.path.parent.is_dir() or self.path.is_dir():
            raise InputError("storage must be a file in a folder that exists", path)
        # The last line that was read or written, its number, and where it ends, before its newline.
        self._last, self._line, self._end = b"", 0, 0

    @property
    def is_started(self) -> bool:
        """Whether the file exists and has something in it."""
        return self.path.is_file() and self.path.stat().st_size > 0

    def start(self, records: Sequence[Event]) -> None:
        """Write the header and the first events, unless another process has just done so."""
        data = b"".join(encode(record) + b"\n" for record in records)
        with self.locked():
            if not self.is_started:
                with atomic_path(self.path) as scratch:
                    scratch.write_bytes(data)

    def header(self) -> Any:
        """Return the first line's record, or None if it is not JSON."""
        with self.path.open("rb") as file:
            return _decode(file.readline())

    def latest(self, kind: str) -> Event | None:
        """Return the last event of a kind, if there is one."""
        start = encode({"event": kind}).removesuffix(b"}")
        with self.path.open("rb") as file:
            lines = [line for line in file if line.startswith(start)]
        return next(filter(None, map(_decode, reversed(lines))), None)

    def locked(self) -> AbstractContextManager[Any]:
        """Return the lock that keeps other processes from writing."""
        return FileLock(f"{self.path}.lock")

    @contextmanager
    def claimed(self, refusal: str) -> Iterator[None]:
        """Hold a second lock for as long as a run lasts, or raise `refusal` if another run has it.

        Its file is made and removed only under the writers' lock, so removing it is safe.
        """
        claim = Path(f"{self.path}.running")
        with ExitStack() as held:
            with self.locked():
                try:
                    held.enter_context(FileLock(claim, blocking=False))
                except Timeout:
                    raise InputError(refusal, self.path) from None
            try:
                yield
            finally:
                with self.locked():
                    held.close()
                    claim.unlink(missing_ok=True)

    def read_new(self, apply: Callable[[Event], None]) -> None:
        """Apply the events that have been added since the last read or write."""
        with self.path.open("rb") as file:
            file.seek(self._end - len(self._last))
            lines = file.read().split(b"\n")
        if not self._line:
            self._advance(lines[0], is_first=True)
        if lines[0].rstrip() != self._last.rstrip():
            raise InputError("the file was edited while it was open; open it again", self.path)
        for line in lines[1:-1] if _is_cut_short(lines[-1]) else lines[1:]:
            try:
                if line.strip():
                    apply(json.loads(line))
            except (KeyError, TypeError, ValueError) as error:
                detail = f" ({error})" if isinstance(error, InputError) else ""
                cause = f"this line is damaged{detail}; mend or delete it"
                raise InputError(cause, self.path, self._line + 1) from None
            self._advance(line)

    def append(self, events: Sequence[Event]) -> None:
        """Write all the events durably, or none. Call it while `locked`, after `read_new`."""
        lines = [encode(event) for event in events]
        if len(lines) == 1:
            self._write(self.path, lines)
        elif lines:
            self.path.open("r+b").close()  # replacing it would get round its permissions
            with atomic_path(self.path) as scratch:
                shutil.copyfile(self.path, scratch)
                self._write(scratch, lines)
        for line in lines:
            self._advance(line)

    def _write(self, path: Path, lines: Sequence[bytes]) -> None:
        """Put the lines after the last whole one, in place of any that a kill cut short."""
        os.truncate(path, self._end)
        try:
            with path.open("ab") as file:
                file.write(b"\n".join([b"", *lines, b""]))
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            os.truncate(path, self._end)
            raise

    def _advance(self, line: bytes, is_first: bool = False) -> None:
        """Move the position in the file past a line that has been read or written."""
        self._last, self._line = line, self._line + 1
        self._end += len(line) + (not is_first)


def encode(record: Any) -> bytes:
    """Return a record as one line of JSON."""
    return json.dumps(record, ensure_ascii=False, default=_plain).encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"with storage, notes must be text, numbers, lists or dicts, not {value!r}")


def _decode(line: bytes) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None


def _is_cut_short(tail: bytes) -> bool:
    """Return whether what follows the last newline is a write that has not finished.

    A whole line with a typo in it still closes its braces, and is reported as damaged.
    """
    is_closed = tail.rstrip().endswith(b"}") and tail.count(b"{") <= tail.count(b"}")
    return not is_closed and _decode(tail) is None
