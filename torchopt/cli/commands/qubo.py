"""torchopt qubo: the best binary vector under a quadratic form."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import torchopt as to
from torchopt.cli.annealing.options import Options, with_options


@with_options
def qubo(
    options: Options,
    file: Annotated[Path, Argument(help="Q, as a list of entries or as a matrix.")],
    maximize: Annotated[
        bool | None,
        Option("--maximize/--minimize", help="By default, only OR-Library files are maximised."),
    ] = None,
    instance: Annotated[
        int | None, Option(help="Which of an OR-Library file's problems, counting from 1.")
    ] = None,
) -> None:
    """Minimise x'Qx over vectors x of zeros and ones.

    It reads Biq Mac, MQLib, OR-Library, qbsolv and Matrix Market files, dimod's COO text, and a
    matrix in CSV. A Biq Mac file is 'n m', then m lines of 'i j q'. Its Q is symmetric, so an entry
    off the diagonal counts twice. --out writes .csv, .json or .txt.

    Example: torchopt qubo bqp250-1.sparse --seconds 1 --out bits.csv
    """
    from torchopt.cli.annealing.running import run
    from torchopt.formats.graphs import read_biqmac
    from torchopt.formats.solutions import BITS

    reader = partial(read_biqmac, instance=instance)
    run(options, file, reader, lambda: to.QUBO.read(file, maximize, instance), BITS)
