"""Chains that keep each bit with its field, and flip one at a time."""

import torch
from torch import Tensor

from torchopt.kernels.jobs import map_tensors
from torchopt.problems.binary import costs
from torchopt.problems.binary.base import BinaryModel
from torchopt.problems.binary.fields import energies_of, states_of
from torchopt.problems.binary.prepared import PreparedForm
from torchopt.problems.binary.starts import random_bits

SHORTEST_RUNS = 8  # the mean length from which it pays to decide uncoupled sites at once


class FlipModel(BinaryModel):
    """Flips single bits, in order. If `exact`, it picks them at random and has a null move."""

    def __init__(self, prepared: PreparedForm, device: torch.device, exact: bool) -> None:
        super().__init__(prepared, device)
        tables = self.tables
        moves = tables.cpu_moves() if device.type == "cpu" else tables.moves
        self.moves = self.flips = map_tensors(lambda tensor: tensor.to(device), moves)
        self.all_clear = tables.all_clear.to(device)
        self.in_order = not exact
        # If a sweep made every free flip, two domain walls could chase each other round a cycle
        # for ever. So one in 32 is refused, except in runs, where that would cost a tenth.
        self.in_runs = not exact and tables.run_length >= SHORTEST_RUNS and not tables.has_cycle
        self.variants = 32 if self.in_order and not self.in_runs else 1
        self.sites += exact
        self.proposal_seconds = costs.flip(tables.degree)

    def starts(self, chains: range, seed: int) -> Tensor:
        return self.from_bits(random_bits(seed, chains, self.sweep, self.device))

    def energies(self, states: Tensor) -> Tensor:
        return energies_of(states, self.flips.units, self.all_clear) + self.tables.form.offset

    def bits(self, states: Tensor) -> Tensor:
        return states[:, : self.sweep] & 1

    def from_bits(self, bits: Tensor) -> Tensor:
        return states_of(bits, self.moves, self.all_clear)
