"""The contents of a file of cities, whatever its format."""

from dataclasses import dataclass

import numpy as np

MOST_CITIES = 2_000_000


@dataclass(frozen=True, eq=False)
class Cities:
    """Holds either `points` with a `metric`, or `distances`."""

    name: str
    points: np.ndarray | None = None  # [n, d] float64, as in the file
    metric: str | None = None  # "euclidean", "haversine", or a TSPLIB type in lower case
    distances: np.ndarray | None = None  # [n, n] int64 or float64; inf for no road; any diagonal
    fixed_edges: np.ndarray | None = None  # [k, 2], 0-based
    names: list[str] | None = None
    columns: list[str] | None = None  # those of a table that gave the points
    display: np.ndarray | None = None  # [n, 2] x and y, for drawing only
