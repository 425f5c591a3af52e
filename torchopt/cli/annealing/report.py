"""Turns a result into text for people, and into data for programs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchopt.formats.solutions import SolutionFormat

if TYPE_CHECKING:
    from torchopt.annealing.result import Result

_MOST_SHOWN = 100  # entries of a solution in the summary
_UNITS = {"haversine": " km", "geo": " km", "geom": " m"}


def record(result: Result) -> dict[str, Any]:
    """Return the fields that --json prints."""
    solution = result.solution.tolist()
    names, labels = (getattr(result.problem, kind, None) for kind in ("names", "labels"))
    return {
        "problem": result.problem.name,
        **result.problem.facts(),
        "value": result.value,
        "solution": solution,
        **({"names": [names[city] for city in solution]} if names else {}),
        **({"labels": labels} if labels else {}),
        "seconds": result.seconds,
        "steps": result.steps,
        "chains": result.chains,
        "strategy": result.strategy,
        "seed": result.seed,
        "device": result.device,
        "stop_reason": result.stop_reason,
    }


def details(result: Result) -> dict[str, list[Any]]:
    """Return the names, labels and coordinates of a solution's entries, as columns."""
    problem, order = result.problem, result.solution.tolist()
    columns = {}
    if names := getattr(problem, "names", None):
        columns["name"] = [names[city] for city in order]
    if labels := getattr(problem, "labels", None):
        columns["label"] = list(labels)
    if (points := getattr(problem, "points", None)) is not None:
        size = points.shape[1]
        axes = list("xyz"[:size]) if size <= 3 else [f"x{axis + 1}" for axis in range(size)]
        if getattr(problem, "metric", None) == "haversine":
            axes = ["latitude", "longitude"]
        columns.update(zip(axes, points[order].T.tolist(), strict=True))
    return columns


def summary(result: Result, kind: SolutionFormat, out: Path | None) -> str:
    """Return the lines that a command prints when its run has ended."""
    from torchopt.annealing.result import STOP_REASONS

    problem = result.problem
    value = f"{result.value:.10g}" if isinstance(result.value, float) else str(result.value)
    chains = f"{result.chains:,} chain{'s' * (result.chains != 1)} of {result.steps:,} steps"
    stopped = result.advice or STOP_REASONS[result.stop_reason]
    rows = {
        "problem": f"{problem.name}, size {len(result.solution):,}",
        **problem.facts(),
        problem.quantity: value + _UNITS.get(getattr(problem, "metric", ""), ""),
        "solution": _solution(result, kind, out),
        "run": f"{result.seconds:.2f} s on {result.device}, {chains}, {result.strategy}",
        "stopped": stopped.replace("seconds=", "--seconds"),
        "seed": result.seed,
    }
    width = max(map(len, rows))
    return "\n".join(_printable(f"{label:{width}}  {text}") for label, text in rows.items())


def _solution(result: Result, kind: SolutionFormat, out: Path | None) -> str:
    if out is not None:
        return f"saved in {out}"
    if len(result.solution) > _MOST_SHOWN:
        return "too long to show; add --out FILE or --json"
    if getattr(result.problem, "names", None):
        return " > ".join(map(str, result.labelled))
    if labels := getattr(result.problem, "labels", None):
        return " ".join(f"{k}={v}" for k, v in zip(labels, result.solution.tolist(), strict=True))
    return " ".join(str(entry + kind.is_permutation) for entry in result.solution.tolist())


def _printable(text: str) -> str:
    """Blank out control characters, so that a name from a file cannot drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
