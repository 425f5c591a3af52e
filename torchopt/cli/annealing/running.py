"""One run of an annealing command, from checking its files to saving its result."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import torchopt as to
from torchopt.cli.annealing.options import Options
from torchopt.cli.annealing.report import details, record, summary
from torchopt.cli.outputs import check_outputs
from torchopt.formats.solutions import SolutionFormat
from torchopt.plots.saving import save_figure
from torchopt.runtime.errors import InputError
from torchopt.runtime.ranks import under_torchrun

if TYPE_CHECKING:
    from torchopt.annealing.result import Result

_NOT_FOR_ANNEAL = ("initial", "out", "plot", "json")
_SHORT_FILE = 500_000  # bytes, which take a few hundredths of a second to read
_INTERRUPTED = 130  # what a shell reports after Ctrl-C, so that a script does not carry on


def run(
    options: Options,
    file: Path | None,
    reader: Callable[[Path], object],
    load: Callable[[], Any],
    kind: SolutionFormat,
) -> None:
    """Anneal the problem that `load` returns. `reader` checks `file` before PyTorch is loaded."""
    leads = not under_torchrun() or os.environ.get("RANK", "0") == "0"
    if options.checkpoint_every is not None and options.checkpoint is None:
        raise InputError("--checkpoint-every needs --checkpoint FILE")
    if leads:
        _check_files(options, file, kind)
    if file is not None:
        _refuse_early(file, reader)

    settings = {
        name: value
        for name, value in vars(options).items()
        if value is not None and name not in _NOT_FOR_ANNEAL
    }
    if under_torchrun():
        settings["distributed"] = True
    initial = None if options.initial is None else kind.read(options.initial)
    problem = load()
    if initial is not None:
        if len(initial) != problem.size:
            cause = f"this solution has {len(initial):,} entries, but the problem needs"
            raise InputError(f"{cause} {problem.size:,}", options.initial)
        import torch  # only now, so that a bad file is refused before PyTorch loads

        settings["initial"] = torch.from_numpy(initial)  # a tensor holds positions, not labels

    result = to.anneal(problem, **settings)
    if not leads:
        return  # with any other status, torchrun would end rank 0 before it has written
    _deliver(result, options, kind)
    if result.stop_reason == "interrupted":
        raise typer.Exit(_INTERRUPTED)


def _check_files(options: Options, file: Path | None, kind: SolutionFormat) -> None:
    # --out may replace --initial: that is how a solution is improved, and it never gets worse.
    outputs = {"--checkpoint": options.checkpoint, "--out": options.out, "--plot": options.plot}
    check_outputs(outputs, [file])
    if options.out is not None:
        kind.check_suffix(options.out)


def _refuse_early(file: Path, reader: Callable[[Path], object]) -> None:
    """Parse a short file at once, so that a mistake is reported without waiting for PyTorch."""
    if file.stat().st_size < _SHORT_FILE and file.is_file():  # a pipe can be read only once
        with redirect_stderr(io.StringIO()):  # any notice comes again when it is loaded
            reader(file)


def _deliver(result: Result, options: Options, kind: SolutionFormat) -> None:
    """Save and print the result, so that a failure of either does not lose the other."""
    facts = record(result)
    try:
        if options.out is not None:
            kind.write(options.out, facts, details(result))
    except OSError:
        typer.echo(json.dumps(facts))
        raise
    typer.echo(json.dumps(facts) if options.json else summary(result, kind, options.out))
    if options.plot is not None:
        save_figure(result.plot(), options.plot)
