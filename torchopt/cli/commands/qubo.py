"""torchopt qubo: the best binary vector under a quadratic form."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import torchopt as to
from torchopt.cli.annealing.options import Options, with_options


@with_options
def qubo(
    options: Options,
    file: Annotated[Path, Argument(help="A Biq Mac matrix: 'n m', then m lines of 'i j q'.")],
    maximize: Annotated[bool, Option("--maximize", help="Maximise instead.")] = False,
) -> None:
    """Minimise x'Qx over vectors x of zeros and ones.

    Q is symmetric, so an entry off the diagonal counts twice. --out writes .csv, .json or .txt.
    """
    from torchopt.cli.annealing.running import run
    from torchopt.formats.graphs import read_biqmac
    from torchopt.formats.solutions import BITS

    run(options, file, read_biqmac, lambda: to.QUBO.read(file, maximize=maximize), BITS)
