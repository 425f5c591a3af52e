"""Functions of real vectors in a box."""

from torchopt.problems.continuous.problem import Continuous

__all__ = ["Continuous"]
