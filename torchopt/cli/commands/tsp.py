"""torchopt tsp: the shortest tour or path through a file's cities."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import torchopt as to
from torchopt.cli.annealing.options import Options, with_options
from torchopt.runtime.errors import InputError


@with_options
def tsp(
    options: Options,
    file: Annotated[
        Path | None, Argument(help="TSPLIB (.tsp, .atsp), or CSV of points or of distances.")
    ] = None,
    random: Annotated[
        int | None, Option(metavar="N", help="Instead of a file, N cities in the unit square.")
    ] = None,
    random_seed: Annotated[int, Option(metavar="N", help="Which random cities.")] = 0,
    open_path: Annotated[bool, Option("--open", help="Do not return to the first city.")] = False,
    start: Annotated[
        str | None, Option(metavar="CITY", help="Begin here: a name, or a number from 1.")
    ] = None,
    end: Annotated[
        str | None, Option(metavar="CITY", help="Finish here, which makes the path open.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="Instead of the file's: euclidean, haversine, ...")
    ] = None,
    moves: Annotated[str, Option(metavar="NAME", help="neighbours or reversal.")] = "neighbours",
) -> None:
    """Find the shortest tour through a set of cities.

    --out writes .tour, .csv, .json or .txt.
    """
    from torchopt.cli.annealing.running import run
    from torchopt.formats.cities import Cities, read_cities
    from torchopt.formats.solutions import TOUR

    def load() -> Any:
        if file is not None and random is None:
            cities = read_cities(file)  # before PyTorch is imported, so a bad file fails at once
        elif file is None and random is not None:
            drawn = to.TSP.random(random, random_seed)
            cities = Cities(drawn.name, drawn.points, drawn.metric)
        else:
            raise InputError("give either a FILE of cities or --random N")
        first, last = (None if city is None else cities.find(city) for city in (start, end))
        if last == first and not open_path:
            last = None  # a round trip
        closed = not open_path and last is None
        try:
            return to.TSP.from_cities(
                cities, closed=closed, start=first, end=last, metric=metric, moves=moves
            )
        except InputError as error:
            raise InputError(str(error), file) from None

    run(options, file, load, TOUR)
