"""Candidate lists: the few stops that each stop is worth joining to."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchopt.kernels.jit import kernel
from torchopt.kernels.lanes import Array
from torchopt.kernels.threads import in_threads
from torchopt.problems.tsp.geometry.kdtree import insert_sorted

CANDIDATES = 8
Lists = NDArray[np.int32]


class TourGraph(NamedTuple):
    """Holds the distances and candidate lists that kernels search."""

    distances: Any
    candidates: Array  # [nodes * CANDIDATES], flat
    lengths: Array  # of the edges to them, rising for each node
    nodes: int


def near_in_matrix(lengths: NDArray[np.float64], count: int) -> tuple[Lists, Lists]:
    """Return each stop's `count` nearest stops in order, and four that lie in other directions."""
    n = len(lengths)
    nearest, spread = np.full((n, count), -1, np.int32), np.full((n, 4), -1, np.int32)
    gaps = np.full((n, count), np.inf)

    def work(thread: int, threads: int) -> None:
        first, last = n * thread // threads, n * (thread + 1) // threads
        _scan_rows(lengths, first, last, nearest, gaps, spread, np.empty(n))

    in_threads(work)
    return nearest, spread


@kernel
def _scan_rows(
    lengths: Any, first: int, last: int, nearest: Any, gaps: Any, spread: Any, open_to: Any
) -> None:
    n = len(lengths)
    for me in range(first, last):
        # Starting after `me` shares ties out, instead of giving everyone the first columns.
        for column in range(me + 1 - n, me):
            insert_sorted(nearest[me], gaps[me], column % n, lengths[me, column])
            open_to[column] = lengths[me, column]
        open_to[me], pick = np.inf, nearest[me, 0]
        # With no coordinates, a stop is behind another if it is nearer to that one than to `me`.
        for slot in range(4):
            if pick < 0:
                break
            spread[me, slot], ahead, open_to[pick] = pick, pick, np.inf
            pick, least = -1, np.inf
            for column in range(n):
                if lengths[ahead, column] < open_to[column]:
                    open_to[column] = np.inf
                elif open_to[column] < least:
                    pick, least = column, open_to[column]


def merge_lists(*lists: Lists) -> Lists:
    """Return each row's first `CANDIDATES` different entries, repeated if there are too few."""
    merged = np.hstack(lists)
    useless = merged < 0
    for column in range(1, merged.shape[1]):
        useless[:, column] |= (merged[:, :column] == merged[:, column, None]).any(axis=1)
    merged = np.take_along_axis(merged, useless.argsort(axis=1, kind="stable"), axis=1)
    found = (~useless).sum(axis=1, keepdims=True).clip(min=1)
    return np.take_along_axis(merged, np.arange(CANDIDATES) % found, axis=1).clip(min=0)
