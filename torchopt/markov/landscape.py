"""The bridge from a small problem to its exact chain, through the move rules of the engine."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchopt.annealing.engines.fused.model import apply, propose
from torchopt.annealing.problem import Problem
from torchopt.annealing.schedules import as_schedule
from torchopt.kernels.lanes import Array
from torchopt.kernels.launch import launch
from torchopt.kernels.rules import rule
from torchopt.markov.chain import MarkovChain
from torchopt.markov.cooling import AnnealingLaw, annealing_law, are_lowest, is_listed
from torchopt.markov.gibbs import gibbs, metropolis
from torchopt.markov.linalg.matrices import dense
from torchopt.runtime.arrays import as_doubles
from torchopt.runtime.devices import CPU, require_memory
from torchopt.runtime.errors import InputError

BYTES_PER_MOVE = 100  # at the peak of building a Metropolis matrix


class Landscape:
    """Every solution of a small problem, their energies, and the exact moves between them.

    State i of each law and matrix is `solutions[i]`. An energy is the value, negated where the
    problem maximises. For a problem that cannot list its own `solutions`, give them.
    """

    def __init__(self, problem: Problem, solutions: Any = None) -> None:
        self.problem = problem
        try:
            listed = (
                problem.all_solutions() if solutions is None else problem.as_solutions(solutions)
            )
        except NotImplementedError:
            kind = type(problem).__name__
            raise InputError(f"{kind} cannot list its states; give them as solutions=") from None
        build = problem.fused_model if problem.has_rules else problem.tensor_model
        self._model: Any = build(CPU, True)
        self.solutions = listed.to(CPU)
        self.energies: Tensor = self._model.energies(self._model.encode(self.solutions))
        self.minimisers = are_lowest(self.energies).nonzero()[:, 0]
        self._keys, self._places = np.unique(self._as_keys(self.solutions), return_index=True)
        if len(self._keys) < len(self):
            raise InputError("solutions lists the same state twice")

    def __len__(self) -> int:
        return len(self.solutions)

    def __repr__(self) -> str:
        return f"Landscape({len(self):,} states of {self.problem!r})"

    def index(self, solutions: Any) -> Tensor:
        """The state numbers of `solutions`, which may have any leading shape."""
        given = as_doubles("solutions", solutions, CPU)
        batch = given.shape[: given.ndim - self.solutions.ndim + 1]
        if given.shape[len(batch) :] != self.solutions.shape[1:]:
            shape = list(self.solutions.shape[1:])
            raise InputError(f"expected solutions of shape {shape}, but got {list(given.shape)}")
        rows = given.reshape(-1, *self.solutions.shape[1:])
        keys = self._as_keys(rows)
        found = self._keys.searchsorted(keys).clip(max=len(self) - 1)
        if (missing := self._keys[found] != keys).any():
            raise InputError(f"{rows[missing.argmax()].tolist()} is not among the listed states")
        return torch.from_numpy(self._places[found]).reshape(batch)

    def empirical_law(self, solutions: Any) -> Tensor:
        """The share of `solutions`, such as those from `sample`, that lies on each state."""
        states = self.index(solutions).flatten()
        return states.bincount(minlength=len(self)).double() / len(states)

    def gibbs(self, T: Any) -> Tensor:
        return gibbs(self.energies, T)

    @cached_property
    def selection(self) -> sparse.csr_array:
        """The law of a proposal: each of the engine's exact moves, made on every state."""
        if not self.problem.has_rules:
            raise InputError(
                f"{type(self.problem).__name__} draws its proposals, so they cannot be listed; "
                "give their matrix and these energies to metropolis()"
            )
        model, n = self._model, len(self)
        count = model.sites * model.variants
        job = f"listing {count:,} moves from each of {n:,} states"
        require_memory(BYTES_PER_MOVE * count * n, CPU, job, "use a smaller problem")
        states, targets = model.encode(self.solutions), np.empty((n, count), np.int64)
        for move in range(count):
            moved = states.clone()
            launch(_make_move, _Move(model.moves, *divmod(move, model.variants)), moved)
            targets[:, move] = self.index(model.decode(moved)).numpy()
        tally = sparse.csr_array(
            (np.ones(n * count), targets.ravel(), np.arange(n + 1) * count), (n, n)
        )
        tally.sum_duplicates()
        return tally / count

    def chain(self, T: Any) -> MarkovChain:
        """The Metropolis chain that the engines run at `T`. Several temperatures give a batch."""
        selection = dense(self.selection, CPU, 1, "building") if is_listed(T) else self.selection
        return MarkovChain(metropolis(selection, self.energies, T))

    def annealing_law(
        self, schedule: Any, steps: int | None = None, initial: Any = None
    ) -> AnnealingLaw:
        """As the function of that name; temperatures left open come from the problem."""
        selection = self.selection
        if not is_listed(schedule):
            schedule = as_schedule(schedule).fitted(self._model.hot, self._model.cold)
        return annealing_law(selection, self.energies, schedule, steps, initial)

    def _as_keys(self, solutions: Tensor) -> np.ndarray:
        """Each solution as one string of bytes, which NumPy can sort and search."""
        rows = solutions.reshape(len(solutions), -1).double().contiguous().numpy() + 0.0  # no −0.0
        return rows.view(f"S{rows[0].nbytes}")[:, 0]


class _Move(NamedTuple):
    moves: Any
    site: int
    variant: int


@rule
def _make_move(job: _Move, state: Array, row: int, worker: int) -> None:
    delta, move = propose(job.moves, state, job.site, job.variant)
    if delta < math.inf:
        apply(job.moves, state, move)
