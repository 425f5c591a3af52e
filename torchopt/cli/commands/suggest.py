"""torchopt suggest: the next experiments to run, from a spreadsheet of those so far."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchopt.runtime.errors import InputError

Column = Annotated[str | None, Option(metavar="COLUMN", help="The column with the outcome.")]


def suggest(
    file: Annotated[
        Path,
        Argument(help='A CSV table of runs. An empty outcome is pending; "failed" is a failure.'),
    ],
    maximize: Column = None,
    minimize: Column = None,
    space: Annotated[
        Path | None, Option(help="A TOML file of the parameters; by default they are inferred.")
    ] = None,
    candidates: Annotated[Path | None, Option(help="Choose among this CSV file's rows.")] = None,
    count: Annotated[int, Option("-n", "--count", min=1, help="How many rows to suggest.")] = 1,
    remaining: Annotated[
        int | None,
        Option(min=1, help="Runs left to start, these included. The last one is greedy."),
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Not a parameter. May be repeated.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Draw the effects and the cross-validation in this file.")
    ] = None,
    seed: Annotated[int, Option(help="The same file and seed give the same rows.")] = 0,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Print the next rows to run, with their predicted outcome. The file is only read."""
    outcome = maximize if minimize is None else minimize
    if outcome is None or (maximize is not None and minimize is not None):
        raise InputError("name the outcome with either --maximize COLUMN or --minimize COLUMN")
    if remaining is not None and count > remaining:
        raise InputError(f"-n {count} asks for more runs than --remaining {remaining}")

    from torchopt.bayes.sheets.suggestion import Sheet
    from torchopt.cli.outputs import check_outputs

    check_outputs({"--plot": plot}, inputs=[file, space, candidates])
    sheet = Sheet.read(file, outcome, space, candidates, ignore or ())
    direction = "maximize" if minimize is None else "minimize"
    optimizer = sheet.optimizer(remaining, direction=direction, seed=seed, device=device)
    print(sheet.suggest(optimizer, count), end="")
    if plot is not None:
        from torchopt.plots.bayes import plot_model
        from torchopt.plots.saving import save_figure

        save_figure(plot_model(optimizer, sheet.outcome), plot)
