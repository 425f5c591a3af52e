"""Ready-made proposals and uniform starts for `Energy`.

Each proposal is symmetric and has a null move, so it samples exactly. An instance is also a plain
`propose(states, generator)`. States may have any shape: their entries are taken in flat order.
"""

from torchopt.annealing.engines.tensor import Move
from torchopt.problems.energy.proposals.mix import Mix
from torchopt.problems.energy.proposals.rearrangements import Insert, Reversal, Shuffle, Swap
from torchopt.problems.energy.proposals.relabellings import Flip, Relabel
from torchopt.problems.energy.proposals.starts import (
    random_arrangements,
    random_bits,
    random_categories,
    random_permutations,
    random_spins,
)

__all__ = [
    "Flip",
    "Insert",
    "Mix",
    "Move",
    "Relabel",
    "Reversal",
    "Shuffle",
    "Swap",
    "random_arrangements",
    "random_bits",
    "random_categories",
    "random_permutations",
    "random_spins",
]
