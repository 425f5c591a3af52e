"""TSPLIB's .tour files."""

import numpy as np
from numpy.typing import ArrayLike

from torchopt.formats.blocks import Block
from torchopt.formats.ids import as_permutation
from torchopt.formats.keywords import Keywords
from torchopt.formats.text import read_text, stem, write_text
from torchopt.runtime.files import FilePath


def read_tour(path: FilePath) -> np.ndarray:
    """Read a tour.

    Args:
        path: A TSPLIB .tour file, or a bare list of the cities' numbers.

    Returns:
        The cities in order, counted from 0.
    """
    text = read_text(path)
    if text.lstrip()[0].isdigit():
        block, size = Block(text, path), None
    else:
        file = Keywords(text, path, ["TOUR_SECTION"], types=["TOUR"])
        block, size = file.section("TOUR_SECTION"), file.dimension()
    ids = block.numbers()
    end = int(np.append(ids == -1, True).argmax())
    if (more := ids[end:] != -1).any():
        cause = "a second tour starts here; keep one tour a file"
        raise block.error_at_number(cause, end + int(more.argmax()))
    if end > 1 and ids[0] == ids[end - 1]:  # written back to its start
        end -= 1
    if not end or size not in (None, end):
        claim = f"DIMENSION is {size:,}, but " if size else ""
        raise block.error(f"{claim}the tour has {end:,} cities")
    return as_permutation(ids[:end], "city", block.error_at_number)


def write_tour(path: FilePath, tour: ArrayLike, name: str = "", comment: str = "") -> None:
    """Write a tour as a TSPLIB .tour file, which counts from 1.

    Args:
        path: The file to write.
        tour: The cities in order, counted from 0.
        name: The tour's NAME; by default, the file's.
        comment: A COMMENT, if it is not empty.
    """
    cities = (np.asarray(tour) + 1).tolist()
    header = {"NAME": name or stem(path), "COMMENT": comment, "TYPE": "TOUR"}
    lines = [f"{key} : {' '.join(value.split())}" for key, value in header.items() if value]
    lines += [f"DIMENSION : {len(cities)}", "TOUR_SECTION", *map(str, cities), "-1", "EOF\n"]
    write_text(path, "\n".join(lines))
