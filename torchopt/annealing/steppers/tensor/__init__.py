"""The tensor engine: Metropolis steps in plain PyTorch, for any batched energy on any device."""

from torchopt.annealing.steppers.tensor.model import Attempt, Memory, Move, Proposal, TensorModel
from torchopt.annealing.steppers.tensor.stepper import tensor_search

__all__ = ["Attempt", "Memory", "Move", "Proposal", "TensorModel", "tensor_search"]
