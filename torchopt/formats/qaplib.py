"""Read QAPLIB's instances (.dat) and solutions (.sln). p costs Σ A[i, j] B[p(i), p(j)]."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from torchopt.formats.blocks import Block, check_size
from torchopt.formats.ids import as_permutation
from torchopt.formats.text import read_text, stem, write_text
from torchopt.runtime.files import FilePath


@dataclass(frozen=True, eq=False)
class Facilities:
    name: str
    flows: np.ndarray  # A: [n, n], int64 if all are written whole, or else float64
    distances: np.ndarray  # B


def read_qaplib(path: FilePath) -> Facilities:
    """Read a QAPLIB instance.

    Args:
        path: The file, which holds the size and then two matrices.

    Returns:
        The instance's `name`, `flows` and `distances`.
    """
    first, body = Block(read_text(path), path).split_first_line()
    header = first.numbers()
    size = check_size(header[0], "the size", first)
    values = body.numbers()
    if not (finite := np.isfinite(values)).all():
        raise body.error_at_number("expected a finite number", int(finite.argmin()))
    if len(header) > 2:  # a second number is the best known cost; more are the matrices' start
        values = np.concatenate([header[1:], values])
    if len(values) != 2 * size * size:
        raise first.error(
            f"two matrices of size {size:,} need {2 * size * size:,} numbers, "
            f"but {len(values):,} follow"
        )
    flows, distances = values.reshape(2, size, size)
    return Facilities(stem(path), flows, distances)


def read_sln(path: FilePath) -> tuple[np.ndarray, int | float]:
    """Read a QAPLIB solution. A few of the library's files list the inverse permutation.

    Args:
        path: The .sln file.

    Returns:
        The permutation, counted from 0, and the cost that the file claims for it.
    """
    first, body = Block(read_text(path).replace(",", " "), path).split_first_line()
    if len(header := first.numbers()) != 2:
        raise first.error("expected the size and the cost on this line")
    size, places = check_size(header[0], "the size", first), body.numbers()
    if len(places) != size:
        raise first.error(f"the size is {size:,}, but {len(places):,} locations follow")
    return as_permutation(places, "location", body.error_at_number), header[1].item()


def write_sln(path: FilePath, permutation: ArrayLike, cost: float) -> None:
    """Write a QAPLIB solution, which counts from 1.

    Args:
        path: The file to write.
        permutation: Each facility's location, counted from 0.
        cost: The cost of that assignment.
    """
    places = (np.asarray(permutation) + 1).tolist()
    write_text(path, f"{len(places)} {cost}\n{' '.join(map(str, places))}\n")
