"""`Energy`: any states, a batched energy, and a proposal."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory, Move, Proposal, TensorModel
from torchopt.annealing.engines.tensor.calibration import few
from torchopt.annealing.engines.tensor.model import working_on
from torchopt.problems.functions import (
    TRIAL_CHAINS,
    Batched,
    FunctionProblem,
    one_each,
    require_callable,
)
from torchopt.problems.proposals import Initial, ReadyMade
from torchopt.runtime.arrays import as_numbers
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import generator

Propose = Callable[[Tensor, Generator], Tensor | Move]
NULL_SHARE = 1 / 16  # of the exact steps with a user's proposal, which alone may be periodic


class Energy(FunctionProblem):
    """Minimise a function of states of any shape and dtype. Everything is batched over chains.

    Args:
        energy: `energy(states) -> [chains]`, or an `nn.Module`. NaN and +inf forbid a state.
        propose: `propose(states, generator) -> states`, or one of `torchopt.proposals`. To give a
            Hastings correction or a cheap difference of energy, return a `proposals.Move`.
        initial: `initial(chains, generator) -> states`.
    """

    def __init__(
        self, energy: Batched, propose: Propose, initial: Initial, *, name: str = ""
    ) -> None:
        super().__init__("energy", energy, False, name)
        self.propose = require_callable("propose", propose)
        self.initial = require_callable("initial", initial)

    def as_solutions(self, given: Any) -> Tensor:
        examples = self._examples
        shape, dtype = examples.shape[1:], examples.dtype
        if not isinstance(given, Tensor):
            given = torch.from_numpy(as_numbers("a state", given))
        rows = given.detach().cpu()
        rows = rows[None] if rows.shape == shape else rows
        if rows.shape[1:] != shape or not rows.ndim or not len(rows):
            raise InputError(f"a state must have the shape {list(shape)}, not {list(given.shape)}")
        states = rows.to(dtype, copy=True)
        if not (dtype.is_floating_point or dtype.is_complex or states.to(rows.dtype).equal(rows)):
            raise InputError(f"a state must hold values that {dtype} can, as `initial` gives")
        if isinstance(self.propose, ReadyMade):
            self.propose.check(states, examples)
        return states

    def tensor_model(self, device: torch.device, exact: bool) -> TensorModel:
        def starts(chains: range, seed: int) -> Tensor:
            return self._draw(len(chains), generator(seed, chains.start, device=device))

        states = self._trial_states(device).to(device)
        energy, proposal = self.energy_on(device), self.propose
        if isinstance(proposal, ReadyMade):
            proposal.check(states, states)
        else:
            proposal = _UsersProposal(proposal, exact)
        model = TensorModel(
            energy,
            proposal,
            starts,
            device=device,
            sweep=max(states[0].numel(), 1),
            foreign=(energy.function, self.propose),
        )
        _try_moves(model, states)
        self._home = device
        return model

    def contents(self) -> tuple[Any, ...]:
        return _describe(self._examples), self.fingerprint(self._draw_examples)

    def code(self) -> dict[str, Any]:
        return super().code() | {"propose": self.propose, "initial": self.initial}

    @cached_property
    def _examples(self) -> Tensor:
        return self._draw_examples()

    def _draw_examples(self) -> Tensor:
        with suppress(RuntimeError):  # the CPU first, so that they are the same for every run
            return self._trial_states(CPU).cpu()
        return self.somewhere(self._trial_states)

    def _trial_states(self, device: torch.device) -> Tensor:
        size = self._draw(2, generator(0, device=device))[0].numel()
        return self._draw(few(TRIAL_CHAINS, size), generator(0, device=device))

    def _draw(self, chains: int, source: Generator) -> Tensor:
        with working_on(source.device):
            states = self.initial(chains, source)
        if not isinstance(states, Tensor) or states.shape[:1] != (chains,):
            raise InputError(
                f"initial({chains}, generator) must give a tensor of shape [{chains}, ...], "
                f"not {_describe(states)}"
            )
        return states.detach()

    def __repr__(self) -> str:
        return f"<Energy {self.name!r}>"


class _UsersProposal(Proposal):
    """It takes a generator, so all of it runs in `draw`, on a copy of the states."""

    def __init__(self, propose: Propose, exact: bool) -> None:
        self.propose, self.exact = propose, exact

    def draw(self, states: Tensor, generator: Generator) -> Move:
        given = self.propose(states.clone(), generator)
        proposed, log_ratio, delta = given if isinstance(given, Move) else Move(given)
        if _describe(proposed) != _describe(states):
            raise InputError(
                f"propose must give {_describe(states)}, like the states that it was given, "
                f"or a proposals.Move of them; it gave {_describe(proposed)}"
            )
        if log_ratio is not None:
            log_ratio = one_each("log_ratio", log_ratio, states)
        if delta is not None:
            delta = one_each("delta", delta, states)
        if self.exact:
            luck = torch.empty(len(states), dtype=torch.float32, device=states.device)
            refusal = (luck.uniform_(generator=generator) >= NULL_SHARE).double().log()
            log_ratio = refusal if log_ratio is None else log_ratio + refusal
        return Move(proposed, log_ratio, delta)

    def move(self, states: Tensor, noise: Move, memory: Memory) -> Move:
        return noise


def _try_moves(model: TensorModel, states: Tensor) -> None:
    """Call each function before the run, and hold any `delta` to the energy itself."""
    source, energies = generator(0, device=model.device), model.energies(states)
    for _ in range(8):
        with working_on(model.device):
            move = model.proposal.move(states, model.proposal.draw(states, source), {})
        if move.delta is None:
            return
        states, before, energies = move.states.clone(), energies, model.energies(move.states)
        sizes = (before.abs() + energies.abs()).nan_to_num(posinf=0.0)
        error = (move.delta - (energies - before)).abs()
        wrong = error.isfinite() & (error > 1e-5 * sizes.max() + 1e-2 * move.delta.abs())
        if wrong.any():
            row = int(wrong.int().argmax())
            raise InputError(
                f"propose gave a delta of {float(move.delta[row]):.9g} for a move that takes the "
                f"energy from {float(before[row]):.9g} to {float(energies[row]):.9g}"
            )


def _describe(value: Any) -> str:
    if not isinstance(value, Tensor):
        return f"a {type(value).__name__}"
    return f"a {value.dtype} tensor of shape {list(value.shape)} on {value.device}"
