"""QUBO, Ising and max-cut are quadratic in two-valued variables, and share all their kernels."""

from torchopt.problems.binary.kinds import QUBO, Ising, MaxCut

__all__ = ["QUBO", "Ising", "MaxCut"]
