"""`Rules`: a user's own move, as three plain functions of one state."""

import itertools
import math
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor.calibration import few
from torchopt.compiler.plain import (
    arguments_code,
    as_fields,
    compilable,
    plain_epsilon,
    state_code,
)
from torchopt.compiler.programs import LIBRARIES, Compiled, generated
from torchopt.kernels.rules import as_rule
from torchopt.problems.energy.penalised import EnergyModel
from torchopt.problems.energy.problem import Energy
from torchopt.problems.energy.proposals import Move
from torchopt.problems.energy.proposals.starts import Initial
from torchopt.problems.functions import require_callable
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError, whole_number

CHECKED_MOVES = 64
PROGRAM = """
class UsersRules(NamedTuple):
    args: Any
    shape: Any
    choices: Any
    rests: bool

    def refresh(self, work):
        work[5][0] = {sign} * total(work[0], work[3], self.shape, self.args)

    def attempt(self, work, kind, site, bits):
        for place in range(len(self.choices)):
            work[3][place] = below(draw(bits, place) if place else bits, self.choices[place])
        if self.rests and below(draw(bits, 0), 16) == 0:
            return 0
        change = difference(work[0], work[3], self.shape, self.args)
        work[5][0] = work[7][0] + {sign} * change
        return i64(abs(change) < math.inf)

    def skip_refused(self, work, weights, rises, now):
        return now[1]

    def conclude(self, work, count, is_accepted):
        if is_accepted:
            apply(work[0], work[3], self.shape, self.args)
"""


class Rules(Energy):
    """Minimise with a move of your own, whose change of energy you can find quickly.

    The functions take one state as a NumPy array, and are compiled by Numba. A move is one random
    whole number for each of `moves`: with `moves=(n, k)`, an `i` below n and a `j` below k.

    Args:
        energy: `energy(state, *args)`, from scratch.
        difference: `difference(state, i, j, *args)`: the energy after the move less that before
            it, or infinity to forbid it. It must leave the state alone.
        apply: `apply(state, i, j, *args)` makes the move, in place.
        initial: `initial(chains, generator) -> states`, as for `Energy`.
        args: The problem's data. New data of the same types needs no new compilation.
    """

    def __init__(
        self,
        energy: Callable[..., Any],
        difference: Callable[..., Any],
        apply: Callable[..., Any],
        initial: Initial,
        *,
        moves: int | tuple[int, ...],
        maximize: bool = False,
        args: tuple[Any, ...] = (),
        name: str = "",
    ) -> None:
        super().__init__(
            energy, self._propose, initial, maximize=maximize, batched=False, args=args, name=name
        )
        self.difference = require_callable("difference", difference)
        self.apply = require_callable("apply", apply)
        self.moves = tuple(
            whole_number("moves", count, 1, 2**31 - 1) for count in np.atleast_1d(moves).tolist()
        )

    def code(self) -> dict[str, Any]:
        own = {"difference": self.difference, "apply": self.apply, "moves": self.moves}
        return super().code() | {"propose": own}

    def _propose(self, states: Tensor, source: Generator) -> Move:
        """The same move, for the tensor engine."""
        rows, args = states.numpy(force=True).copy(), self._args(CPU)
        draws = torch.rand(len(rows), len(self.moves), generator=source, device=source.device)
        moves = (draws.cpu().numpy() * self.moves).astype(int).tolist()
        for row, move in zip(rows, moves, strict=True):
            if abs(self.difference(row, *move, *args)) < math.inf:
                self.apply(row, *move, *args)
        return Move(torch.from_numpy(rows).to(states.device))

    def model(self, home: torch.device, device: torch.device, exact: bool) -> EnergyModel:
        self._check_moves()
        return super().model(home, device, exact)

    def _check_moves(self) -> None:
        """In Python, where a wrong index is an error: the extreme moves, and then random ones."""
        state, source = self._examples[0].numpy().copy(), np.random.default_rng(0)
        extremes = itertools.product(*((count - 1, 0) for count in self.moves))
        drawn = source.integers(self.moves, size=(few(CHECKED_MOVES, state.size), len(self.moves)))
        moves = [*itertools.islice(extremes, 16), *drawn.tolist()]
        energy = self._called("energy", self.function, state.copy(), ())
        for move in map(tuple, moves):
            before = state.copy()
            claimed = self._called("difference", self.difference, state, move)
            if not np.array_equal(state, before):
                raise InputError(
                    f"difference changed the state for the move {move}; leave that to apply"
                )
            if abs(claimed) < math.inf:
                self._called("apply", self.apply, state, move)
                earlier, energy = energy, self._called("energy", self.function, state.copy(), ())
                is_rounded = isinstance(energy, float | np.floating)
                slack = 1e-5 * abs(claimed) + 1e-6 * (abs(energy) + abs(earlier)) * is_rounded
                if abs(energy - earlier - claimed) > slack:
                    raise InputError(
                        f"difference gave {claimed:.9g} for the move {move}, but apply takes the "
                        f"energy from {earlier:.9g} to {energy:.9g}"
                    )

    def _called(self, role: str, function: Any, state: Any, move: tuple[int, ...]) -> Any:
        try:
            value = function(state, *move, *self._args(CPU))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            users = [frame for frame in frames if not frame.filename.startswith(LIBRARIES)]
            where = f" at {Path(users[-1].filename).name}, line {users[-1].lineno}" if users else ""
            where += f", on the move {move}" if move else ""
            raise InputError(f"{role} failed{where}: {type(error).__name__}: {error}") from None
        if role != "apply" and (value is None or np.ndim(value)):
            raise InputError(f"{role} must give one number, not {type(value).__name__}")
        return value

    def _has_compiled_moves(self) -> bool:
        return True

    def compiled(self, model: EnergyModel, exact: bool) -> Compiled:
        state, args = self._examples[0], self._args(CPU)
        move = "".join(f", i64(log[{place}])" for place in range(len(self.moves)))
        rules = {}
        functions = {"total": self.function, "difference": self.difference, "apply": self.apply}
        for name, function in functions.items():
            call = f"f({state_code(state)}{move * (name != 'total')}{arguments_code(args)})"
            source = f"def {name}(new, log, shape, args):\n    return {call}\n"
            rules[name] = as_rule(generated(source, name, f=compilable(function)), allocates=True)
        kind = generated(PROGRAM.format(sign=self.sign), "UsersRules", **rules)
        shape, choices = (*state.shape, state.numel()), torch.tensor(self.moves, device=CPU)
        program = kind(as_fields(args), shape, choices, exact)
        dtype = torch.float64 if state.is_floating_point() else torch.int64
        epsilon = plain_epsilon(model.objective, state)
        return Compiled(program, dtype, state.numel(), math.prod(self.moves), epsilon=epsilon)

    def without_compiling(self, reason: str) -> NoReturn:
        raise InputError(f"these rules cannot be used: {reason}") from None
