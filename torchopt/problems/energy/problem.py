"""`Energy`: any states, a batched energy, and a proposal."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.base import Engine
from torchopt.annealing.engines.tensor import Memory, Move, Proposal
from torchopt.annealing.engines.tensor.calibration import few
from torchopt.annealing.engines.tensor.model import working_on
from torchopt.problems.energy.penalised import EnergyModel
from torchopt.problems.energy.proposals.base import ReadyMade
from torchopt.problems.energy.proposals.starts import Initial
from torchopt.problems.functions import (
    TRIAL_CHAINS,
    Batched,
    FunctionProblem,
    one_each,
    require_callable,
)
from torchopt.runtime.arrays import as_numbers
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError, choose
from torchopt.runtime.progress import notice
from torchopt.runtime.seeds import generator

if TYPE_CHECKING:
    from torchopt.compiler.programs import Compiled

Propose = Callable[[Tensor, Generator], Tensor | Move]
NULL_SHARE = 1 / 16  # of the exact steps with a user's proposal, which alone may be periodic


class Energy(FunctionProblem):
    """Minimise a function of states of any shape and dtype.

    With a ready-made proposal it is compiled, and a move recomputes only the terms that it changes.

    Args:
        energy: `energy(states, *args) -> [chains]`, or an `nn.Module`. NaN and +inf forbid a state.
        propose: One of `torchopt.proposals`, or `propose(states, generator) -> states`. To give a
            Hastings correction or a cheap difference of energy, return a `proposals.Move`.
        initial: `initial(chains, generator) -> states`.
        constraints: Functions by name, called as `energy` is. Each gives numbers of any shape, all
            of which must be at most 0; True is a violation.
        batched: If false, the functions are plain Python, and take one state as a NumPy array.
    """

    def __init__(
        self,
        energy: Batched,
        propose: Propose,
        initial: Initial,
        *,
        maximize: bool = False,
        constraints: Mapping[str, Batched] | None = None,
        batched: bool = True,
        args: tuple[Any, ...] = (),
        name: str = "",
    ) -> None:
        super().__init__(
            "energy", energy, maximize, name, constraints=constraints, batched=batched, args=args
        )
        self.propose = require_callable("propose", propose)
        self.initial = require_callable("initial", initial)
        self.quantity = "value" if maximize else "energy"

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

    def tensor_model(self, device: torch.device, exact: bool) -> EnergyModel:
        return self.model(device, device, exact)

    def own_engine(self, engine: str, device: torch.device, **options: Any) -> Engine | None:
        if not choose("engine", engine, {"auto": True, "fused": True, "tensor": False}):
            return None
        if engine == "auto" and not self._has_compiled_moves():
            return None
        from torchopt.problems.energy.compiled.opening import open_compiled_engine

        return open_compiled_engine(self, engine == "fused", device, **options)

    def compiled(self, model: EnergyModel, exact: bool) -> "Compiled":
        """The program of the fused engine. It raises `NotCompilableError` if there is none."""
        from torchopt.problems.energy.compiled.energies import compile_energy

        return compile_energy(model, exact)

    def without_compiling(self, reason: str) -> None:
        """Hear that the run is going to the tensor engine."""
        notice(f"the energy is not compiled, and runs on the tensor engine: {reason}")

    def _has_compiled_moves(self) -> bool:
        return isinstance(self.propose, ReadyMade)

    def model(self, home: torch.device, device: torch.device, exact: bool) -> EnergyModel:
        """For chains on `device`, whose starts and energies are found on `home`."""

        def starts(chains: range, seed: int) -> Tensor:
            return self._draw(len(chains), generator(seed, chains.start, device=home))

        states, proposal = self._trial_states(home).to(home), self.propose
        if isinstance(proposal, ReadyMade):
            proposal.check(states, states)
        else:
            proposal = _UsersProposal(proposal, exact, self.sign, bool(self.constraints))
        functions = self.energy_on(home), self.violations_on(home)
        model = EnergyModel(*functions, proposal, starts, states, device)
        _try_moves(model, states)
        self._home = home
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
        states = torch.from_numpy(states) if isinstance(states, np.ndarray) else states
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

    def __init__(self, propose: Propose, exact: bool, sign: float, is_penalised: bool) -> None:
        self.propose, self.exact, self.sign, self.is_penalised = propose, exact, sign, is_penalised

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
            delta = None if self.is_penalised else self.sign * one_each("delta", delta, states)
        if self.exact:
            uniform = torch.empty(len(states), dtype=torch.float32, device=states.device)
            refusal = (uniform.uniform_(generator=generator) >= NULL_SHARE).double().log()
            log_ratio = refusal if log_ratio is None else log_ratio + refusal
        return Move(proposed, log_ratio, delta)

    def move(self, states: Tensor, noise: Move, memory: Memory) -> Move:
        return noise


def _try_moves(model: EnergyModel, states: Tensor) -> None:
    """Call the proposal before the run, and hold any `delta` to the energy itself."""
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


def _describe(value: Any) -> str:
    if not isinstance(value, Tensor):
        return f"a {type(value).__name__}"
    return f"a {value.dtype} tensor of shape {list(value.shape)} on {value.device}"
