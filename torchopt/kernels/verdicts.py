"""Find once whether a kernel gives the CPU's results on a card, and remember that on disk."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torchopt.kernels import cache
from torchopt.kernels.jobs import tensors_of


class Verdict(NamedTuple):
    task: str
    card: str
    fault: str | None  # what went wrong, to follow the kernel's name


def recall(name: str) -> Verdict | None:
    return _read(cache.folder() / "verdicts" / f"{name}.json")


def remember(name: str, verdict: Verdict) -> None:
    cache.store(f"verdicts/{name}.json", json.dumps(verdict._asdict()).encode())


def forget_faults() -> None:
    """Have the kernels that failed checked again."""
    for path in cache.folder().glob("verdicts/*.json"):
        if (verdict := _read(path)) and verdict.fault:
            path.unlink(missing_ok=True)


def disagreement(given: Any, found: Any, expected: Any, roughly: bool) -> str | None:
    """Return the name of the first tensor in which two results of the job `given` differ.

    Floats may differ by rounding, as the devices' `exp` and `sin` do. With `roughly`, so may a
    tenth of the entries that were written, such as an argmax among near ties.
    """
    parts = (tensors_of(job, scratch=False) for job in (given, found, expected))
    for (name, before), (_, ours), (_, right) in zip(*parts, strict=True):
        ours, written = ours.cpu(), right != before.cpu()
        if ours.is_floating_point():
            tolerance = 1e-3 if roughly else torch.finfo(ours.dtype).eps ** 0.5
            # A sum that cancels is left with the rounding errors of larger terms.
            scale = max([1.0, *right[written & right.isfinite()].abs().tolist()])
            wrong = ~ours.isclose(right, tolerance, 1e-3 * tolerance * scale, equal_nan=True)
        else:
            wrong = ours != right
        if wrong.any() and not (roughly and 10 * wrong.sum() <= written.sum()):
            return name
    return None


def _read(path: Path) -> Verdict | None:
    with suppress(OSError, ValueError, TypeError):
        return Verdict(**json.loads(path.read_bytes()))
    return None
