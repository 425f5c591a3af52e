"""Build states, which hold each bit with its field, and compute their energies."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchopt.kernels.jit import device_function, method
from torchopt.kernels.lanes import Array, i64, lane, lanes, sync, u64
from torchopt.kernels.launch import launch

PARTS = 32  # of the sum of a state's fields: one for each lane of a warp


def states_of(bits: Tensor, moves: Any, all_clear: Tensor) -> Tensor:
    """Return the states that `moves` reach from `all_clear` by setting `[chains, sites]` bits."""
    states = all_clear.repeat(len(bits), 1)
    launch(_set_bits, Encoding(moves, bits.to(torch.int8).contiguous()), states)
    return states


def energies_of(states: Tensor, units: Tensor, all_clear: Tensor) -> Tensor:
    """Return by how much the energy of each state exceeds that of `all_clear`."""
    energies = torch.empty(len(states), dtype=torch.float64, device=states.device)
    partial_sums = energies.new_zeros(len(states), PARTS)
    launch(_add_fields, EnergySums(all_clear, units, partial_sums, energies), states)
    return energies


class Encoding(NamedTuple):
    moves: Any
    bits: Array  # [chains, sites]


@device_function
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
    partial_sums: Array
    energies: Array


@device_function
def _add_fields(job: EnergySums, state: Array, chain: int, worker: int) -> None:
    """Compute a state's energy from the fields of its set bits.

    On every device a site goes to the same partial sum, so that they all round alike.
    """
    partial_sums = job.partial_sums[chain]
    for site in range(lane(), len(job.units) - 1, lanes()):
        packed = i64(state[u64(site)])
        twice = (packed >> 1) + (job.all_clear[u64(site)] >> 1)
        partial_sums[u64(site & PARTS - 1)] += float(twice * (packed & 1)) * job.units[u64(site)]
    sync()
    total = 0.0
    for part in range(PARTS):
        total += partial_sums[part]
    job.energies[chain] = total / 2
