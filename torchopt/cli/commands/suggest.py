"""torchopt suggest: the next experiments to run, from a spreadsheet of those so far."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchopt.runtime.errors import InputError
from torchopt.runtime.progress import notice

Several = list[str] | None


def suggest(
    file: Annotated[
        Path,
        Argument(help='Runs, as CSV or .xlsx. An empty outcome is pending; "failed" is a failure.'),
    ],
    maximize: Annotated[Several, Option(metavar="COLUMN", help="An outcome to raise.")] = None,
    minimize: Annotated[Several, Option(metavar="COLUMN", help="An outcome to lower.")] = None,
    target: Annotated[
        Several, Option(metavar="COLUMN=NUMBER", help="An outcome to bring to a value.")
    ] = None,
    require: Annotated[
        Several, Option(metavar="LIMIT", help='A limit on an outcome, such as "purity>=95".')
    ] = None,
    count: Annotated[int, Option("-n", "--count", min=1, help="How many rows to suggest.")] = 1,
    remaining: Annotated[
        int | None,
        Option(min=1, help="Runs left to start, these included. The last one is greedy."),
    ] = None,
    parameters: Annotated[
        Several, Option(metavar="A,B,C", help="The columns that you choose; no others are read.")
    ] = None,
    ignore: Annotated[
        Several, Option(metavar="COLUMN", help="Not a parameter. May be repeated.")
    ] = None,
    space: Annotated[
        Path | None, Option(help="A TOML file of the parameters; by default they are inferred.")
    ] = None,
    write_space: Annotated[
        Path | None, Option(help="Save the inferred space, to edit and pass to --space.")
    ] = None,
    candidates: Annotated[Path | None, Option(help="Choose among this table's rows.")] = None,
    noise: Annotated[
        Several,
        Option(metavar="[OUTCOME=]SD", help="A result's standard deviation, or a column of them."),
    ] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="Which sheet of a workbook.")] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Such as cp1252, for text that is not UTF-8.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Draw the effects and the cross-validation, or the Pareto front.")
    ] = None,
    seed: Annotated[int, Option(help="The same file and seed give the same rows.")] = 0,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Print the next rows to run, with their predicted outcomes. The file is only read.

    --maximize, --minimize, --target, --require and --noise may be repeated.
    """
    if remaining is not None and count > remaining:
        raise InputError(f"-n {count} asks for more runs than --remaining {remaining}")
    if space is not None and (parameters or write_space):
        raise InputError("--parameters and --write-space are for an inferred space, not a --space")

    from torchopt.cli.outputs import check_outputs
    from torchopt.sheets import space_file, suggestion
    from torchopt.sheets.aims import Aims
    from torchopt.sheets.reading import Sheet

    aims = Aims.parse(maximize or (), minimize or (), target or (), require or (), noise or ())
    check_outputs({"--plot": plot, "--write-space": write_space}, [file, space, candidates])
    runs = Sheet.read(
        file,
        aims.columns,
        parameters=parameters or (),
        ignore=[*(ignore or ()), *aims.noise_columns],
        space=space,
        candidates=candidates,
        sheet=sheet,
        encoding=encoding,
    )
    optimizer = suggestion.optimizer_of(runs, aims, remaining, seed=seed, device=device)
    if write_space is not None:
        space_file.write_space(write_space, runs.space)
    for remark in runs.remarks:
        notice(remark)
    print(suggestion.format_rows(runs, optimizer, optimizer.ask(count)), end="")
    if plot is not None:
        from torchopt.plots.saving import save_figure

        kind = "pareto" if len(optimizer.goal.objectives) > 1 else "model"
        save_figure(optimizer.plot(kind), plot)
