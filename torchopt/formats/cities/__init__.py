"""Travelling-salesman instances, from TSPLIB files or from tables."""

import re

from torchopt.formats.cities.instance import Cities
from torchopt.formats.cities.tabular import cities_from_table
from torchopt.formats.cities.tsplib import cities_from_tsplib
from torchopt.formats.tables import parse_table
from torchopt.formats.text import read_text, suffix
from torchopt.runtime.files import FilePath

__all__ = ["Cities", "read_cities"]

_TSPLIB = re.compile(r"^ *(DIMENSION *: *\d+ *$|EDGE_WEIGHT_|[A-Z_]+_SECTION\b)", re.I | re.M)


def read_cities(path: FilePath) -> Cities:
    """Read a TSPLIB file, or a table of points or of distances. Either may be gzipped."""
    text = read_text(path)
    if suffix(path) in (".tsp", ".atsp") or _TSPLIB.search(text[:10_000]):
        return cities_from_tsplib(text, path)
    return cities_from_table(parse_table(text, path))
