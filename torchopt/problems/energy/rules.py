"""`Rules`: a user's own move, as three plain functions of one state."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.annealing.steppers.tensor.calibration import trial_count
from torchopt.compiler.changes import LISTED, NONE
from torchopt.compiler.errors import users_frame
from torchopt.compiler.plain import compile_differences
from torchopt.kernels.draws import below, draw
from torchopt.kernels.lanes import Array, i64
from torchopt.problems.energy.compiled.chains import Recipe
from torchopt.problems.energy.model import EnergyModel
from torchopt.problems.energy.problem import Energy
from torchopt.problems.energy.proposals.starts import Initial
from torchopt.problems.functions import require_callable
from torchopt.problems.proposals import Move
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError, whole_number

CHECKED_MOVES = 64
REST_ONE_IN = 16  # of the steps, when sampling: a chain that always moves may be periodic
SYMMETRY_MOVES = 24  # whose ways there and back are counted before sampling
SYMMETRY_TRIES = 50_000  # about how many moves may be tried for that


class DrawnBits(NamedTuple):
    """Describes a user's move by its random bits, as a list of no sites: `apply` makes it."""

    rests: bool

    SAVED = ()  # type: ignore[misc]

    def choose_option(self, chain: int, bits: int) -> int:
        return 0

    def draw_move(
        self,
        chain: int,
        option: int,
        state: Array,
        sites: Array,
        values: Array,
        site: int,
        bits: int,
    ) -> tuple[int, int, int, float, float]:
        is_rest = self.rests and below(draw(bits, 0), REST_ONE_IN) == 0
        return i64(NONE if is_rest else LISTED), i64(0), i64(bits), 0.0, 0.0

    def note_accepted(self, chain: int, option: int, move: Any, state: Array) -> float:
        return 1.0

    def reset_moves(self, chain: int, state: Array) -> None:
        pass

    def tally(
        self, chain: int, option: int, steps: int, accepted: int, gain: float, effort: float
    ) -> None:
        pass

    def adapt_moves(self, chain: int, steps: int, beta: float) -> None:
        pass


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
        moves: How many values each of a move's numbers can take. For `sample`, each move must be
            as likely as its reverse, which is checked beforehand.
        maximize: Whether to seek the largest value.
        args: The problem's data. New data of the same types needs no new compilation.
        name: What to call the problem in reports.

    Example:
        >>> def flip(bits, i):
        ...     bits[i] = 1 - bits[i]
        >>> count = to.Rules(
        ...     lambda bits: bits.sum(),
        ...     lambda bits, i: 1 - 2 * bits[i],
        ...     flip,
        ...     to.proposals.random_bits(8),
        ...     moves=8,
        ... )
        >>> to.anneal(count, steps=200, chains=4, seed=0, engine="tensor").value
        0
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
        """Make the same move for the tensor engine."""
        rows, args = states.numpy(force=True).copy(), self._args(CPU)
        draws = torch.rand(len(rows), len(self.moves), generator=source, device=source.device)
        moves = (draws.cpu().numpy() * self.moves).astype(int).tolist()
        for row, move in zip(rows, moves, strict=True):
            if abs(self.difference(row, *move, *args)) < math.inf:
                self.apply(row, *move, *args)
        return Move(torch.from_numpy(rows).to(states.device))

    def model(
        self, home: torch.device, device: torch.device, exact: bool, seconds: float | None = None
    ) -> EnergyModel:
        self._check_moves()
        if exact:
            self._check_symmetry()
        return super().model(home, device, exact, seconds)

    def _check_moves(self) -> None:
        """Hold `difference` to `energy` and `apply`, for the extreme moves and random ones."""
        state, source = self._examples[0].numpy().copy(), np.random.default_rng(0)
        extremes = itertools.product(*((count - 1, 0) for count in self.moves))
        drawn = source.integers(
            self.moves, size=(trial_count(CHECKED_MOVES, state.size), len(self.moves))
        )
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

    def _check_symmetry(self) -> None:
        """Refuse to sample if, along a short walk, a move has more ways there than back."""
        state, source = self._examples[0].numpy().copy(), np.random.default_rng(0)
        is_exhaustive, tries = math.prod(self.moves) <= SYMMETRY_TRIES, 0
        for move in source.integers(self.moves, size=(SYMMETRY_MOVES, len(self.moves))).tolist():
            after = self._after(state, move)
            if np.array_equal(after, state) or tries > SYMMETRY_TRIES:
                continue
            every = itertools.product(*map(range, self.moves))
            others = list(every if is_exhaustive else self._similar(move))
            there, back = (
                sum(np.array_equal(self._after(a, other), b) for other in others)
                for a, b in ((state, after), (after, state))
            )
            if there != back and (is_exhaustive or not back):
                raise InputError(
                    "sampling needs each move to be as likely as its reverse, but for the move "
                    f"{tuple(move)} the ways found are {there} there and {back} back; Energy "
                    "takes such moves, as a proposal that gives Move(log_ratio=...)"
                )
            state, tries = after, tries + 2 * len(others)

    def _similar(self, move: list[int]) -> Iterable[tuple[int, ...]]:
        """Return the moves with these numbers in any order, and at most one of them replaced."""

        def choices(number: int, count: int) -> Iterable[int]:
            is_few = count <= SYMMETRY_TRIES
            return range(count) if is_few else (number, count - 1 - number, -number % count)

        similar = {
            (*order[:place], number, *order[place + 1 :])
            for order in itertools.islice(itertools.permutations(move), 6)
            for place, count in enumerate(self.moves)
            for number in choices(order[place] % count, count)
        }
        return [each for each in similar if all(map(int.__lt__, each, self.moves))]

    def _after(self, state: Array, move: Iterable[int]) -> Array:
        """Return the state that a move leads to, which is `state` if the move is forbidden."""
        after, numbers = state.copy(), tuple(move)
        if abs(self._called("difference", self.difference, after, numbers)) < math.inf:
            self._called("apply", self.apply, after, numbers)
        return after

    def _called(self, role: str, function: Any, state: Any, move: tuple[int, ...]) -> Any:
        try:
            value = function(state, *move, *self._args(CPU))
        except Exception as error:
            where = users_frame(error)[1]
            where += f", on the move {move}" if move else ""
            raise InputError(f"{role} failed{where}: {type(error).__name__}: {error}") from None
        if role != "apply" and (value is None or np.ndim(value)):
            raise InputError(f"{role} must give one number, not {type(value).__name__}")
        return value

    def _has_compiled_moves(self) -> bool:
        return True

    def compile(self, model: EnergyModel, exact: bool) -> Recipe:
        functions, state = (self.function, self.difference, self.apply), self._examples[0]
        compiled = compile_differences(functions, state, self._args(CPU), self.sign, self.moves)
        kinds, count = frozenset([LISTED]), math.prod(self.moves)
        moves = DrawnBits(exact)  # type: ignore[call-arg]
        return Recipe(model, compiled, lambda chains: moves, kinds, count, exact)

    def fall_back(self, reason: str, is_refused: bool) -> NoReturn:
        raise InputError(f"these rules cannot be used: {reason}") from None
