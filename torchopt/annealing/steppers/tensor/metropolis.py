"""One Metropolis step of all the chains, in place, without a look at any value from the host."""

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
    accepted: Tensor  # [chains], counts
    invalid: Tensor  # [chains], counts of proposed states with a NaN or +inf energy
    memory: Memory

    @classmethod
    def trial(cls, model: TensorModel, states: Tensor) -> "Chains":
        """Chains at temperature 0 on a copy of `states`, for measurements."""
        energies = as_energies(model.energy(states))
        accepted, invalid = (torch.zeros_like(energies, dtype=torch.int64) for _ in range(2))
        memory = model.proposal.new_memory(states)
        return cls(states.clone(), energies, torch.zeros_like(energies), accepted, invalid, memory)

    def copy(self) -> "Chains":
        states, energies, temperatures, accepted, invalid = (part.clone() for part in self[:-1])
        memory = {name: part.clone() for name, part in self.memory.items()}
        return Chains(states, energies, temperatures, accepted, invalid, memory)


Decide = Callable[[TensorModel, Chains, Any, Tensor, bool], Tensor]


def decide(model: TensorModel, chains: Chains, noise: Any, uniform: Tensor, adapt: bool) -> Tensor:
    """The part of a step that draws nothing. It returns the energies of the proposed states."""
    states, energies = chains.states, chains.energies
    move = model.proposal.move(states, noise, chains.memory)
    proposed = as_energies(
        model.energy(move.states) if move.delta is None else energies + move.delta
    )
    slack = -uniform.log() if move.log_ratio is None else move.log_ratio - uniform.log()
    invalid = proposed == math.inf
    accepted = (proposed - energies <= chains.temperatures * slack) & ~invalid
    accepted |= energies == math.inf  # a chain that began in a forbidden state wanders out of it
    before = energies.clone()
    overwrite_rows(accepted, (states, move.states), (energies, proposed))
    chains.accepted.add_(accepted)
    chains.invalid.add_(invalid)
    if adapt:
        model.proposal.learn(chains.memory, Attempt(noise, move.states, proposed, accepted, before))
    return proposed


def step(
    model: TensorModel,
    chains: Chains,
    generator: torch.Generator,
    adapt: bool,
    decide: Decide = decide,
) -> Tensor:
    noise = model.proposal.draw(chains.states, generator)
    uniform = torch.empty_like(chains.energies).uniform_(generator=generator)
    return decide(model, chains, noise, uniform, adapt)
