"""Graphs and QUBO matrices, as a header and then a line "i j weight" for each entry.

The header tells the format:

    n m                             Gset, Biq Mac, MQLib
    k, and n m for each of k        OR-Library
    p edge n m                      DIMACS, whose lines start with "e"
    p qubo 0 n diagonal couplers    qbsolv, which counts from 0
    %%MatrixMarket matrix ...       Matrix Market
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from torchopt.formats.blocks import Block, check_size
from torchopt.formats.ids import as_indices, first_repeat
from torchopt.formats.text import read_text, stem
from torchopt.runtime.errors import InputError, whole_number
from torchopt.runtime.files import FilePath

_MARKET = re.compile(r'[\s"]*%%MatrixMarket\W+matrix\W+(\w+)\W+\w+\W+([\w-]+)', re.IGNORECASE)
_PROBLEM_LINE = re.compile(r"^[ \t]*p[ \t,;]+(qubo[ \t,;]+\w+|[a-z]+)(?=[ \t,;]+\d)", re.MULTILINE)
_COMMENT = re.compile(r"#.*|^[ \t]*(?:%|c\b).*", re.MULTILINE)
_DIMACS_TAG = re.compile(r"^[ \t]*(?:e[ \t,;]+|n\b.*)", re.MULTILINE)  # "n" weighs a vertex
_TWO_COUNTS = re.compile(r"^(?=[ \t]*\d+[ \t,;]+\d+[ \t,;]*$)", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Entries:
    """A size x size matrix, 0-based, with no place listed twice."""

    name: str
    size: int
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray  # int64 if all are written whole, or else float64
    is_mirrored: bool = True  # the entries are the upper triangle of a symmetric matrix
    maximize: bool = False  # whether the format says so


def read_gset(path: FilePath, instance: int | None = None) -> Entries:
    """A graph, in any of the formats. Where the lines give no weights, each is 1.

    `instance` picks one of an OR-Library file's problems, counting from 1.
    """
    text = read_text(path)
    market, dimacs = _MARKET.match(text), _PROBLEM_LINE.search(text, 0, 10**6)
    if dimacs:
        text = "\n" * text.count("\n", 0, dimacs.start()) + text[dimacs.end() :]
        text = _DIMACS_TAG.sub("", text)
    if any(mark in text for mark in "#%c"):
        text = _COMMENT.sub("", text)
    first, body = Block(text, path).split_first_line()
    header = first.numbers()
    if len(header) == 1:
        return _or_library(first, body, instance)
    if instance not in (None, 1):
        raise InputError(f"this file holds one problem, so there is no instance {instance}", path)
    if market:
        return _matrix_market(first, body, market[1].lower(), market[2].lower())
    if dimacs and dimacs[1].startswith("qubo") and len(header) == 3:
        return _entries(first, body, header[0], header[1] + header[2], False, first_id=0)
    if len(header) != 2:
        raise first.error("expected two counts on this line: the size, and how many lines follow")
    return _entries(first, body, header[0], header[1], True, may_count_twice=bool(dimacs))


def read_biqmac(path: FilePath, instance: int | None = None) -> Entries:
    """The Q whose xᵀQx is the file's value: off the diagonal, a mirrored entry counts twice."""
    entries = read_gset(path, instance)
    if not entries.is_mirrored:
        return entries
    weights = entries.weights
    if max(weights.max(initial=0), -float(weights.min(initial=0))) >= 2**62:
        weights = weights.astype(np.float64)
    weights = np.where(entries.rows == entries.columns, 1, 2) * weights
    return replace(entries, weights=weights, is_mirrored=False)


def _or_library(first: Block, body: Block, instance: int | None) -> Entries:
    count, (before, *problems) = first.numbers()[0], _TWO_COUNTS.split(body.text)
    if count != len(problems) or not count or before.strip():
        raise first.error(
            "expected two counts on this line: the size, and how many lines follow "
            f"(or, as in OR-Library, the number of problems, of which {len(problems):,} follow)"
        )
    chosen = whole_number("instance", 1 if instance is None else instance, 1)
    if chosen > count or (instance is None and count > 1):
        cause = f"this file holds {count} problems; choose one from 1 to {count}"
        raise InputError(f"{cause} with --instance (in Python, instance=)", body.path)
    line = body.line + sum(text.count("\n") for text in (before, *problems[: chosen - 1]))
    first, body = Block(problems[chosen - 1], body.path, line).split_first_line()
    size, lines = first.numbers()
    return replace(_entries(first, body, size, lines, True), maximize=True)


def _matrix_market(first: Block, body: Block, layout: str, symmetry: str) -> Entries:
    header, is_mirrored = first.numbers(), symmetry == "symmetric"
    if not is_mirrored and symmetry != "general":
        raise InputError(f"expected a general or symmetric matrix, not {symmetry}", body.path, 1)
    if len(header) != 2 + (layout != "array") or header[0] != header[1]:
        raise first.error("expected the shape of a square matrix on this line")
    if layout != "array":
        return _entries(first, body, header[0], header[2], is_mirrored)
    size, weights = check_size(header[0], "the size", first), body.rows(1, "one number")[:, 0]
    _check_count(first, size * (size + 1) // 2 if is_mirrored else size**2, len(weights))
    places = np.triu_indices(size) if is_mirrored else np.indices((size, size))[::-1].reshape(2, -1)
    return Entries(stem(body.path), size, places[0], places[1], weights, is_mirrored)


def _entries(
    first: Block,
    body: Block,
    size: int,
    count: int,
    is_mirrored: bool,
    first_id: int = 1,
    may_count_twice: bool = False,
) -> Entries:
    size = check_size(size, "the size", first)
    if _is_unweighted(body):
        lines = np.insert(body.rows(2, "'i j'"), 2, 1, axis=1)
    else:
        lines = body.rows(3, "'i j weight'")
    if not (may_count_twice and count == 2 * len(lines)):  # some DIMACS files count both ends
        _check_count(first, count, len(lines))

    i, j = (as_indices(ids, "number", body.error_at_row, size, first_id) for ids in lines.T[:2])
    weights = lines[:, 2].copy()
    rows, columns = (np.minimum(i, j), np.maximum(i, j)) if is_mirrored else (i, j)
    if repeat := first_repeat(rows * size + columns):
        if not _lists_both_ways(i, j, weights, size):
            pair = f"{i[repeat[1]] + first_id} {j[repeat[1]] + first_id}"
            cause = f"the pair {pair} is already on line {body.line_of_row(repeat[0])}"
            raise body.error_at_row(f"{cause}; give it once, with its total", repeat[1])
        rows, columns, weights = rows[i <= j], columns[i <= j], weights[i <= j]
    return Entries(stem(body.path), size, rows, columns, weights, is_mirrored)


def _check_count(first: Block, promised: int, found: int) -> None:
    if promised != found:
        raise first.error(f"this line promises {promised:,} entries, but {found:,} follow")


def _is_unweighted(body: Block) -> bool:
    line = re.search(r"[^\s,;].{0,1000}", body.text)
    return line is not None and len(re.sub("[,;]", " ", line[0]).split()) == 2


def _lists_both_ways(i: np.ndarray, j: np.ndarray, weights: np.ndarray, size: int) -> bool:
    """Whether the lines spell out a whole symmetric matrix."""
    forwards, backwards = i * size + j, j * size + i
    there, back = np.argsort(forwards), np.argsort(backwards)
    mirrored = (forwards[there] == backwards[back]) & (weights[there] == weights[back])
    return bool(mirrored.all()) and first_repeat(forwards) is None
