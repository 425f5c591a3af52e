"""Ready-made moves and uniform starts, for an `Energy` that is given `propose` and `initial`.

Declared variables choose among the same moves by themselves. Use these to study one move, or one
mix. Each is symmetric and can leave a state as it is, so it samples exactly. An instance is also a
plain `propose(states, generator)`. A state may have any shape; its entries count in flat order.
"""

from torchopt.annealing.steppers.tensor import Move
from torchopt.problems.energy.proposals.base import Mix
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
