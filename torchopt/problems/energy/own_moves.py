"""A user's own `propose` function, as a proposal of the tensor engine."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from torchopt.annealing.steppers.tensor import Memory, Move, Proposal, TensorModel
from torchopt.annealing.steppers.tensor.model import working_on
from torchopt.problems.functions import one_each
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import generator

Propose = Callable[[Tensor, Generator], Tensor | Move]
NULL_SHARE = 1 / 16  # of the exact steps, which are left out since the proposal may be periodic


class UsersProposal(Proposal):
    """Call a user's function on a copy of the states, in `draw` since it takes a generator."""

    def __init__(self, propose: Propose, exact: bool, sign: float, is_penalised: bool) -> None:
        self.propose, self.exact, self.sign, self.is_penalised = propose, exact, sign, is_penalised

    def draw(self, states: Tensor, generator: Generator) -> Move:
        given = self.propose(states.clone(), generator)
        proposed, log_ratio, delta = given if isinstance(given, Move) else Move(given)
        if describe(proposed) != describe(states):
            raise InputError(
                f"propose must give {describe(states)}, like the states that it was given, "
                f"or a proposals.Move of them; it gave {describe(proposed)}"
            )
        if log_ratio is not None:
            log_ratio = one_each("log_ratio", log_ratio, states)
        if delta is not None:
            delta = None if self.is_penalised else self.sign * one_each("delta", delta, states)
        if self.exact:
            uniform = torch.empty(len(states), dtype=torch.float32, device=states.device)
            refusal = (uniform.uniform_(generator=generator) >= NULL_SHARE).double().log()
            log_ratio = refusal if log_ratio is None else log_ratio + refusal
        return Move(proposed, log_ratio, delta)

    def move(self, states: Tensor, noise: Move, memory: Memory) -> Move:
        return noise


def check_proposal(model: TensorModel, states: Tensor) -> None:
    """Call the proposal before the run, and compare any `delta` with the energy itself."""
    source = generator(0, device=states.device)
    for _ in range(8):
        with working_on(states.device):
            noise, memory = model.proposal.draw(states, source), model.proposal.new_memory(states)
            move = model.proposal.move(states, noise, memory)
        if move.delta is None:
            return
        before, energies = model.energies(states), model.energies(states := move.states.clone())
        sizes = (before.abs() + energies.abs()).nan_to_num(posinf=0.0)
        error = (move.delta - (energies - before)).abs()
        wrong = error.isfinite() & (error > 1e-5 * sizes.max() + 1e-2 * move.delta.abs())
        if wrong.any():
            row = int(wrong.int().argmax())
            raise InputError(
                f"propose gave a delta of {float(move.delta[row]):.9g} for a move that takes the "
                f"energy from {float(before[row]):.9g} to {float(energies[row]):.9g}"
            )


def describe(value: Any) -> str:
    """Say what a user's function gave, for an error message."""
    if not isinstance(value, Tensor):
        return f"a {type(value).__name__}"
    return f"a {value.dtype} tensor of shape {list(value.shape)} on {value.device}"
