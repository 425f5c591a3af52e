"""Travelling-salesman instances, from TSPLIB files or from tables."""

import re
from collections.abc import Sequence
from itertools import islice

from torchopt.formats.cities.instance import MOST_CITIES, Cities
from torchopt.formats.cities.tabular import cities_from_table
from torchopt.formats.cities.tsplib import cities_from_tsplib
from torchopt.formats.tables.layout import NAME_THE_ENCODING, WORKBOOKS, parse_table, read_table
from torchopt.formats.text import read_text, suffix
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath

__all__ = ["Cities", "read_cities"]

_TSPLIB = re.compile(r"^ *(DIMENSION *: *\d+ *$|EDGE_WEIGHT_|[A-Z_]+_SECTION\b)", re.I | re.M)


def read_cities(
    path: FilePath, columns: Sequence[str | int] | None = None, encoding: str | None = None
) -> Cities:
    """Read a TSPLIB file, or a table of points or of distances.

    Args:
        path: The file. Text may be gzipped.
        columns: A table's coordinates, by name or by number from 1.
        encoding: The text's encoding, if it is not UTF-8.

    Returns:
        The cities' `points` and `metric`, or their `distances`, with any `names`.
    """
    if suffix(path) in WORKBOOKS:
        return cities_from_table(read_table(path), columns)
    text = read_text(path, encoding, NAME_THE_ENCODING)
    if suffix(path) not in (".tsp", ".atsp") and not _TSPLIB.search(text[:10_000]):
        most = MOST_CITIES + 1000  # lines of numbers, with room for titles
        if text.count("\n") > most and any(islice(re.finditer(r"\d.*", text), most, None)):
            raise InputError(f"it lists more than the limit of {MOST_CITIES:,} cities", path)
        return cities_from_table(parse_table(text, path), columns)
    if columns:
        raise InputError("a TSPLIB file has no columns to choose from", path)
    return cities_from_tsplib(text, path)
