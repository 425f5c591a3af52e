"""Runs a compiled program, and holds it to the user's own functions.

The two are compared before the run, and at intervals in it. If they disagree because the functions'
data has changed, that is an error. If only rounding is to blame, the user's values are taken.
"""

import math
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing import costs
from torchopt.annealing.population import Population
from torchopt.annealing.resumable import State
from torchopt.annealing.steppers.base import Plan, Stepper
from torchopt.annealing.steppers.tensor.calibration import trial_count
from torchopt.compiler.errors import NotCompilableError
from torchopt.kernels.clock import compile_clock
from torchopt.problems.energy.compiled.chains import Chains, Recipe
from torchopt.problems.energy.compiled.metropolis import ACCEPTED, INVALID, UPHILL
from torchopt.problems.energy.model import EnergyModel
from torchopt.runtime.errors import InputError
from torchopt.runtime.ranks import Ranks
from torchopt.runtime.seeds import derive_seed

CHECKED_CHAINS = 4  # and as many best states
CHECK_SHARE = 0.01  # of the time
TIMED_SECONDS = 1e-3  # at least, for the speed of a step


class CompiledStepper(Stepper):
    """Advances the chains of an `Energy` or of `Rules` with their compiled program.

    Raises:
        NotCompilableError: If the program does not give the values of the user's functions.
    """

    name = "fused"
    state_version = 2
    counts_uphill = True
    model: EnergyModel

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.model, self.device = recipe, recipe.model, recipe.model.device
        self.longest_round = max(self.model.sweep, 256)
        self._chains: Chains | None = None
        self._restored: State = {}
        self._invalid, self._next_check = 0, 0.0
        self._size = 0.0  # the largest energy so far, against which rounding errors are judged
        self._elite: Tensor | None = None  # the best state at the last check
        with compile_clock.running():
            starts = self.model.starts(range(trial_count(CHECKED_CHAINS, self.model.sweep)), 0)
            trial = self._try_out(starts)
            self._witness = trial.population.states, self.model.totals(trial.population.states)
            self._workers = trial.capacity()
        self.step_seconds = self._time_a_step(starts[:1])

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        chains = self._chains_of(population)
        counters = chains.advance(plan, derive_seed(seed), step, target)
        self._invalid += int(counters[:, INVALID].sum())
        population.uphill += counters[:, UPHILL]
        if time.perf_counter() >= self._next_check or population.best_energies.min() <= target:
            self._check(chains)
        return counters[:, ACCEPTED].clone()

    @property
    def workers(self) -> int:
        return self._workers if self.device.type == "cuda" else super().workers

    def bytes_per_chain(self, state: Tensor) -> int:
        return super().bytes_per_chain(state) + self.recipe.bytes_per_chain()

    def cautious_steps(self, chains: int) -> int:
        return max(1, int(costs.FIRST_LAUNCH / self.step_seconds / -(-chains // self.workers)))

    def details(self, ranks: Ranks) -> dict[str, Any]:
        invalid = sum(ranks.all_gather(self._invalid))
        return {"invalid_states": invalid, "cuda_graphs": False, "compiled": True}

    def state(self) -> State:
        adapted = self._chains.adapted() if self._chains else self._restored
        return adapted | {"invalid": self._invalid}

    def restore(self, state: State) -> None:
        self._invalid, self._restored, self._chains = state["invalid"], dict(state), None

    def _chains_of(self, population: Population) -> Chains:
        if self._chains is None or self._chains.population is not population:
            self._chains, self._elite = Chains(self.recipe, population), None
            for name, tensor in self._chains.adapted().items():
                if name in self._restored and self._restored[name].shape == tensor.shape:
                    tensor.copy_(self._restored.pop(name))
        return self._chains

    def _trial(self, states: Tensor) -> Chains:
        unknown = torch.full((len(states),), math.inf, dtype=torch.float64, device=self.device)
        return Chains(self.recipe, Population.of(states.clone(), unknown))

    def _try_out(self, states: Tensor) -> Chains:
        """Compare with the user's functions along random moves, some accepted and some refused."""
        chains, made = self._trial(states), 0
        temperatures = torch.from_numpy(np.resize([1e300, 0.0], (1, len(states))))
        for steps in (4, 32, 220):
            chains.advance(Plan(steps, 256, temperatures), 0, made)
            made += steps
            if fault := self._disagreement(chains.population.states, chains.unweighted()):
                raise NotCompilableError(fault)
        return chains

    def _time_a_step(self, state: Tensor) -> float:
        """Time enough steps, since a launch itself costs as much as thousands of quick ones."""
        chains = self._trial(state)

        def timed(steps: int) -> float:
            started = time.perf_counter()
            chains.advance(Plan.at(0.0, steps), 0, 0)
            return time.perf_counter() - started

        timed(1)  # the first launch also computes the whole energy
        long_enough, steps = max(TIMED_SECONDS, 4 * timed(1)), 64
        while (seconds := timed(steps)) < long_enough:
            steps *= 4
        return seconds / steps

    def _check(self, chains: Chains) -> None:
        started, population = time.perf_counter(), chains.population
        rows = population.best_energies.argsort(stable=True)
        rows = rows[: trial_count(CHECKED_CHAINS, self.model.sweep)]
        found = rows[population.best_energies[rows] < math.inf]
        claimed = population.best_energies[found, None]
        claimed = torch.nn.functional.pad(claimed, (0, len(self.recipe.compiled.limits)))
        states = torch.cat([population.states[rows], population.best_states[found]])
        if fault := self._disagreement(
            states, torch.cat([chains.unweighted()[rows], claimed]), len(rows)
        ):
            self._recover(chains, fault)
        self._elite = population.best_states[population.best_energies.argmin()][None].clone()
        self._next_check = started + (time.perf_counter() - started) / CHECK_SHARE

    def _recover(self, chains: Chains, fault: str) -> None:
        """Take the user's values for the best states, and bring back a better one that was lost."""
        states, earlier = self._witness
        if not torch.allclose(self.model.totals(states), earlier, rtol=1e-5, atol=0.0):
            raise InputError(
                f"the energy or its data changed during the run: {fault}. A run is compiled at its "
                'start, so begin a new one after each change, or pass engine="tensor"'
            )
        population = chains.population
        population.best_energies.copy_(self.model.energies(population.best_states))
        if self._elite is not None:
            elite = Population.of(self._elite, self.model.energies(self._elite))
            if elite.best_energies[0] < population.best_energies.min():
                population.inherit_best(elite)
        chains.invalidate()

    def _disagreement(
        self, states: Tensor, ours: Tensor, first_best: int | None = None
    ) -> str | None:
        """Compare with `Chains.unweighted`. A state in doubt may be either, unless it is a best."""
        theirs, compiled = self.model.totals(states), self.recipe.compiled
        self._size = max(self._size, float(theirs[:, 0].abs().nan_to_num(posinf=0.0).max()))
        energies = ours[:, 0].nan_to_num(math.inf, math.inf, math.inf)
        tolerance = (compiled.epsilon and max(100 * compiled.epsilon, 1e-7)) * self._size
        is_wrong = (energies != theirs[:, 0]) & ~((energies - theirs[:, 0]).abs() <= tolerance)
        for row in is_wrong.nonzero()[:, 0].tolist():
            return (
                f"for one state the energy is {float(theirs[row, 0]):.9g}, "
                f"but its compiled form gives {float(energies[row]):.9g}"
            )
        # Entries in doubt may be broken by a margin each, or by 1 if they are comparisons.
        slack = [math.inf if limit.doubt else 0.0 for limit in compiled.limits]
        allowed = theirs.new_tensor(slack).repeat(len(states), 1)
        allowed[len(states) if first_best is None else first_best :] = 0.0
        is_wrong = (ours[:, 1:] > 0).where(
            theirs[:, 1:] == 0, (ours[:, 1:] == 0) & (theirs[:, 1:] > allowed)
        )
        return "for one state its compiled form misjudges a constraint" if is_wrong.any() else None
