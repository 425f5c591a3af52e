"""The kinds of unknown that an `Energy` can have. Each brings its own random start and moves."""

from torchopt.problems.energy.variables.labels import Bits, Labels, Spins
from torchopt.problems.energy.variables.numbers import Integers, Reals
from torchopt.problems.energy.variables.orders import Arrangement, Permutation

__all__ = ["Arrangement", "Bits", "Integers", "Labels", "Permutation", "Reals", "Spins"]
