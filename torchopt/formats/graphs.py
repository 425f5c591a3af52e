"""Read graphs and the matrices of binary problems.

Most formats are a header and then a line "i j weight" for each entry. The header tells which:

    n m                             Gset, Biq Mac, MQLib
    k, and n m for each of k        OR-Library
    p edge n m                      DIMACS, whose lines start with "e"
    p qubo 0 n diagonal couplers    qbsolv, which counts from 0
    %%MatrixMarket matrix ...       Matrix Market

A file with none of these is a table: SNAP's list of edges, dimod's COO text, or a whole matrix.
"""

import re
from dataclasses import replace

import numpy as np

from torchopt.formats.blocks import NUMBERED_LINE, Block, check_size
from torchopt.formats.entries import NAME_AN_EDGE_LIST, Entries, table_entries
from torchopt.formats.ids import as_indices, first_repeat
from torchopt.formats.tables import parse_table, read_table
from torchopt.formats.tables.layout import WORKBOOKS
from torchopt.formats.text import read_text, stem, suffix
from torchopt.runtime.errors import InputError, whole_number
from torchopt.runtime.files import FilePath

_TOP = 10**6  # characters, among which a header is looked for
_MARKET = re.compile(r"%MatrixMarket\W+matrix\W+(\w+)\W+\w+\W+([\w-]+)", re.IGNORECASE)
_PROBLEM_LINE = re.compile(
    r"^[ \t]*p[ \t,;]+(qubo[ \t,;]+\w+|[a-z]+)(?=[ \t,;]+\d+[ \t,;]+\S)", re.MULTILINE
)
_HASH = r"#(?!N/A|[A-Z/0]+[!?])"  # a spreadsheet's #DIV/0! starts no comment
_COMMENT = re.compile(rf"{_HASH}.*|^[ \t]*(?:%|c\b).*", re.MULTILINE)
_TABLE_COMMENT = re.compile(rf'^[ \t"]*(?:{_HASH}|%).*|[ \t]#[ \t].*', re.MULTILINE)
_DIMACS_TAG = re.compile(r"^[ \t]*(?:e[ \t,;]+|n\b.*)", re.MULTILINE)  # "n" weighs a vertex
_TWO_COUNTS = re.compile(r"^(?=[ \t]*\d+[ \t,;]+\d+[ \t,;]*$)", re.MULTILINE)
_VARTYPE = re.compile(r"#\s*vartype\s*[:=]\s*(SPIN|BINARY)", re.IGNORECASE)
_SNAP_COLUMNS = re.compile(r"#\s*FromNodeId")
_LIST_SUFFIXES = (".edges", ".edgelist", ".coo")


def read_gset(path: FilePath, instance: int | None = None) -> Entries:
    """Read a graph. An edge that is given no weight weighs 1.

    Args:
        path: A Gset, MQLib, DIMACS or Matrix Market file, a list of edges or a matrix.
        instance: Which of an OR-Library file's problems, counting from 1.

    Returns:
        The graph's `size`, and its edges as `rows`, `columns` and `weights`, counted from 0.
    """
    return read_entries(path, instance, is_graph=True)


def read_biqmac(path: FilePath, instance: int | None = None) -> Entries:
    """Read a QUBO's Q. If the file lists one triangle of a symmetric Q, double its couplings.

    Args:
        path: A Biq Mac, MQLib, OR-Library, qbsolv, Matrix Market or COO file, or a matrix.
        instance: Which of an OR-Library file's problems, counting from 1.

    Returns:
        Q's `size`, and its entries as `rows`, `columns` and `weights`, counted from 0.
    """
    entries = read_entries(path, instance)
    if not entries.is_mirrored:
        return entries
    weights = entries.weights
    if max(weights.max(initial=0), -float(weights.min(initial=0))) >= 2**62:
        weights = weights.astype(np.float64)
    weights = np.where(entries.rows == entries.columns, 1, 2) * weights
    return replace(entries, weights=weights, is_mirrored=False)


