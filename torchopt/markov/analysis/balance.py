"""These functions test detailed balance in logarithms, so that nothing underflows."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from torchopt.markov.linalg.matrices import reversed_entries, sources, subgraph

SMALLEST = 1e-300  # a probability below this may have lost digits, or been rounded to 0


def balancing_weights(
    graph: sparse.csr_array, roots: np.ndarray, rtol: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log weights that detailed balance would imply, and the states where it fails.

    Balance fixes the ratio across each edge, so a tree from one root in each class fixes them all.
    """
    backward = reversed_entries(graph)
    two_way = subgraph(graph, np.minimum(graph.data, backward) > SMALLEST)
    depth, parents, _ = csgraph.dijkstra(
        two_way, indices=roots, unweighted=True, min_only=True, return_predecessors=True
    )
    states = np.arange(graph.shape[0])
    children = states[parents >= 0]
    parents = np.where(parents >= 0, parents, states)
    weights = np.zeros(len(states))
    if len(children):
        above = parents[children]
        weights[children] = np.log(graph[above, children] / graph[children, above])
    while (parents != parents[parents]).any():  # each pass doubles the stretch of path summed
        weights, parents = weights + weights[parents], parents[parents]
    return weights, np.isinf(depth) | _unbalanced(graph, backward, weights, rtol, -np.inf)


def unbalanced_states(graph: sparse.csr_array, law: np.ndarray, rtol: float) -> np.ndarray:
    """Mark the states that have an edge across which `law` is not in detailed balance."""
    with np.errstate(divide="ignore"):
        return _unbalanced(graph, reversed_entries(graph), np.log(law), rtol, 0.0)


def _unbalanced(
    graph: sparse.csr_array, backward: np.ndarray, weights: np.ndarray, rtol: float, scale: float
) -> np.ndarray:
    """Mark the states at which the flows out and back differ, given each state's log weight.

    A flow counts as 0 if it would underflow beside exp(`scale`) or beside its own states' weights.
    """
    origin = sources(graph)
    here, there = weights[origin], weights[graph.indices]
    floor = np.maximum(np.maximum(here, there), scale) + np.log(SMALLEST)
    with np.errstate(divide="ignore"):
        out, back = here + np.log(graph.data), there + np.log(backward)
    balanced = np.isclose(np.maximum(out, floor), np.maximum(back, floor), rtol=4e-15, atol=rtol)
    return np.bincount(origin[~balanced], minlength=len(weights)) > 0
