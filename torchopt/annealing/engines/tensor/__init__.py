"""The tensor engine: Metropolis steps in plain PyTorch, for any batched energy on any device."""

from torchopt.annealing.engines.tensor.engine import open_tensor_engine
from torchopt.annealing.engines.tensor.model import Memory, Move, Proposal, TensorModel, Trial

__all__ = ["Memory", "Move", "Proposal", "TensorModel", "Trial", "open_tensor_engine"]
