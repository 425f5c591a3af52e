"""What a problem gives the fused engine.

Its move rules are the two methods of a NamedTuple of tensors and numbers:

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
from torchopt.kernels.lanes import Array
from torchopt.kernels.rules import method

MOST_CHOICES = 2**24  # of sites, and of variants


class FusedModel(Model):
    moves: Any
    sites: int
    variants: int = 1
    in_order: bool = False  # sweep the sites in turn: faster, but not reversible
    in_runs: bool = False  # long runs of sites do not affect each other: see `RoundsInRuns`
    hot: float
    cold: float
    ample_sweeps: float  # past these, more chains are worth more than longer ones
    proposal_seconds: float = costs.PROPOSAL  # it only sizes the first launch and run


@method
def propose(moves: Any, state: Array, site: int, variant: int) -> tuple[float, Any]:
    return moves.propose(state, site, variant)


@method
def apply(moves: Any, state: Array, move: Any) -> None:
    moves.apply(state, move)
