"""Runs a compiled program, and holds it to the user's own functions.

They are compared before the run, and at intervals in it. After a disagreement the functions are
compiled again, since a callback may have changed their data. If that does not settle it, the tensor
engine takes over the chains.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing import costs
from torchopt.annealing.budget import Budget
from torchopt.annealing.engines.base import Engine, Plan
from torchopt.annealing.engines.tensor.calibration import few, trial_starts
from torchopt.annealing.engines.tensor.temperatures import TRIAL_CHAINS, TRIAL_SHARE, cooling_range
from torchopt.annealing.population import Population
from torchopt.annealing.resumable import State
from torchopt.compiler.programs import Compiled, NotCompilableError
from torchopt.kernels.clock import compile_clock
from torchopt.problems.energy.compiled.metropolis import ACCEPTED, INVALID
from torchopt.problems.energy.compiled.workspace import Workspace, bytes_per_chain
from torchopt.problems.energy.penalised import EnergyModel, if_feasible
from torchopt.runtime.ranks import Ranks
from torchopt.runtime.seeds import derive_seed

CHECKED_CHAINS = 4  # and as many best states
CHECK_SHARE = 0.01  # of the time
AMPLE_TRIES = 1e6  # of each move; past these, more chains are worth more than longer ones
SHORT_RUN_PROPOSALS = 2**25  # a run in steps takes more chains, up to 256, until it makes these


class CompiledEngine(Engine):
    """`compile` gives the program. `retreat(reason)` gives the engine to use in its place."""

    name = "fused"
    model: EnergyModel

    def __init__(
        self,
        model: EnergyModel,
        compile: Callable[[], Compiled],
        retreat: Callable[[str], Engine],
        budget: Budget,
        exact: bool,
    ) -> None:
        self.model, self.device, self.budget, self.exact = model, model.device, budget, exact
        self.longest_round = max(model.sweep, 256)
        self._compile, self._retreat = compile, retreat
        self._substitute: Engine | None = None
        self._workspace: Workspace | None = None
        self._restored: State = {}
        self._invalid, self._next_check = 0, 0.0
        # The largest values met so far, against which rounding errors are judged.
        self._sizes = torch.cat([model.scales.new_zeros(1), model.scales[:, 2]])
        self._elite: Tensor | None = None  # the best state at the last check
        with compile_clock.running():
            self.compiled = compile()
            self._try_out(model.starts(range(few(CHECKED_CHAINS, model.sweep)), 0))
        self.step_seconds = self._time_a_step()

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        if self._substitute:
            self._substitute.adapting = self.adapting
            return self._substitute.advance(population, plan, seed, step, target)
        workspace = self._workspace_of(population)
        workspace.advance(plan, derive_seed(seed), step, target)
        counts = workspace.job.counts.clone()
        self._invalid += int(counts[:, INVALID].sum())
        if time.perf_counter() >= self._next_check or population.best_energies.min() <= target:
            self._check(workspace)
        return counts[:, ACCEPTED]

    def temperatures(self, population: Population, seed: int) -> tuple[float, float]:
        starts = trial_starts(self.model, population, seed, few(TRIAL_CHAINS, self.model.sweep))
        workspace, made = self._trial(starts, rises=2**12), 0

        def rises(temperature: float, steps: int) -> tuple[Tensor, Tensor]:
            nonlocal made
            workspace.job.rises.fill_(math.nan)
            workspace.advance(Plan.at(temperature, steps), derive_seed(seed, 3), made)
            made += steps
            return workspace.job.rises, workspace.totals[:, 0]

        steps = self.budget.steps
        if steps is None:
            turns = -(-len(population) // workspace.capacity())
            seconds = (self.budget.seconds or 0.0) / (16 if self.budget.open_ended else 1)
            steps = int(seconds / self.step_seconds / turns)
        return cooling_range(rises, steps // len(starts), self.model.sweep, self.compiled.moves)

    def default_chains(self, budget: Budget) -> int:
        workers = self._trial(self.model.starts(range(2), 0)).capacity()
        if self.device.type == "cuda":  # the user's function will evaluate them all, twice
            affordable = TRIAL_SHARE * (budget.seconds or 10.0) / self.model.state_seconds
            return min(workers, 4096 if budget.steps is not None else max(int(affordable), 256))
        if budget.steps is not None:
            wanted = min(SHORT_RUN_PROPOSALS // max(budget.steps, 1), 256)
            return max(workers, few(wanted, 4 * self.model.sweep))
        if budget.open_ended:
            return workers
        tries = (budget.seconds or 0.0) / self.step_seconds / max(self.compiled.moves, 1)
        return workers * min(max(int(tries / AMPLE_TRIES), 1), 256)

    def bytes_per_chain(self, state: Tensor) -> int:
        return super().bytes_per_chain(state) + bytes_per_chain(self.compiled, state.numel())

    def cautious_steps(self, chains: int) -> int:
        turns = 1 if self.device.type == "cuda" else -(-chains // torch.get_num_threads())
        return max(1, int(costs.FIRST_LAUNCH / self.step_seconds / turns))

    def finish(self, population: Population, seconds: float | None) -> None:
        """Take back the last checked best state, if a later one has proved not to be better."""
        if self._elite is not None:
            elite = Population.of(self._elite, self.model.energies(self._elite))
            if elite.best_energies[0] < population.best_energies.min():
                population.inherit_best(elite)

    def details(self, ranks: Ranks) -> dict[str, Any]:
        later = getattr(self._substitute, "invalid", 0)
        invalid = sum(ranks.all_gather(self._invalid + later))
        return {
            "invalid_states": invalid,
            "cuda_graphs": False,
            "compiled": not self._substitute,
        }

    def state(self) -> State:
        return {"invalid": self._invalid, **(self._workspace.adapted() if self._workspace else {})}

    def restore(self, state: State) -> None:
        self._invalid, self._restored = state["invalid"], state

    def _workspace_of(self, population: Population) -> Workspace:
        earlier = self._workspace
        if earlier is None or earlier.population is not population:
            self._workspace = workspace = Workspace(
                self.compiled, population, self.model.scales, self.exact
            )
            if len(self.model.scales):
                workspace.job.best_violations.copy_(
                    self.model.totals(population.best_states)[:, 1:].sum(1)
                )
            for name, tensor in workspace.adapted().items():
                if name in self._restored and self._restored[name].shape == tensor.shape:
                    tensor.copy_(self._restored.pop(name))
            return workspace
        return earlier

    def _trial(self, states: Tensor, rises: int = 1) -> Workspace:
        unknown = torch.full((len(states),), math.inf, dtype=torch.float64, device=self.device)
        population = Population.of(states.clone(), unknown)
        return Workspace(self.compiled, population, self.model.scales, self.exact, rises)

    def _try_out(self, states: Tensor) -> None:
        """Compare on random moves, some accepted and some refused."""
        workspace, made = self._trial(states), 0
        temperatures = torch.from_numpy(np.resize([math.inf, 0.0], (1, len(states))))
        for steps in (4, 32, 256):
            workspace.advance(Plan(steps, 256, temperatures), 0, made)
            made += steps
            if fault := self._disagreement(workspace.population.states, workspace.totals):
                raise NotCompilableError(fault)

    def _time_a_step(self) -> float:
        """A launch itself costs as much as thousands of quick steps, so this times enough."""
        workspace, steps = self._trial(self.model.starts(range(2), 0)[:1]), 256
        while True:
            started = time.perf_counter() - compile_clock.seconds()
            workspace.advance(Plan.at(0.0, steps), 0, 0)
            if (seconds := time.perf_counter() - compile_clock.seconds() - started) > 1e-3:
                return seconds / steps
            steps *= 4

    def _check(self, workspace: Workspace) -> None:
        started, population = time.perf_counter(), workspace.population
        count = few(CHECKED_CHAINS, self.model.sweep)
        rows = population.best_energies.argsort(stable=True)[:count]
        best = population.best_states[rows]
        fault = self._disagreement(population.states[rows], workspace.totals[rows])
        if fault := fault or self._disagreement(best, population.best_energies[rows, None]):
            self._recover(population, torch.cat([population.states[rows], best]), fault)
        self._elite = population.best_states[population.best_energies.argmin()][None].clone()
        self._next_check = started + (time.perf_counter() - started) / CHECK_SHARE

    def _recover(self, population: Population, suspects: Tensor, fault: str) -> None:
        self._workspace = None
        try:
            self.compiled = self._compile()
            self._try_out(suspects)
        except NotCompilableError:
            self._substitute = self._retreat(fault)
            self.name = self._substitute.name  # type: ignore[misc]
            self.longest_round = self._substitute.longest_round
        population.energies.copy_(self.model.energies(population.states))
        population.best_energies.copy_(self.model.energies(population.best_states))
        self.finish(population, None)

    def _disagreement(self, states: Tensor, totals: Tensor) -> str | None:
        """`totals` are the compiled energies, followed by the violations or infinite for any."""
        theirs = self.model.totals(states)
        self._sizes = self._sizes.maximum(theirs.abs().nan_to_num(posinf=0.0).amax(0))
        if totals.shape[1] < theirs.shape[1]:
            theirs = if_feasible(theirs)[:, None]
        ours, epsilon = totals.nan_to_num(math.inf, math.inf, -math.inf), self.compiled.epsilon
        tolerance = (epsilon and max(100 * epsilon, 1e-9)) * self._sizes[: ours.shape[1]]
        wrong = (ours != theirs) & ~((ours - theirs).abs() <= tolerance)
        if not wrong.any():
            return None
        row, column = wrong.nonzero()[0].tolist()
        what = "the energy" if column == 0 else "a constraint"
        return (
            f"for one state {what} is {float(theirs[row, column]):.9g}, "
            f"but its compiled form gives {float(ours[row, column]):.9g}"
        )
