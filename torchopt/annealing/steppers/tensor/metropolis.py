"""Make one Metropolis step of all the chains in place, without waiting for the device."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchopt.annealing.population import overwrite_rows
from torchopt.annealing.steppers.tensor.model import Attempt, Memory, TensorModel, as_energies


class Chains(NamedTuple):
    """All that a step reads and writes. A CUDA graph holds these tensors' addresses."""

    states: Tensor
    energies: Tensor
    temperatures: Tensor  # [chains]
    ties: Tensor  # [chains], the largest rise of energy that counts as none
    accepted: Tensor  # [chains], counts
    uphill: Tensor  # [chains], counts of the accepted moves that raised the energy
    invalid: Tensor  # [chains], counts of proposed states with a NaN or +inf energy
    memory: Memory

    @classmethod
    def trial(cls, model: TensorModel, states: Tensor) -> "Chains":
        """Return chains at temperature 0 on a copy of `states`, for measurements."""
        energies = as_energies(model.energy(states))
        return cls.of(states.clone(), energies, model.proposal.new_memory(states))

    @classmethod
    def of(cls, states: Tensor, energies: Tensor, memory: Memory) -> "Chains":
        """Return chains at temperature 0 that change `states` and `energies` in place."""
        temperatures, ties = (torch.zeros_like(energies) for _ in range(2))
        accepted, uphill, invalid = (torch.zeros_like(ties, dtype=torch.int64) for _ in range(3))
        return cls(states, energies, temperatures, ties, accepted, uphill, invalid, memory)

    def copy(self) -> "Chains":
        """Return chains that share no tensor with these."""
        memory = {name: part.clone() for name, part in self.memory.items()}
        return Chains._make([*(part.clone() for part in self[:-1]), memory])


Decide = Callable[[TensorModel, Chains, Any, Tensor, bool], Tensor]


def decide(model: TensorModel, chains: Chains, noise: Any, uniform: Tensor, adapt: bool) -> Tensor:
    """Propose and accept moves, given the random numbers, and return the proposed energies."""
    states, energies = chains.states, chains.energies
    move = model.proposal.move(states, noise, chains.memory)
    proposed = as_energies(
        model.energy(move.states) if move.delta is None else energies + move.delta
    )
    slack = -uniform.log() if move.log_ratio is None else move.log_ratio - uniform.log()
    invalid, rise = proposed == math.inf, proposed - energies
    accepted = (rise <= chains.temperatures * slack) & ~invalid
    accepted |= energies == math.inf  # a chain that began in a forbidden state wanders out of it
    before = energies.clone()
    overwrite_rows(accepted, (states, move.states), (energies, proposed))
    chains.accepted.add_(accepted)
    chains.invalid.add_(invalid)
    is_uphill = accepted & (rise > chains.ties)
    if adapt:
        attempt = Attempt(noise, move.states, proposed, accepted, before)
        if (counts := model.proposal.learn(chains.memory, attempt)) is not None:
            is_uphill &= counts
    chains.uphill.add_(is_uphill)
    return proposed


def step(
    model: TensorModel,
    chains: Chains,
    generator: torch.Generator,
    adapt: bool,
    decide: Decide = decide,
) -> Tensor:
    """Propose a move in every chain, accept or refuse each, and return the proposed energies."""
    noise = model.proposal.draw(chains.states, generator)
    uniform = torch.empty_like(chains.energies).uniform_(generator=generator)
    return decide(model, chains, noise, uniform, adapt)
