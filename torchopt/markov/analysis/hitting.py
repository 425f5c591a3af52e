"""This module finds how long a chain takes to reach some states, and which class it ends in.

Both solve (I − Q) X = B for some B ≥ 0, where Q holds the moves among the states not yet reached.
"""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph, linalg
from torch import Tensor

from torchopt.markov.analysis.stationary import SLOW_BAND, SMALL
from torchopt.markov.analysis.structure import Structure
from torchopt.markov.linalg.elimination import bandwidth, solve_in_blocks
from torchopt.markov.linalg.matrices import dense, sources, subgraph
from torchopt.runtime.devices import CPU, require_memory
from torchopt.runtime.errors import InputError

LONGEST_BY_LU = 1e10  # steps. LU subtracts, and loses as many digits as the longest time has


def hitting_times(graph: sparse.csr_array, targets: np.ndarray, device: torch.device) -> Tensor:
    """Return the mean steps from each state to a marked target; inf if it may never get there."""
    backward = subgraph(graph, ~targets[sources(graph)]).T.tocsr()
    at_risk = _reached(backward, ~_reached(backward, targets))
    times, inside = np.where(at_risk, np.inf, 0.0), ~at_risk & ~targets
    times[inside] = _solve(graph, inside, np.ones((inside.sum(), 1)), device)[:, 0]
    return torch.from_numpy(times).to(device)


def absorption_probabilities(structure: Structure, device: torch.device) -> Tensor:
    """Return each state's chance of ending in each closed class, as `[n, closed classes]`."""
    graph, closed = structure.graph, np.flatnonzero(structure.closed)
    job = f"listing {len(closed):,} probabilities for each of {graph.shape[0]:,} states"
    require_memory(32.0 * graph.shape[0] * len(closed), CPU, job, "merge some closed classes")
    chances = (structure.labels[:, None] == closed).astype(float)
    transient = ~structure.closed[structure.labels]
    chances[transient] = _solve(graph, transient, graph[transient] @ chances, device)
    return torch.from_numpy(chances).to(device)


def _reached(graph: sparse.csr_array, starts: np.ndarray) -> np.ndarray:
    first = np.flatnonzero(starts)
    return np.isfinite(csgraph.dijkstra(graph, indices=first, unweighted=True, min_only=True))


def _solve(
    graph: sparse.csr_array, inside: np.ndarray, rewards: np.ndarray, device: torch.device
) -> np.ndarray:
    """Return the mean sum of `rewards` until the chain leaves `inside`, from each state there."""
    if not inside.any():
        return rewards
    rows, n = graph[inside], int(inside.sum())
    moves, exits = rows[:, inside], rows @ (~inside).astype(float)
    if n > SMALL and moves.nnz < n * n / 50:
        order = csgraph.reverse_cuthill_mckee(moves)
        if not moves.nnz or n * bandwidth(moves[order][:, order]) ** 2 <= SLOW_BAND:
            away = moves - sparse.diags_array(moves.diagonal())
            system = sparse.diags_array(away.sum(axis=1) + exits) - away
            sums = linalg.spsolve(system.tocsc(), np.column_stack([np.ones(n), rewards]))
            if ((sums[:, 0] > 0) & (sums[:, 0] < LONGEST_BY_LU)).all():
                return sums[:, 1:]
    square = dense(moves, device, 3, "eliminating")
    sums = solve_in_blocks(square, *(torch.from_numpy(a).to(device) for a in (exits, rewards)))
    if not sums.isfinite().all():
        raise InputError("some states take over 1e308 steps to leave, which float64 cannot hold")
    return sums.cpu().numpy()
