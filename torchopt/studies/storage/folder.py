"""A study's folder: study.json with the settings and a digest of the code, and the chunks."""

import hashlib
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from torchopt.formats.text import write_text
from torchopt.runtime.digest import digest_parts
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath, atomic_path
from torchopt.runtime.progress import notice
from torchopt.studies.settings.study import Study
from torchopt.studies.storage.version1 import settings_in_version_1

VERSION = 2
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"  # each has its own bytecode
OUTPUTS = ("results.csv", "summary.csv", "report.html", "figures")
_CHUNK_NAME = re.compile(r"(\d+)-(\d+)\.safetensors")


@dataclass(frozen=True)
class Chunk:
    """Finished replicates, with the device and the versions that ran them."""

    replicates: range
    record: dict[str, np.ndarray]
    origin: dict[str, str]


def count_replicates(chunks: list[Chunk]) -> int:
    """Return the number of replicates in all the chunks."""
    return sum(len(chunk.replicates) for chunk in chunks)


class Folder:
    """Reads and writes a study's folder, and refuses one that holds other work."""

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path)
        self._manifest, self._chunks = self.path / "study.json", self.path / "chunks"
        self._needs_saving = False

    def open(self) -> dict[str, Any]:
        """Read the manifest, and return the settings in it."""
        try:
            self._header = json.loads(self._manifest.read_bytes())
            version, settings = int(self._header["torchopt_study"]), dict(self._header["settings"])
        except (KeyError, TypeError, ValueError):
            raise InputError("this is damaged, or not a study's", self._manifest) from None
        if version > VERSION:
            cause = f"format {version} is newer than this torchopt reads ({VERSION}); upgrade it"
            raise InputError(cause, self._manifest)
        return settings

    @contextmanager
    def claimed(self, study: Study) -> Iterator[dict[str, Any]]:
        """Lock the folder and yield its settings. Refuse one in use, or with another study."""
        self._code = study.code()
        parts = digest_parts(self._code)  # before anything calls it
        self._refuse_other_work(study, parts)
        self._chunks.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self._chunks / "lock").acquire(blocking=False)
        except Timeout:
            raise InputError("another process is running a study here", self.path) from None
        with held:
            self._refuse_other_work(study, parts)  # one may have come and gone since
            if not self._manifest.exists():
                self._header = {"torchopt_study": VERSION, "settings": study.describe()}
            if self._header.get("python") != _PYTHON or not self._chunk_files():
                self._header |= {"python": _PYTHON, "code": parts}
                self._needs_saving = True
            if not self._manifest.exists():
                self._save_manifest()
            for half_written in self._chunks.glob(".*.safetensors"):
                half_written.unlink()
            yield self._header["settings"]

    def write(self, chunks: list[Chunk]) -> None:
        """Store finished chunks, each whole or not at all."""
        if self._needs_saving:
            # Leave out what running a chunk has changed, such as a counter of calls.
            steady = self._header["code"].items() & digest_parts(self._code).items()
            self._header["code"], self._needs_saving = dict(sorted(steady)), False
            self._save_manifest()
        for chunk in chunks:
            name = f"{chunk.replicates.start:09d}-{chunk.replicates.stop - 1:09d}.safetensors"
            metadata = chunk.origin | {"checksum": _checksum(chunk, self._header["settings"])}
            with atomic_path(self._chunks / name) as scratch:
                scratch.write_bytes(save(chunk.record, metadata))

    def read(self) -> list[Chunk]:
        """Return the stored chunks, or refuse the first that is damaged."""
        chunks: list[Chunk] = []
        for file in self._chunk_files():
            chunk = _read_chunk(file, self._header["settings"])
            if chunk is None or (chunks and chunk.replicates.start < chunks[-1].replicates.stop):
                cause = "this chunk is damaged or from another run; remove it to compute it again"
                raise InputError(cause, file)
            chunks.append(chunk)
        return chunks

    def _chunk_files(self) -> list[Path]:
        return sorted(self._chunks.glob("[0-9]*.safetensors"))

    def _save_manifest(self) -> None:
        write_text(self._manifest, json.dumps(self._header, indent=2) + "\n")

    def _refuse_other_work(self, study: Study, parts: dict[str, str]) -> None:
        """Raise an error if the folder holds other files, other settings or other code.

        `parts` has the digest of each piece of the user's code as it is now.
        """
        if self.path.exists() and not self.path.is_dir():
            raise InputError("this is a file, and a study needs a folder", self.path)
        if not self._manifest.exists():
            if taken := [name for name in OUTPUTS if (self.path / name).exists()]:
                cause = f"{taken[0]} is not a study's and would be overwritten"
                raise InputError(f"{cause}; choose another folder", self.path)
            return
        saved, header = self.open(), self._header
        ours = settings_in_version_1(study) if header["torchopt_study"] == 1 else study.describe()
        changes = list(_changes("", saved, json.loads(_canonical(ours))))
        if (code := header.get("code")) and self._chunk_files():
            if header.get("python") != _PYTHON:
                notice("another version of Python began this study, so edits cannot be noticed")
            elif edited := [name for name in code if parts.get(name) != code[name]]:
                changes = changes or [f"the code of {min(edited, key=len)} has changed"]
        if changes:
            cause = f"this folder was made with other settings ({'; '.join(changes)})"
            raise InputError(f"{cause}; choose another folder", self.path)


def _read_chunk(file: Path, settings: dict[str, Any]) -> Chunk | None:
    if not (name := _CHUNK_NAME.fullmatch(file.name)):
        return None
    try:
        with safe_open(file, "np") as opened:
            origin = opened.metadata() or {}
            record = {key: opened.get_tensor(key) for key in opened.keys()}  # noqa: SIM118
    except SafetensorError:
        return None
    checksum = origin.pop("checksum", None)
    chunk = Chunk(range(int(name[1]), int(name[2]) + 1), record, origin)
    return chunk if checksum == _checksum(chunk, settings) else None


def _checksum(chunk: Chunk, settings: dict[str, Any]) -> str:
    """Return a digest that covers the settings and the range, so a chunk fits one place only."""
    layout = {name: [array.dtype.name, array.shape] for name, array in chunk.record.items()}
    digest = hashlib.sha256(_canonical([settings, chunk.replicates.start, layout]).encode())
    for name in sorted(chunk.record):
        digest.update(chunk.record[name].tobytes())
    return digest.hexdigest()


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _changes(name: str, old: Any, new: Any) -> Iterator[str]:
    """Yield a phrase for each setting that differs."""
    if name == "criteria" and isinstance(old, list):
        labels = [[criterion.get("label") for criterion in each] for each in (old, new)]
        if labels[0] != labels[1]:
            old, new = labels
        else:
            old, new = (dict(zip(labels[0], each, strict=True)) for each in (old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(f"{name}.{key}".lstrip("."), old.get(key), new.get(key))
    elif old != new and name.endswith(".fingerprint"):
        yield f"the code of {name.removesuffix('.fingerprint')} has changed"
    elif old != new:
        yield f"{name} was {json.dumps(old)} and is now {json.dumps(new)}"
