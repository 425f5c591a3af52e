"""The graph of a mating's blocks, which `serial` and `parallel` both build and anneal.

At first `labels` is 0 where all partners agree with the chain, and elsewhere a negative mark that
tells which partners differ. A *block* is a connected set of vertices with the same mark. Blocks are
numbered from 1 in the order of their first vertices, and `labels` ends up holding those numbers.

An edge between blocks weighs what flipping one of its ends would gain, and a block's *field* is the
sum over its edges. Its *sign* is -1 while it is flipped.
"""

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, times, u64
from torchopt.problems.binary.spins import QUANTILE_BITS, quick_draw

# The rows of a worker's integers. Each stage uses `SPARE` for something else.
INTEGER_ROWS = 6
LABELS, QUEUE, STARTS, ENDS, SIGNS, SPARE = range(INTEGER_ROWS)

# Where each block's row starts and ends, the columns, the weights and the fields.
Blocks = tuple[Array, Array, Array, Array, Array]
# One sweep's random stream and temperature, and the quantiles of the exponential law.
Sweep = tuple[int, float, Array]


@device_function
def least_gain(sweep: Sweep, block: int) -> float:
    """Draw the Metropolis threshold of a block: it flips if it gains at least this much."""
    stream, temperature, quantiles = sweep
    return -times(temperature, quantiles[quick_draw(stream, block) >> u64(64 - QUANTILE_BITS)])
