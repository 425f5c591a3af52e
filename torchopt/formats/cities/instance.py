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
        names = [fold(name) for name in self.names or []]
        if (count := names.count(wanted := fold(city))) == 1:
            return names.index(wanted)
        size = next(len(array) for array in (self.points, self.distances) if array is not None)
        if city.isdecimal() and 1 <= float(city) <= size:
            return int(float(city)) - 1
        close = get_close_matches(wanted, names, n=1)
        hint = (
            f" (did you mean {self.names[names.index(close[0])]!r}?)"
            if close and self.names
            else ""
        )
        cause = f"{count} cities called {city!r}" if count else f"no city {city!r}{hint}"
        raise InputError(f"{self.name} has {cause}; give a name, or a number from 1 to {size}")
