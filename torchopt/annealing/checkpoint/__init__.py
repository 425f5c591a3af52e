"""Runs that survive a kill: saved as they go, and resumed by the same call."""

from torchopt.annealing.checkpoint.identity import identify
from torchopt.annealing.checkpoint.keeper import Checkpoint

__all__ = ["Checkpoint", "identify"]
