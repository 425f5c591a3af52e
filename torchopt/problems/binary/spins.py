"""Recast a sparse form as a graph of spins with no biases, for packing and the crossover."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from torchopt.kernels.draws import skipped
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import u64
from torchopt.problems.binary.graph import dimension
from torchopt.problems.binary.tables import FlipTables

# Quantiles of the exponential law. A move is accepted if it costs at most T times a random one.
# That is Metropolis but for probabilities under 1e-4: good for a search, and not for sampling.
QUANTILE_BITS = 12
QUANTILES = torch.from_numpy(-np.log((np.arange(2**QUANTILE_BITS) + 0.5) / 2**QUANTILE_BITS))


@device_function
def quick_draw(key: int, position: int) -> int:
    """Draw random bits faster than `draw`. Use only the high ones, and a new key each sweep."""
    bits = skipped(key, position)
    return (bits ^ bits >> u64(32)) * u64(0xBF58476D1CE4E5B9)


class SpinGraph(NamedTuple):
    """The energy is `offset`, plus the weight of each edge whose ends have the same bit.

    Vertex 0 has an empty row, and its bit is always clear: biases are edges to it. The sites of
    the flip tables follow in their order.
    """

    edges: sparse.csr_array
    offset: float
    has_biases: bool
    dimension: float


def spin_graph(tables: FlipTables) -> SpinGraph:
    """Convert the form in `tables` to a graph of spins, with the biases as edges to vertex 0."""
    form, order, size = tables.form, tables.order.numpy(), tables.size
    couplings = tables.rows / 2
    biases = -form.linear[order] - couplings.sum(1)
    biases[np.abs(biases) < 1e-14 * form.row_norms[order]] = 0.0  # but for rounding
    rows = sparse.hstack([sparse.csr_array(biases[:, None]), couplings], "csr")
    edges = sparse.csr_array((rows.data, rows.indices, np.append(0, rows.indptr)), (size + 1,) * 2)
    offset = form.offset - biases.sum() - couplings.sum() / 2
    return SpinGraph(edges, offset, bool(biases.any()), dimension(couplings))
