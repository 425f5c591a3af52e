"""This module finds each closed class's stationary law, by the cheapest accurate method."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from torchopt.markov.analysis.balance import balancing_weights
from torchopt.markov.analysis.structure import Structure
from torchopt.markov.linalg.elimination import bandwidth, eliminate_in_band, eliminate_in_blocks
from torchopt.markov.linalg.laws import total_variation
from torchopt.markov.linalg.matrices import dense, sparse_tensor
from torchopt.markov.linalg.powers import sparse_steps
from torchopt.runtime.devices import CPU, free_memory, require_memory
from torchopt.runtime.errors import InputError

SMALL = 2500  # states whose dense elimination takes a fraction of a second
LARGE = 12_000  # and about ten seconds
QUICK_BAND, SLOW_BAND = 1e8, 3e10  # the same for n × bandwidth²
ITERATIONS, STRIDE, AGREEMENT = 2000, 20, 1e-13


def stationary_laws(structure: Structure, device: torch.device) -> Tensor:
    """Return the stationary laws of one chain, as `[closed classes, n]`."""
    graph, count = structure.graph, int(structure.closed.sum())
    n = graph.shape[0]
    job = f"listing {count:,} stationary laws on {n:,} states"
    require_memory(8.0 * count * n, CPU, job, "take the classes() one at a time")
    laws = np.zeros((count, n))
    closed = (s for s, closed in zip(structure.members(), structure.closed, strict=True) if closed)
    for law, states in zip(laws, closed, strict=True):
        if len(states) == 1:
            law[states] = 1
        else:
            within = graph if len(states) == n else graph[states][:, states]
            law[states] = _class_law(within, device)
    return torch.from_numpy(laws).to(device)


def _class_law(graph: sparse.csr_array, device: torch.device) -> np.ndarray:
    n = graph.shape[0]
    if n <= SMALL and (law := _by_blocks(graph, device)) is not None:
        return law
    order = csgraph.reverse_cuthill_mckee(graph)
    banded, restore = graph[order][:, order], order.argsort()
    width = bandwidth(banded)
    if n * width**2 <= QUICK_BAND:
        return eliminate_in_band(banded)[restore]
    if (law := _by_balance(graph)) is not None:
        return law
    if SMALL < n <= LARGE and (law := _by_blocks(graph, device)) is not None:
        return law
    band_fits = 16 * n * min(2 * width, n) <= free_memory(CPU)
    if band_fits and (n <= LARGE or n * width**2 <= SLOW_BAND):
        return eliminate_in_band(banded)[restore]
    return _by_iteration(graph, device)


def _by_blocks(graph: sparse.csr_array, device: torch.device) -> np.ndarray | None:
    law, trusted = eliminate_in_blocks(dense(graph, device, 2, "the stationary law of"))
    return law.cpu().numpy() if trusted else None


def _by_balance(graph: sparse.csr_array) -> np.ndarray | None:
    weights, unbalanced = balancing_weights(graph, np.zeros(1, int), rtol=1e-12)
    return None if unbalanced.any() else torch.from_numpy(weights).softmax(0).numpy()


def _by_iteration(graph: sparse.csr_array, device: torch.device) -> np.ndarray:
    """Run the lazy chain from one state and from all of them, until the two laws agree.

    A law that merely stops changing proves nothing: it may be stuck in a well.
    """
    n = graph.shape[0]
    inflows = sparse_tensor((graph + sparse.eye_array(n)).T.tocsr() / 2, device)
    laws = torch.zeros(2, n, dtype=torch.float64, device=device)
    laws[0], laws[1, 0] = 1 / n, 1
    for _ in range(0, ITERATIONS, STRIDE):
        laws = sparse_steps(inflows, laws, STRIDE)
        if total_variation(*laws) < AGREEMENT:
            return laws[0].cpu().numpy()
    raise InputError(
        f"a class of {n:,} states is not reversible, is too wide to eliminate (a dense matrix "
        f"takes {8e-9 * n * n:,.1f} GB) and has not mixed after {ITERATIONS:,} steps, so its "
        "stationary law is out of reach; law(initial, n) gives the law after more steps"
    )
