"""Events on disk, one JSON object a line after a header, shared by any number of processes."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from torchopt.bayes.space import Space
from torchopt.bayes.trials.ledger import Event
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath, atomic_path

FORMAT, VERSION = "torchopt-bayes", 1


class Journal:
    """Opens the file at `path`, or starts it. `seed` is the one that the file was started with."""

    def __init__(self, path: FilePath, space: Space, direction: str, seed: int) -> None:
        self.path = Path(path).resolve()
        if not self.path.parent.is_dir() or self.path.is_dir():
            raise InputError("storage must be a file in a folder that exists", path)
        self._lock = FileLock(f"{self.path}.lock")
        problem = {"direction": direction} | _describe(space)
        header = _encode({"format": FORMAT, "version": VERSION, "seed": seed} | problem)
        with self._lock:
            if not self.path.exists() or not self.path.stat().st_size:
                with atomic_path(self.path) as scratch:
                    scratch.write_bytes(header + b"\n")
            with self.path.open("rb") as file:
                self._header = file.readline().rstrip(b"\n")
        self.seed = self._check_header(json.loads(_encode(problem)))
        self._offset, self._line = len(self._header), 1  # the end of the last event applied

    @contextmanager
    def locked(self, apply: Callable[[Event], None]) -> Iterator[None]:
        """Keep other processes out, having first applied the events that they have added."""
        with self._lock:
            with self.path.open("rb") as file:
                is_same = file.readline().rstrip(b"\n") == self._header
                if not is_same or self.path.stat().st_size < self._offset:
                    raise InputError("the file was replaced or cut while it was open", self.path)
                file.seek(self._offset)
                lines = file.read().split(b"\n")[1:]
            events = [_decode(line) for line in lines]
            # Drop a write that never returned: a line cut short, and those that promised it.
            if events and events[-1] is None:
                events.pop()
            while events and isinstance(events[-1], dict) and events[-1].get("more"):
                events.pop()
            for line, event in zip(lines, events, strict=False):
                if line.strip():
                    self._replay(event, apply)
                self._offset, self._line = self._offset + 1 + len(line), self._line + 1
            yield

    def append(self, events: Sequence[Event]) -> None:
        """Write all the events durably, or none. Call it while `locked`."""
        marked = [*(event | {"more": True} for event in events[:-1]), *events[-1:]]
        data = b"".join(b"\n" + _encode(event) for event in marked)
        os.truncate(self.path, self._offset)
        try:
            with self.path.open("ab") as file:
                file.write(data + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            os.truncate(self.path, self._offset)
            raise
        self._offset, self._line = self._offset + len(data), self._line + len(events)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Refuse a second `run`: it would take the first one's pending points for abandoned."""
        lock = FileLock(f"{self.path}.run.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            cause = "another run is using this file; to share it, use ask and tell"
            raise InputError(cause, self.path) from None
        try:
            yield
        finally:
            lock.release()

    def _replay(self, event: Any, apply: Callable[[Event], None]) -> None:
        try:
            apply(event)
        except (KeyError, TypeError, ValueError) as error:
            detail = f" ({error})" if isinstance(error, InputError) else ""
            cause = f"this line is damaged{detail}; mend or delete it"
            raise InputError(cause, self.path, self._line + 1) from None

    def _check_header(self, problem: dict[str, Any]) -> int:
        header = _decode(self._header)
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise InputError("this is not an optimiser's storage; choose another name", self.path)
        if header.get("version") != VERSION:
            cause = f"the file has version {header.get('version')}, and torchopt reads {VERSION}"
            raise InputError(cause, self.path)
        for key, ours in problem.items():
            if header.get(key) != ours:
                raise InputError(
                    f"the file was made with {key} {header.get(key)}, not {ours}; to change "
                    "that, start a new file and pass the old history to tell_table",
                    self.path,
                )
        return int(header["seed"])


def _describe(space: Space) -> dict[str, Any]:
    parameters = {name: asdict(parameter) for name, parameter in space.parameters.items()}
    for name, fields in parameters.items():
        for choice in fields.get("choices", ()):
            if not isinstance(choice, str | int | float | None):
                raise InputError(
                    f"parameter {name!r}: with storage, choices must be text, numbers or None, "
                    f"not {choice!r}"
                )
    return {"space": parameters, "constraints": list(map(str, space.constraints))}


def _encode(record: dict[str, Any]) -> bytes:
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace")


def _decode(line: bytes) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None
