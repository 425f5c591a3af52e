"""A `Landscape` turns a small problem into the exact Markov chain that its annealer runs."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchopt.annealing.budget import Budget
from torchopt.annealing.problem import Problem
from torchopt.annealing.schedules import as_schedule
from torchopt.annealing.search import Request
from torchopt.annealing.steppers.fused.model import FusedModel, apply, propose
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array
from torchopt.kernels.launch import launch
from torchopt.markov.chain import MarkovChain
from torchopt.markov.cooling import AnnealingLaw, annealing_law, are_lowest, is_listed
from torchopt.markov.gibbs import gibbs, metropolis
from torchopt.markov.linalg.matrices import dense
from torchopt.problems.functions import FunctionProblem
from torchopt.runtime.arrays import as_doubles
from torchopt.runtime.devices import CPU, require_memory
from torchopt.runtime.errors import InputError

BYTES_PER_MOVE = 100  # at the peak of building a Metropolis matrix


class Landscape:
    """Every solution of a small problem, with their energies and the exact moves between them.

    Args:
        problem: A problem of about seven cities or twelve spins.
        solutions: The states, for a problem that cannot list its own, such as an `Energy`.

    Attributes:
        solutions: The solutions. State i of every law and matrix is `solutions[i]`.
        energies: Each state's value, negated if the problem maximises.
        minimisers: The numbers of the optimal states.

    Example:
        >>> landscape = to.markov.Landscape(to.TSP.random(5, seed=0))
        >>> len(landscape), len(landscape.minimisers)
        (120, 10)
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
        engine = "tensor" if isinstance(problem, FunctionProblem) else "auto"  # spares compiling
        self._search = problem.search(Request(CPU, Budget(), chains=1, engine=engine, exact=True))
        self._model = self._search.stepper.model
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
        """Return the state number of each solution.

        Args:
            solutions: Solutions with any leading dimensions.
        """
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
        """Return the share of some solutions that lies on each state.

        Args:
            solutions: Solutions with any leading dimensions, such as those from `sample`.
        """
        states = self.index(solutions).flatten()
        return states.bincount(minlength=len(self)).double() / len(states)

    def gibbs(self, T: Any) -> Tensor:
        """Return the Gibbs measure on the states.

        Args:
            T: A temperature, or several.
        """
        return gibbs(self.energies, T)

    @cached_property
    def selection(self) -> sparse.csr_array:
        """The sparse matrix whose row x is the law of the state that is proposed from x."""
        if not isinstance(self._model, FusedModel):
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
            launch(_make_move, _MoveEverywhere(model.moves, *divmod(move, model.variants)), moved)
            targets[:, move] = self.index(model.decode(moved)).numpy()
        tally = sparse.csr_array(
            (np.ones(n * count), targets.ravel(), np.arange(n + 1) * count), (n, n)
        )
        tally.sum_duplicates()
        return tally / count

    def chain(self, T: Any) -> MarkovChain:
        """Return the Metropolis chain that the annealer runs with exact moves.

        Args:
            T: A temperature. Several give a batch of chains.
        """
        selection = dense(self.selection, CPU, 1, "building") if is_listed(T) else self.selection
        return MarkovChain(metropolis(selection, self.energies, T))

    def annealing_law(
        self, schedule: Any, steps: int | None = None, initial: Any = None
    ) -> AnnealingLaw:
        """Compute the exact law of an annealing run on this problem.

        Args:
            schedule: A temperature for each step, or a schedule of `anneal`. Temperatures that
                it leaves open come from the problem.
            steps: The length of the run, unless `schedule` is a list.
            initial: The first state's number, or its law. By default it is uniform.
        """
        selection = self.selection
        if self._search.temperatures and not is_listed(schedule):
            schedule = as_schedule(schedule).fitted(*self._search.temperatures)
        return annealing_law(selection, self.energies, schedule, steps, initial)

    def _as_keys(self, solutions: Tensor) -> np.ndarray:
        """Return each solution as one string of bytes, which NumPy can sort and search."""
        rows = solutions.reshape(len(solutions), -1).double().contiguous().numpy() + 0.0  # no −0.0
        return rows.view(f"S{rows[0].nbytes}")[:, 0]


class _MoveEverywhere(NamedTuple):
    moves: Any
    site: int
    variant: int


@device_function
def _make_move(job: _MoveEverywhere, state: Array, row: int, worker: int) -> None:
    delta, move = propose(job.moves, state, job.site, job.variant)
    if delta < math.inf:
        apply(job.moves, state, move)
