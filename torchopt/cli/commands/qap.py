"""torchopt qap: the cheapest assignment of facilities to locations."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import torchopt as to
from torchopt.cli.annealing.options import Options, with_options


@with_options
def qap(
    options: Options,
    file: Annotated[Path, Argument(help="A QAPLIB instance: n, then two n x n matrices.")],
) -> None:
    """Assign facilities to locations at the least cost.

    --out writes .sln, .csv, .json or .txt.

    Example: torchopt qap nug30.dat --seconds 5 --out nug30.sln
    """
    from torchopt.cli.annealing.running import run
    from torchopt.formats.qaplib import read_qaplib
    from torchopt.formats.solutions import ASSIGNMENT

    run(options, file, read_qaplib, lambda: to.QAP.read(file), ASSIGNMENT)
