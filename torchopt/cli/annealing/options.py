"""The options of every annealing command, declared once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option


def _option(metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help, show_default=False)


@dataclass(frozen=True)
class Options:
    """The options that tsp, maxcut, qubo and qap share. Each field declares one to Typer."""

    seconds: Annotated[
        float | None, _option("S", "Anneal for this long. With no budget, the run ends by itself.")
    ] = None
    steps: Annotated[int | None, _option("N", "Make this many proposals a chain.")] = None
    target: Annotated[float | None, _option("VALUE", "Stop at a value this good.")] = None
    chains: Annotated[int | None, _option("N", "Run this many chains at once.")] = None
    schedule: Annotated[
        str | None, _option("NAME", "How to cool: geometric, linear, logarithmic or constant.")
    ] = None
    strategy: Annotated[
        str | None,
        _option(
            "NAME",
            "How the chains cooperate: independent, resampling, batch, recombination, tempering "
            "or population. By default, what suits the problem.",
        ),
    ] = None
    initial: Annotated[
        Path | None, _option("FILE", "Start from this solution, in any format that --out writes.")
    ] = None
    seed: Annotated[int | None, _option("N", "Seed the run; by default, afresh.")] = None
    device: Annotated[str | None, _option("NAME", "auto (default), cpu, cuda or cuda:N.")] = None
    engine: Annotated[str | None, _option("NAME", "auto (default), fused or tensor.")] = None
    checkpoint: Annotated[
        Path | None, _option("FILE", "Save the run here as it goes, and resume it if it is there.")
    ] = None
    checkpoint_every: Annotated[float | None, _option("S", "Seconds between checkpoints.")] = None
    out: Annotated[
        Path | None, _option("FILE", "Save the solution, in the format that the suffix names.")
    ] = None
    plot: Annotated[Path | None, _option("FILE", "Draw the run to a .png, .svg or .pdf.")] = None
    json: Annotated[bool, Option("--json", help="Print the result as one JSON object.")] = False
    progress: Annotated[
        bool | None, Option(help="Show a progress bar; by default, in a terminal.")
    ] = None


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command so that Typer offers every field of `Options` as an option."""

    @wraps(command)
    def expanded(**arguments: Any) -> None:
        shared = {field.name: arguments.pop(field.name) for field in fields(Options)}
        command(Options(**shared), **arguments)

    _, *own = inspect.signature(command).parameters.values()
    parameters = [*own, *inspect.signature(Options).parameters.values()]
    vars(expanded)["__signature__"] = inspect.Signature(parameters)
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
