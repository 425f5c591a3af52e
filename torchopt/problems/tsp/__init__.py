"""The travelling-salesman problem."""

from torchopt.problems.tsp.problem import TSP

__all__ = ["TSP"]
