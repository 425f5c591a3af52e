"""Gset graphs and Biq Mac matrices: a line "n m", then m lines "i j weight", counting from 1."""

from dataclasses import dataclass, replace

import numpy as np

from torchopt.formats.blocks import Block, check_size
from torchopt.formats.ids import as_indices, first_repeat
from torchopt.formats.text import read_text, stem
from torchopt.runtime.files import FilePath


@dataclass(frozen=True, eq=False)
class Entries:
    """The upper triangle of a size x size matrix, 0-based, with no pair listed twice."""

    name: str
    size: int
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray  # int64 if all are written whole, or else float64


def read_gset(path: FilePath) -> Entries:
    """A graph with each edge once. Where the lines give no weights, each is 1."""
    first, body = Block(read_text(path), path).split_first_line()
    if len(header := first.numbers()) != 2:
        raise first.error("expected two counts on this line: the size, and how many lines follow")
    size = check_size(header[0], "the size", first)
    if _is_unweighted(body):
        lines = np.insert(body.rows(2, "'i j'"), 2, 1, axis=1)
    else:
        lines = body.rows(3, "'i j weight'")
    if len(lines) != header[1]:
        raise first.error(f"this line promises {header[1]:,} entries, but {len(lines):,} follow")

    i, j = (as_indices(ids, "number", body.error_at_row, size) for ids in lines.T[:2])
    weights = lines[:, 2].copy()
    rows, columns = np.minimum(i, j), np.maximum(i, j)
    if repeat := first_repeat(rows * size + columns):
        if not _lists_both_ways(i, j, weights, size):
            pair, earlier = f"{i[repeat[1]] + 1} {j[repeat[1]] + 1}", body.line_of_row(repeat[0])
            cause = f"the pair {pair} is already on line {earlier}; give it once, with its total"
            raise body.error_at_row(cause, repeat[1])
        rows, columns, weights = rows[i <= j], columns[i <= j], weights[i <= j]
    return Entries(stem(path), size, rows, columns, weights)


def read_biqmac(path: FilePath) -> Entries:
    """The triangular Q whose xᵀQx is the file's value: an entry off the diagonal counts twice."""
    entries = read_gset(path)
    weights = entries.weights
    if max(weights.max(initial=0), -float(weights.min(initial=0))) >= 2**62:
        weights = weights.astype(np.float64)
    return replace(entries, weights=np.where(entries.rows == entries.columns, 1, 2) * weights)


def _is_unweighted(body: Block) -> bool:
    words = body.text[:1000].strip().partition("\n")[0].replace(",", " ").replace(";", " ").split()
    return len(words) == 2


def _lists_both_ways(i: np.ndarray, j: np.ndarray, weights: np.ndarray, size: int) -> bool:
    """Whether the lines spell out a whole symmetric matrix."""
    forwards, backwards = i * size + j, j * size + i
    there, back = np.argsort(forwards), np.argsort(backwards)
    mirrored = (forwards[there] == backwards[back]) & (weights[there] == weights[back])
    return bool(mirrored.all()) and first_repeat(forwards) is None
