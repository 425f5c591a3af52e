"""Events on disk, one JSON object a line after a header, shared by any number of processes."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from torchopt.bayes.trials.ledger import Event
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath, atomic_path, exclusive

FORMAT, VERSION = "torchopt-bayes", 2


class Journal:
    """Opens the file at `path`, or starts it. `seed` is the one that the file was started with.

    The header has the `problem`, which cannot change. The `settings` can, so they are an event.
    """

    def __init__(
        self, path: FilePath, problem: dict[str, Any], settings: dict[str, Any], seed: int
    ) -> None:
        self.path = Path(path).resolve()
        if not self.path.parent.is_dir() or self.path.is_dir():
            raise InputError("storage must be a file in a folder that exists", path)
        self._lock = FileLock(f"{self.path}.lock")
        header = _encode({"format": FORMAT, "version": VERSION, "seed": seed} | problem)
        self._unsaved = [{"event": "settings", "settings": settings}]
        with self._lock:
            if not is_started(self.path):
                lines = [header, *map(_encode, self._unsaved * bool(settings))]
                with atomic_path(self.path) as scratch:
                    scratch.write_bytes(b"\n".join(lines) + b"\n")
            with self.path.open("rb") as file:
                self._header = file.readline().rstrip(b"\n")
            stored, latest = read_stored(self.path)
        for key, ours in json.loads(_encode(problem)).items():
            if stored.get(key) != ours:
                raise InputError(
                    f"the file was made with {key} {stored.get(key)}, not {ours}; to change "
                    "that, start a new file and pass the old history to tell_table",
                    self.path,
                )
        self._unsaved *= latest != json.loads(_encode(settings))
        self.seed = int(stored["seed"])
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
        events = [*self._unsaved, *events]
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
        self._unsaved = []

    def running(self) -> AbstractContextManager[None]:
        """Refuse a second `run`: it would take the first one's pending points for abandoned."""
        return exclusive(self.path, "another run is using this file; to share it, use ask and tell")

    def _replay(self, event: Any, apply: Callable[[Event], None]) -> None:
        try:
            if event["event"] != "settings":
                apply(event)
        except (KeyError, TypeError, ValueError) as error:
            detail = f" ({error})" if isinstance(error, InputError) else ""
            cause = f"this line is damaged{detail}; mend or delete it"
            raise InputError(cause, self.path, self._line + 1) from None


def is_started(path: FilePath) -> bool:
    return Path(path).is_file() and Path(path).stat().st_size > 0


def read_stored(path: FilePath) -> tuple[dict[str, Any], dict[str, Any]]:
    """A file's header, as the latest version would write it, and its latest settings."""
    with Path(path).open("rb") as file:
        header = _decode(file.readline())
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise InputError("this is not an optimiser's storage; choose another name", path)
        events = [_decode(line) for line in file if line.startswith(b'{"event": "settings"')]
    if header.get("version") not in (1, VERSION):
        cause = f"the file has version {header.get('version')}, and torchopt reads 1 and {VERSION}"
        raise InputError(cause, path)
    for fields in header.get("space", {}).values():
        if header["version"] == 1 and "low" in fields:
            fields["type"] = "integer" if isinstance(fields["low"], int) else "real"
    return header, next((event["settings"] for event in reversed(events) if event), {})


def _encode(record: dict[str, Any]) -> bytes:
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
