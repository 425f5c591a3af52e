"""torchopt suggest: the next experiments to run, from a spreadsheet of those so far."""

import csv
import io
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from torchopt.runtime.errors import InputError
from torchopt.runtime.progress import notice

Several = list[str] | None


def suggest(
    context: Context,
    file: Annotated[
        Path,
        Argument(
            help='Runs, as CSV or .xlsx. An outcome may be empty (pending), "failed" or "lost".'
        ),
    ],
    maximize: Annotated[Several, Option(metavar="COLUMN", help="An outcome to raise.")] = None,
    minimize: Annotated[Several, Option(metavar="COLUMN", help="An outcome to lower.")] = None,
    target: Annotated[
        Several, Option(metavar="COLUMN=NUMBER", help="An outcome to bring to a value.")
    ] = None,
    require: Annotated[
        Several, Option(metavar="LIMIT", help='A limit on a column, such as "purity>=95".')
    ] = None,
    count: Annotated[int, Option("-n", "--count", min=1, help="How many rows to suggest.")] = 1,
    remaining: Annotated[
        int | None,
        Option(min=1, help="Runs left to start, these included. The last one is greedy."),
    ] = None,
    parameters: Annotated[
        Several, Option(metavar="A,B,C", help="The columns that you choose. Or give --space.")
    ] = None,
    choices: Annotated[
        Several, Option(metavar="A,B", help="Parameters whose numbers are names, as in ligand 7.")
    ] = None,
    space: Annotated[
        Path | None, Option(help="A TOML file of the parameters, their ranges and constraints.")
    ] = None,
    write_space: Annotated[
        Path | None, Option(help="Save the space of --parameters, to edit and pass to --space.")
    ] = None,
    candidates: Annotated[Path | None, Option(help="Choose among this table's rows.")] = None,
    fix: Annotated[
        Several, Option(metavar="COLUMN=VALUE", help="A setting that every new row must have.")
    ] = None,
    shared: Annotated[
        Several, Option(metavar="A,B", help="Settings to choose once, for all the new rows.")
    ] = None,
    ignore: Annotated[
        Several, Option(metavar="COLUMN", help="A column not to read, such as your own Status.")
    ] = None,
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

    --maximize, --minimize, --target, --require, --fix and --noise may be repeated.

    \b
    Examples:
      torchopt suggest runs.csv --maximize yield --parameters oven,time,solvent -n 4
      torchopt suggest runs.xlsx --maximize yield --require "purity>=95" \\
          --space space.toml -n 4 --fix humidity=40 --shared oven
    """
    if remaining is not None and count > remaining:
        raise InputError(f"-n {count} asks for more runs than --remaining {remaining}")
    if space is not None and (parameters or choices or write_space):
        raise InputError("with --space, leave out --parameters, --choices and --write-space")

    from torchopt.cli.outputs import check_outputs
    from torchopt.sheets.aims import Aims
    from torchopt.sheets.tables import Tables

    aims = Aims.parse(maximize or (), minimize or (), target or (), require or (), noise or ())
    check_outputs({"--plot": plot, "--write-space": write_space}, [file, space, candidates])
    tables = Tables.read(file, aims.columns[0], candidates, sheet, encoding)
    if space is None and not parameters:
        for name in aims.columns:
            tables.locate(name)  # a misspelt outcome is the first thing to mend
        named = [*aims.columns, *aims.noise_columns.values(), *(ignore or ()), "status"]
        raise InputError(_ask_for_parameters(context, tables.unexplained(named)), file)

    from torchopt.sheets import space_file
    from torchopt.sheets.printing import format_rows
    from torchopt.sheets.reading import Roles, read_sheet
    from torchopt.sheets.suggestion import Suggester

    roles = Roles(parameters or (), choices or (), fix or (), shared or (), ignore or (), space)
    runs = read_sheet(tables, aims, roles)
    suggester = Suggester(runs, aims, remaining, seed=seed, device=device)
    points = suggester.optimizer.ask(count, fixed=runs.fixed, shared=runs.shared)
    if write_space is not None:
        space_file.write_space(write_space, runs.space)
    remarks = [*runs.remarks, *suggester.remarks, suggester.describe_choice(len(points))]
    for remark in sorted(remarks, key=lambda remark: remark.startswith("warning")):
        notice(remark)
    print(format_rows(runs, suggester, points), end="")
    if plot is not None:
        from torchopt.plots.saving import save_figure

        kind = "pareto" if len(suggester.goal.objectives) > 1 else "model"
        save_figure(suggester.optimizer.plot(kind), plot)


def _ask_for_parameters(context: Context, columns: list[str]) -> str:
    """List the columns that could be parameters, and the command that takes them all as such."""
    if not columns:
        return "there is no column that could be a parameter; add one for each setting"
    words = ["torchopt", "suggest", str(context.params["file"])]
    for option in context.command.params:
        given = context.params.get(option.name or "")
        if option.name != "file" and given != option.default and given is not None:
            values = given if isinstance(given, list | tuple) else [given]
            words += [word for value in values for word in (option.opts[0], str(value))]
    csv.writer(listed := io.StringIO(), lineterminator="").writerow(columns)
    return (
        f"which of these columns do you choose: {', '.join(map(repr, columns))}? "
        "Delete from this command those that are results, run numbers or notes, and run it:\n"
        f"{shlex.join([*words, '--parameters', listed.getvalue()])}"
    )
