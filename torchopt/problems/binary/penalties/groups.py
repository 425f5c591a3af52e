"""Find the groups of bits whose count a QUBO penalises.

A penalty P (Σ x - k)² couples every two bits of its group by 2P, which is more than the objective
couples them. So above some threshold, the couplings are a union of cliques.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, i64, u64
from torchopt.kernels.launch import launch
from torchopt.problems.binary.moves import coupling
from torchopt.problems.binary.penalties.exchanges import NONE
from torchopt.problems.binary.tables import FlipTables

THRESHOLD = 0.6  # of the strongest coupling that is left
ATTEMPTS = 6
FEWEST_SITES = 12  # a smaller problem is solved sooner than its exchanges are compiled


def penalised_groups(tables: FlipTables) -> NDArray[np.int32] | None:
    """Return the numbers of each site's two groups, or `NONE`, as `[sites, 2]`.

    There are no groups unless most sites are in one, and none is in three.
    """
    # Triangles are common in lattices, but a one-hot penalty on three bits gives them biases.
    has_biases = np.abs(tables.form.biases()).sum() > 0.02 * tables.form.row_norms.sum()
    least_size = 3 if has_biases else 4
    size, found, most = tables.size, None, tables.size / 2
    strongest = float(tables.form.couplings.max())
    for _ in range(ATTEMPTS):
        if strongest <= 0 or size < FEWEST_SITES:
            break
        groups = torch.full((1, 2 * size), NONE, dtype=torch.int32, device="cpu")
        weaker = torch.from_numpy(np.array([THRESHOLD * strongest]))
        job = Cliques(tables.moves, THRESHOLD * strongest, groups.new_empty(size), weaker)
        launch(_cover, job, groups)
        strongest = float(weaker)
        memberships, count = int((groups >= 0).sum()), int(groups.max()) + 1
        if strongest < job.threshold and memberships > max(most, least_size * count - 1):
            found, most = groups.view(size, 2).numpy(), memberships + size / 4
    return found


class Cliques(NamedTuple):
    flips: Any
    threshold: float
    members: Array
    weaker: Array  # takes the strongest coupling under the threshold, if the cover succeeds


@device_function
def _cover(job: Cliques, groups: Array, chain: int, worker: int) -> None:
    """Cover the couplings above the threshold with cliques, and record each site's cliques."""
    flips, members, count, weaker = job.flips, job.members, 0, 0.0
    for site in range(len(members)):
        for first in range(flips.starts[site], flips.starts[site + 1]):
            other = _column(flips, site, first)
            if other == len(members):
                break  # the rest is padding
            strength = (flips.weights[u64(first)] >> 1) * flips.units[u64(other)]
            if strength < job.threshold:
                weaker = max(weaker, float(strength))
            elif not _share_a_group(groups, site, other):
                for k in range(_grow_clique(job, site, first)):
                    slot = 2 * members[k] + (groups[2 * members[k]] != NONE)
                    if groups[slot] != NONE:
                        return
                    groups[slot] = count
                count += 1
    job.weaker[0] = weaker


@device_function
def _grow_clique(job: Cliques, site: int, first: int) -> int:
    """Grow a clique from the entries of a site's row from `first` on, and return its size."""
    flips, members, size = job.flips, job.members, 1
    members[0] = site
    for k in range(first, flips.starts[site + 1]):
        other, joined = _column(flips, site, k), 0
        while (
            joined < size
            and coupling(flips, members[joined], other) * flips.units[u64(other)] >= job.threshold
        ):
            joined += 1
        if joined == size:
            members[size] = other
            size += 1
    return size


@device_function
def _column(flips: Any, site: int, entry: int) -> int:
    return i64(flips.columns[u64(entry)]) if flips.is_sparse else entry - flips.starts[site]


@device_function
def _share_a_group(groups: Array, site: int, other: int) -> bool:
    theirs = groups[2 * other], groups[2 * other + 1]
    first, second = groups[2 * site], groups[2 * site + 1]
    return (first != NONE and first in theirs) or (second != NONE and second in theirs)
