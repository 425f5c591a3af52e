"""Analyse the graph of the couplings: its uncoupled runs, plain cycles and dimension."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import breadth_first_order, connected_components

from torchopt.kernels.jit import kernel
from torchopt.problems.binary.terms import Matrix


def uncoupled_runs(couplings: Matrix) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Order the variables by a graph colouring. Return the order, and where each colour ends."""
    size = couplings.shape[0]
    if isinstance(couplings, np.ndarray):
        return np.arange(size), np.arange(1, size + 1)
    starts = couplings.indptr.astype(np.int64)
    degrees = np.diff(starts)
    colours, seen = np.full(size, size), np.full(size + 1, -1)
    _colour_greedily(starts, couplings.indices.astype(np.int32, copy=False), colours, seen)
    # Rows of equal length follow each other, so a CPU predicts where a flip's loop ends.
    order = np.argsort(colours * size + degrees, kind="stable")
    return order, np.bincount(colours).cumsum()[colours[order]]


def has_cycle(couplings: Matrix) -> bool:
    """Return whether some connected part of the graph is a plain cycle."""
    of_degree_two = np.flatnonzero(np.diff(couplings.indptr) == 2)
    paths = couplings[of_degree_two][:, of_degree_two]
    count, parts = connected_components(paths, directed=False)
    loose_ends = np.bincount(parts, np.diff(paths.indptr) < 2, count)
    return bool((loose_ends == 0).any())


def dimension(couplings: Matrix) -> float:
    """Estimate the graph's dimension, from how wide the front of a breadth-first search grows.

    It is a little under 2 for a plane and 3 for a cube, and grows with the size of a random graph.
    """
    size, busiest = couplings.shape[0], np.diff(couplings.indptr).argmax()
    order, parents = breadth_first_order(couplings, busiest)
    places = np.zeros(size, np.int64)
    places[order] = np.arange(len(order))
    widest = (places[order[1:]] - places[parents[order[1:]]]).max(initial=1)
    return math.log(size) / math.log(2 * size / widest)


@kernel
def _colour_greedily(starts: Any, columns: Any, colours: Any, seen: Any) -> None:
    for vertex in range(len(colours)):
        for k in range(starts[vertex], starts[vertex + 1]):
            seen[colours[columns[k]]] = vertex
        colour = 0
        while seen[colour] == vertex:
            colour += 1
        colours[vertex] = colour
