"""torchopt maxcut: the heaviest cut of a graph."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import torchopt as to
from torchopt.cli.annealing.options import Options, with_options


@with_options
def maxcut(
    options: Options,
    file: Annotated[Path, Argument(help="A graph: a list of edges, or a matrix.")],
) -> None:
    """Split a graph's vertices in two, cutting the most weight.

    It reads Gset, MQLib, DIMACS, Matrix Market and SNAP files, and a matrix in CSV. A Gset file is
    'n m', then m lines of 'i j weight'. --out writes .csv, .json or .txt.

    Example: torchopt maxcut G22.txt --seconds 2 --out cut.csv
    """
    from torchopt.cli.annealing.running import run
    from torchopt.formats.graphs import read_gset
    from torchopt.formats.solutions import CUT

    run(options, file, read_gset, lambda: to.MaxCut.read(file), CUT)
