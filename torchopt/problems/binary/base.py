"""What the fused models of binary problems share."""

from abc import abstractmethod

import torch
from torch import Tensor

from torchopt.annealing.steppers.fused.model import FusedModel
from torchopt.kernels.launch import worker_count
from torchopt.problems.binary.prepared import PreparedForm


class BinaryModel(FusedModel):
    """A model whose states can be converted to and from the bits of a prepared form."""

    chains_together = 1  # that one worker advances at once

    def __init__(self, prepared: PreparedForm, device: torch.device) -> None:
        self.prepared, self.tables, self.device = prepared, prepared.tables, device
        self.sweep = self.sites = prepared.size
        self.hot, self.cold, _ = prepared.temperatures
        self.workers = worker_count(device)
        self.ample_sweeps = 20.0 * self.sweep

    @abstractmethod
    def bits(self, states: Tensor) -> Tensor:
        """Return the bits that `states` hold."""

    @abstractmethod
    def from_bits(self, bits: Tensor) -> Tensor:
        """Return the states that hold `bits`."""

    def encode(self, solutions: Tensor) -> Tensor:
        return self.from_bits(self.prepared.bits_of(solutions))

    def decode(self, states: Tensor) -> Tensor:
        return self.prepared.solutions_of(self.bits(states))
