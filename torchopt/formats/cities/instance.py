"""What every file of cities comes to."""

from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from torchopt.formats.tables.table import fold
from torchopt.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Cities:
    """Either `points` with a `metric`, or `distances`."""

    name: str
    points: np.ndarray | None = None  # [n, d] float64, as in the file
    metric: str | None = None  # "euclidean", "haversine", or a TSPLIB type in lower case
    distances: np.ndarray | None = None  # [n, n] int64 or float64; inf for no road; any diagonal
    fixed_edges: np.ndarray | None = None  # [k, 2], 0-based
    names: list[str] | None = None
    display: np.ndarray | None = None  # [n, 2] x and y, for drawing only

    def find(self, city: str) -> int:
        """The 0-based index of the city with this name or, failing that, this number from 1."""
        names = self.names or []
        matches = [index for index, name in enumerate(names) if fold(name) == fold(city)]
        if len(matches) == 1:
            return matches[0]
        size = next(len(array) for array in (self.points, self.distances) if array is not None)
        if city.isdecimal() and 1 <= float(city) <= size:
            return int(city) - 1
        close = get_close_matches(city, names, n=1)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        cause = f"{len(matches)} cities called {city!r}" if matches else f"no city {city!r}{hint}"
        raise InputError(f"{self.name} has {cause}; give a name, or a number from 1 to {size}")
