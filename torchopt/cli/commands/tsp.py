"""torchopt tsp: the shortest tour or path through a file's cities."""

from difflib import get_close_matches
from functools import partial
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
        Path | None, Argument(help="TSPLIB (.tsp, .atsp), or a table of points or of distances.")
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
    columns: Annotated[
        str | None, Option(metavar="A,B", help="A table's coordinates: names, or numbers from 1.")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The file's, if not UTF-8: cp1252, ...")
    ] = None,
    moves: Annotated[str, Option(metavar="NAME", help="neighbours or reversal.")] = "neighbours",
) -> None:
    """Find the shortest tour through a set of cities.

    --out writes .tour, .csv, .json or .txt.

    Example: torchopt tsp cities.csv --start Oslo --seconds 5 --out tour.csv --plot tour.png
    """
    from torchopt.cli.annealing.running import run
    from torchopt.formats.cities import read_cities
    from torchopt.formats.solutions import TOUR

    if (file is None) == (random is None):
        raise InputError("give either a FILE of cities or --random N")

    if file is None and (columns or encoding):
        raise InputError("--columns and --encoding apply to a FILE, not to --random")
    reading: dict[str, Any] = {"columns": columns, "encoding": encoding}

    def make(**ends: Any) -> Any:
        if file is not None:
            return to.TSP.read(file, metric=metric, moves=moves, **reading, **ends)
        return to.TSP.random(random or 0, random_seed, metric=metric, moves=moves, **ends)

    def load() -> Any:
        import torch  # only now, so that a bad file is refused before PyTorch loads

        problem = make(closed=not open_path)
        if start is None and end is None:
            return problem
        first, last = (None if city is None else _find(city, problem) for city in (start, end))
        if last == first and not open_path:
            last = None  # a round trip
        ends = {"start": first, "end": last}
        # A tensor holds a position, whatever the names are.
        positions = {key: torch.tensor(city) for key, city in ends.items() if city is not None}
        return make(closed=not open_path and last is None, **positions)

    run(options, file, partial(read_cities, **reading), load, TOUR)


def _find(city: str, problem: Any) -> int:
    """Return the position of the city with this name, or with this number counting from 1.

    If any name is a number, then numbers are read only as names.
    """
    from torchopt.formats.text import fold

    names, size = problem.names or [], problem.size
    matches = [index for index, name in enumerate(names) if fold(name) == fold(city)]
    if len(matches) == 1:
        return matches[0]
    is_numbered = not any(name.isdecimal() for name in names)
    if is_numbered and city.isdecimal() and 1 <= float(city) <= size:
        return int(city) - 1
    close = get_close_matches(city, names, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    cause = f"{len(matches)} cities called {city!r}" if matches else f"no city {city!r}{hint}"
    number = f", or a number from 1 to {size}" if is_numbered else ""
    raise InputError(f"{problem.name} has {cause}; give a name{number}")
