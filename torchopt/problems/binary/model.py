"""Binary problems on the fused engine."""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from torchopt.annealing import costs
from torchopt.annealing.engines.fused.model import FusedModel, apply
from torchopt.kernels.draws import keyed_integers
from torchopt.kernels.jobs import map_tensors
from torchopt.kernels.lanes import Array, i64, lane, sync, u64
from torchopt.kernels.launch import launch
from torchopt.kernels.rules import rule

if TYPE_CHECKING:
    from torchopt.problems.binary.problem import BinaryProblem


class FlipModel(FusedModel):
    def __init__(self, problem: "BinaryProblem", device: torch.device, exact: bool) -> None:
        tables, span = problem.tables, problem.temperatures
        self.tables, self.low, self.device = tables, problem.low, device
        moves = tables.cpu_moves() if device.type == "cpu" else tables.moves
        self.moves = map_tensors(lambda tensor: tensor.to(device), moves)
        self.all_clear = tables.all_clear.to(device)
        self.in_order = not exact
        # If a sweep made every free flip, two domain walls could chase each other round a cycle
        # for ever. So one in 32 is refused, except in runs, where that would cost a tenth.
        self.in_runs = self.in_order and tables.run_length >= 8 and not tables.has_cycle
        self.variants = 32 if self.in_order and not self.in_runs else 1
        self.sweep, self.sites = tables.size, tables.size + exact
        self.hot, self.cold = span.hot, span.cold
        self.ample_sweeps = 20.0 * tables.size
        self.proposal_seconds = costs.binary_proposal(tables.degree)

    def starts(self, chains: range, seed: int) -> Tensor:
        return self._with_fields(random_bits(seed, chains, self.sweep, self.device))

    def energies(self, states: Tensor) -> Tensor:
        energies = torch.empty(len(states), dtype=torch.float64, device=states.device)
        launch(_add_fields, EnergySums(self.all_clear, self.moves.units, energies), states)
        return energies + self.tables.form.offset

    def encode(self, solutions: Tensor) -> Tensor:
        return self._with_fields((solutions > 0)[:, self.tables.order.to(self.device)])

    def decode(self, states: Tensor) -> Tensor:
        bits = (states[:, self.tables.places.to(states.device)] & 1).long()
        return bits.mul_(2).sub_(1) if self.low else bits

    def _with_fields(self, bits: Tensor) -> Tensor:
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
            apply(job.moves, state, (site, 1))
            sync()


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
