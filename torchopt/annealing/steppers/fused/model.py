"""A fused model gives the Metropolis kernel a problem's moves.

Its moves are the two methods of a NamedTuple of tensors and numbers:

    propose(self, state, site, variant) -> (delta, move)    only reads; `move` is any tuple
    apply(self, state, move)                                all lanes together; see `lanes`

`state` is one chain's row. There are `sites * variants` moves. One that changes nothing, or is
not allowed, has a `delta` of infinity.

`delta` may be a float64, a float32 or an integer. Most GPUs are many times slower in float64, so
use the narrowest type that holds it exactly: a float32 holds whole numbers up to 2**24.
"""

from typing import Any

from torchopt.annealing import costs
from torchopt.annealing.model import Model
from torchopt.kernels.jit import method
from torchopt.kernels.lanes import Array

MOST_CHOICES = 2**24  # of sites, and of variants


class FusedModel(Model):
    """A problem whose moves are compiled into the Metropolis kernel.

    Attributes:
        moves: The NamedTuple whose methods propose and apply a move.
        sites: The number of places at which a move can be made.
        variants: The number of moves at each.
        in_order: Whether to sweep the sites in turn, which is faster but not reversible.
        in_runs: Whether long runs of sites do not affect each other; see `RoundsInRuns`.
        hot: The first temperature, by the problem's own recipe.
        cold: The last temperature.
        ample_sweeps: The length past which more chains are worth more than longer ones.
        proposal_seconds: About how long a proposal takes. It sizes the first launch and the run.
    """

    moves: Any
    sites: int
    variants: int = 1
    in_order: bool = False
    in_runs: bool = False
    hot: float
    cold: float
    ample_sweeps: float
    proposal_seconds: float = costs.PROPOSAL


@method
def propose(moves: Any, state: Array, site: int, variant: int) -> tuple[float, Any]:
    """Return the change of energy of one move, and the move, without making it."""
    return moves.propose(state, site, variant)


@method
def apply(moves: Any, state: Array, move: Any) -> None:
    """Make a move that `propose` returned, in place."""
    moves.apply(state, move)
