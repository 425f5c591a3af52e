"""The tensor engine: Metropolis steps in plain PyTorch, for any batched energy on any device."""

from torchopt.annealing.engines.tensor.engine import open_tensor_engine
from torchopt.annealing.engines.tensor.model import Attempt, Memory, Move, Proposal, TensorModel

__all__ = ["Attempt", "Memory", "Move", "Proposal", "TensorModel", "open_tensor_engine"]
