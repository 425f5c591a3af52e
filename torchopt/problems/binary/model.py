"""Chains that keep each bit with its field, and flip one at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from torchopt.annealing import costs
from torchopt.annealing.budget import Budget
from torchopt.annealing.engines.base import Engine
from torchopt.kernels.draws import keyed_integers
from torchopt.kernels.jobs import map_tensors
from torchopt.kernels.lanes import Array, i64, lane, sync, u64
from torchopt.kernels.launch import launch
from torchopt.kernels.rules import method, rule
from torchopt.problems.binary.base import BinaryModel
from torchopt.problems.binary.packed.engine import PackedEngine
from torchopt.problems.binary.packed.model import PackedModel, common_weight

if TYPE_CHECKING:
    from torchopt.problems.binary.problem import BinaryProblem


FEWEST_SITES, FEWEST_PACKED_CHAINS = 200, 32


class FlipModel(BinaryModel):
    def __init__(self, problem: BinaryProblem, device: torch.device, exact: bool) -> None:
        super().__init__(problem, device)
        tables = self.tables
        moves = tables.cpu_moves() if device.type == "cpu" else tables.moves
        self.moves = self.flips = map_tensors(lambda tensor: tensor.to(device), moves)
        self.all_clear = tables.all_clear.to(device)
        self.in_order = not exact
        # If a sweep made every free flip, two domain walls could chase each other round a cycle
        # for ever. So one in 32 is refused, except in runs, where that would cost a tenth.
        self.in_runs = self.in_order and tables.run_length >= 8 and not tables.has_cycle
        self.variants = 32 if self.in_order and not self.in_runs else 1
        self.sites += exact
        self.ample_sweeps = 20.0 * self.sweep
        self.proposal_seconds = costs.binary_proposal(tables.degree)

    def engine(self, device: torch.device, budget: Budget, chains: int | None) -> Engine | None:
        """Choose between long chains, recombined ones and packed ones."""
        seconds = (budget.seconds or 0.0) if budget.steps is None and chains is None else 0.0
        is_many = (chains or 0) >= FEWEST_PACKED_CHAINS
        # The choice itself takes as long as some hundred sweeps.
        is_open = is_many or seconds / self.proposal_seconds / self.sweep > min(self.sweep, 1000)
        if not (is_open and self.in_order and self.sweep >= FEWEST_SITES and self.crossover):
            return None
        self.should_recombine = self.crossover.pays_within(seconds)
        if (unit := common_weight(self.problem.spins)) is None:
            return None
        packed = PackedModel(self.problem, device, unit)
        # The best of many chains leads the rest by about √n, and a longer chain by about n.
        sweeps = seconds / packed.proposal_seconds / self.sweep
        packed.should_recombine = self.should_recombine or sweeps > self.sweep / 2
        return PackedEngine(packed, budget) if packed.should_recombine or is_many else None

    def starts(self, chains: range, seed: int) -> Tensor:
        return self.from_bits(random_bits(seed, chains, self.sweep, self.device))

    def energies(self, states: Tensor) -> Tensor:
        energies = torch.empty(len(states), dtype=torch.float64, device=states.device)
        launch(_add_fields, EnergySums(self.all_clear, self.flips.units, energies), states)
        return energies + self.tables.form.offset

    def bits(self, states: Tensor) -> Tensor:
        return states[:, : self.sweep] & 1

    def from_bits(self, bits: Tensor) -> Tensor:
        states = self.all_clear.repeat(len(bits), 1)
        launch(_set_bits, Encoding(self.moves, bits.to(torch.int8).contiguous()), states)
        return states


def random_bits(seed: int, chains: range, size: int, device: torch.device) -> Tensor:
    """`[chains, size]` booleans."""
    words = keyed_integers(seed, chains, -(-size // 32)).to(device).int()
    bits = words[:, :, None] >> torch.arange(32, dtype=torch.int32, device=device) & 1
    return bits.flatten(1)[:, :size].bool()


class Encoding(NamedTuple):
    moves: Any
    bits: Array  # [chains, sites]


@rule
def _set_bits(job: Encoding, state: Array, chain: int, worker: int) -> None:
    for site in range(job.bits.shape[1]):
        if job.bits[chain, site]:
            set_bit(job.moves, state, site)
            sync()


@method
def set_bit(moves: Any, state: Array, site: int) -> None:
    moves.set_bit(state, site)


class EnergySums(NamedTuple):
    all_clear: Array
    units: Array
    energies: Array


@rule
def _add_fields(job: EnergySums, state: Array, chain: int, worker: int) -> None:
    """Task: a set bit's field holds its linear term, and couplings that two fields share.

    One lane adds, so that devices agree.
    """
    if lane() == 0:
        total = 0.0
        for site in range(job.units.shape[0] - 1):
            packed = i64(state[u64(site)])
            twice = (packed >> 1) + (job.all_clear[u64(site)] >> 1)
            total += float(twice * (packed & 1)) * job.units[u64(site)]
        job.energies[chain] = total / 2
