"""What the fused models of binary problems share."""

from __future__ import annotations

import copy
from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchopt.annealing.engines.fused.model import FusedModel
from torchopt.problems.binary.crossover.breeding import PatchCrossover

if TYPE_CHECKING:
    from torchopt.problems.binary.problem import BinaryProblem


class BinaryModel(FusedModel):
    """*Bits* are small integers, `[chains, sites]`, in the order of the flip tables."""

    chains_together = 1  # that one worker advances at once
    should_recombine = False  # by default, in the run that it was opened for

    def __init__(self, problem: BinaryProblem, device: torch.device) -> None:
        self.problem, self.tables, self.device = problem, problem.tables, device
        self.sweep = self.sites = problem.size
        self.hot, self.cold, _ = problem.temperatures

    @abstractmethod
    def bits(self, states: Tensor) -> Tensor: ...

    @abstractmethod
    def from_bits(self, bits: Tensor) -> Tensor: ...

    def encode(self, solutions: Tensor) -> Tensor:
        return self.from_bits((solutions > 0)[:, self.tables.order.to(self.device)].to(torch.int8))

    def decode(self, states: Tensor) -> Tensor:
        bits = self.bits(states)[:, self.tables.places.to(states.device)].long()
        return bits.mul_(2).sub_(1) if self.problem.low else bits

    @cached_property
    def crossover(self) -> PatchCrossover | None:  # type: ignore[override]
        # It gets a copy, since a cycle of references would hold on to the memory.
        return None if self.tables.form.is_dense else PatchCrossover(copy.copy(self))
