"""torchopt study STUDY.toml --out DIR"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchopt.runtime.progress import notice
from torchopt.runtime.ranks import join_ranks, under_torchrun


def study(
    settings: Annotated[Path, Argument(metavar="STUDY.toml", help="The study's settings.")],
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for the results. Run again to resume.")
    ],
    device: Annotated[str, Option(metavar="D", help="auto, cpu, cuda or cuda:N.")] = "auto",
    chunk_size: Annotated[
        int | None,
        Option(metavar="N", help="Replicates that advance together. By default, what fits."),
    ] = None,
) -> None:
    """Compare criteria of Bayesian optimisation over many paired replicates.

    The settings name the criteria, the number of replicates, the budget and the objective. The
    command prints the comparison, and writes report.html, figures and tables to the folder.

    \b
    Example:
      torchopt study scripts/lookahead_paper/study_quick.toml --out out/quick
    """
    from torchopt.studies import run_study

    distributed = under_torchrun()
    results = run_study(
        settings, out, device=device, chunk_size=chunk_size, distributed=distributed
    )
    if join_ranks(distributed, device).leads:
        print(results)
        notice(f"the report is {out / 'report.html'}")
