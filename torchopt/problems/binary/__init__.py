"""Quadratic problems over two-valued variables. All three run on one set of move rules."""

from torchopt.problems.binary.kinds import QUBO, Ising, MaxCut

__all__ = ["QUBO", "Ising", "MaxCut"]