def read_entries(path: FilePath, instance: int | None = None, is_graph: bool = False) -> Entries:
    """Read a matrix as the file lists it.

    Args:
        path: A file in any of the formats.
        instance: Which of an OR-Library file's problems, counting from 1.
        is_graph: Whether an edge list that names a pair again means the same edge, and not a
            further term.
    """
    if suffix(path) in WORKBOOKS:
        _refuse_instance(instance, path)
        return table_entries(read_table(path), is_graph, False)
    text = read_text(path)
    vartype = _VARTYPE.search(text, 0, _TOP)
    lists_edges = bool(vartype or _SNAP_COLUMNS.search(text, 0, _TOP))
    if not lists_edges and (entries := _under_a_header(text, path, instance)):
        return entries
    _refuse_instance(instance, path)
    table = parse_table(_TABLE_COMMENT.sub("", text), path)
    entries = table_entries(table, is_graph, lists_edges or suffix(path) in _LIST_SUFFIXES)
    return replace(entries, vartype=vartype[1].upper() if vartype else None)


def _under_a_header(text: str, path: FilePath, instance: int | None) -> Entries | None:
    """Read a file that starts with a header of counts. Return None if it does not."""
    market, dimacs = _MARKET.search(text, 0, _TOP), _PROBLEM_LINE.search(text, 0, _TOP)
    if dimacs:
        text = "\n" * text.count("\n", 0, dimacs.start()) + text[dimacs.end() :]
        text = _DIMACS_TAG.sub("", text)
    if any(mark in text for mark in "#%c"):
        text = _COMMENT.sub("", text)
    if not (market or dimacs or _starts_with_counts(text, path)):
        return None
    first, body = Block(text, path).split_first_line()
    header = first.numbers()
    if len(header) == 1:
        return _or_library(first, body, instance)
    _refuse_instance(instance, path)
    if market:
        return _matrix_market(first, body, market[1].lower(), market[2].lower())
    if dimacs and dimacs[1].startswith("qubo") and len(header) == 3:
        return _entries(first, body, header[0], header[1] + header[2], False, first_id=0)
    if len(header) != 2:
        raise first.error("expected two counts on this line: the size, and how many lines follow")
    return _entries(first, body, header[0], header[1], True, may_count_twice=bool(dimacs))


def _starts_with_counts(text: str, path: FilePath) -> bool:
    """Return whether the first line of numbers is a header of counts, and not an edge."""
    line = NUMBERED_LINE.search(text)
    cells = re.findall(r'[^\s,;"]+', line[0][:1000]) if line else []
    if not line or len(cells) > 2:
        return False
    first, body = Block(text, path).split_first_line()
    if len(cells) == 1 or not _is_unweighted(body):
        return True
    if suffix(path) in _LIST_SUFFIXES or not all(map(str.isdigit, cells)):
        return False
    (size, count), edges = first.numbers().astype(np.float64)[[0, -1]], body.rows(2, "'i j'")
    return bool(edges.max(initial=0) <= size or len(edges) == count <= min(size, count) ** 2)


def _refuse_instance(instance: int | None, path: FilePath) -> None:
    if instance not in (None, 1):
        raise InputError(f"this file holds one problem, so there is no instance {instance}", path)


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
    if is_unweighted := _is_unweighted(body):
        lines = np.insert(body.rows(2, "'i j'"), 2, 1, axis=1)
    else:
        lines = body.rows(3, "'i j weight'")
    if not (may_count_twice and count == 2 * len(lines)):  # some DIMACS files count both ends
        _check_count(first, count, len(lines), f"; {NAME_AN_EDGE_LIST}" * is_unweighted)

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


def _check_count(first: Block, promised: int, found: int, remedy: str = "") -> None:
    if promised != found:
        raise first.error(f"this line promises {promised:,} entries, but {found:,} follow{remedy}")


def _is_unweighted(body: Block) -> bool:
    line = re.search(r"[^\s,;].{0,1000}", body.text)
    return line is not None and len(re.sub("[,;]", " ", line[0]).split()) == 2


def _lists_both_ways(i: np.ndarray, j: np.ndarray, weights: np.ndarray, size: int) -> bool:
    """Return whether the lines spell out a whole symmetric matrix."""
    forwards, backwards = i * size + j, j * size + i
    there, back = np.argsort(forwards), np.argsort(backwards)
    mirrored = (forwards[there] == backwards[back]) & (weights[there] == weights[back])
    return bool(mirrored.all()) and first_repeat(forwards) is None
