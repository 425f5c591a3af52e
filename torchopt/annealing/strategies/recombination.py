"""Anneal a varied population briefly, then let its chains recombine until they converge."""

import math
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from torchopt.annealing import pacing
from torchopt.annealing.cooling import Cooling
from torchopt.annealing.crossover import Crossover
from torchopt.annealing.resumable import State
from torchopt.annealing.run import Run
from torchopt.annealing.strategies.base import Strategy
from torchopt.annealing.strategies.restarts import FEWEST, FIRST, GROWTH, Restart, population_size
from torchopt.annealing.strategies.stalls import Stalls
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import derive_seed


@dataclass
class Recombination(Strategy):
    """The default for tours. It restarts with larger populations until the time is used.

    With a budget in steps there is one population, and those steps anneal it.
    """

    name = "recombination"
    state_version = 2

    def start(self, run: Run, chains: int | None) -> None:
        if run.model.crossover is None:
            raise InputError(
                "recombination needs a crossover, which TSP and sparse binary problems have, with "
                "their default moves on the fused engine"
            )
        self.crossover: Crossover = run.model.crossover
        self.workers = run.capacity.workers()
        fit = run.capacity.most_chains(self.crossover.bytes_per_chain)
        self.most = max(min(fit, max(self.crossover.most_chains, self.workers)), FEWEST)
        self.given, self.stalls = chains, Stalls()
        self.elite: Tensor | None = None
        self._restart(run, FIRST, self.crossover.seconds_per_chain)
        if run.initial is not None:
            self.elite = run.best_solution()

    def advance(self, run: Run) -> None:
        if not self.cooling.done(run):
            self.cooling.advance(run, launches=12)
        elif not self.restart.has_converged(self.crossover.matings):
            self._breed(run)
        elif self.elite is not None:
            self._admit_elite(run, self.elite)
        else:
            self._finish(run)

    def stop_reason(self, run: Run) -> str | None:
        if run.budget.steps is not None:
            return "steps" if self.stalls.attempts else None
        patience = math.inf if not run.budget.open_ended else 6 if run.budget.has_target else 2
        return "converged" if self.stalls.count >= patience else None

    def state(self) -> State:
        progress = {"cooling": self.cooling.state(), "restart": asdict(self.restart)}
        return progress | {"stalls": self.stalls.state(), "chains": self.given, "elite": self.elite}

    def restore(self, state: State) -> None:
        self.cooling, self.restart = Cooling.restored(state["cooling"]), Restart(**state["restart"])
        self.stalls = Stalls.restored(state["stalls"])
        self.given, self.elite = state["chains"], state["elite"]

    def _restart(self, run: Run, wanted: int, seconds_per_chain: float) -> None:
        began, left, steps, ranks = run.elapsed, run.seconds_left, run.steps_left, run.ranks.size
        turns, fewest = left / seconds_per_chain, max(FEWEST, 2 * ranks)
        size = population_size(wanted, turns, self.workers, steps is not None)
        anneals_only = size < fewest and not self.given and not run.chains
        size = self.given or max(size, fewest)
        plan = self.crossover.plan(size, self.workers)
        chains = self.given or max(min(plan.chains, self.most) // ranks, 1) * ranks
        size = max(size * min(chains, plan.chains) // plan.chains, 1)
        hot, cold = self.crossover.temperatures
        if anneals_only:  # what is melted must have the time to cool again
            chains, hot = run.default_chains(), max(hot * min(turns, 1.0) / 3, cold)
        chains = max(chains, 0 if run.initial is None else len(run.initial))
        run.populate(chains, copy_initial=False, temperatures=(hot, cold))
        self._add_seed_solutions(run, None if left == math.inf else left / 4)
        if anneals_only:
            self.cooling = Cooling.begin(run, steps)
        else:
            end = began + self.crossover.anneal_share * left
            self.cooling = Cooling.begin(run, plan.anneal_steps if steps is None else steps, end)
        parents = chains if plan.parents == plan.chains else min(chains, max(plan.parents, fewest))
        self.restart = Restart(began, size, parents // ranks)

    def _add_seed_solutions(self, run: Run, seconds: float | None) -> None:
        """In half of the rows that the user's initial states leave."""
        seed, count = derive_seed(run.seed, 6, run.start_count), min(max(run.chains, 32), 128)
        if run.steps_left == 0 or (seconds is not None and seconds < 5e-3):
            return
        found = run.ranks.on_leader(lambda: self.crossover.seed_solutions(seed, count, seconds))
        if found is None:
            return
        population, device = run.population, run.engine.device
        chains = torch.arange(population.first, population.chains.stop, device=device)
        states = run.model.encode(found.to(device))[chains // 2 % len(found)]
        taken = 0 if run.initial is None else len(run.initial)
        population.assign(states, run.model.energies(states), (chains % 2 == 0) & (chains >= taken))
        population.keep_best(run.step, run.budget.target)
        run.record()
        self.elite = run.best_solution()  # in case the anneal melts them

    def _breed(self, run: Run) -> None:
        restart, population, ranks = self.restart, run.population, run.ranks
        matings, left = self.crossover.matings, run.seconds_left
        if restart.matings == 0:
            run.settle()
            if restart.parents < run.chains // ranks.size:
                self._keep_parents(run)
            restart.mating_seconds = self.crossover.mating_steps / (run.pacer.pace or 1e3)
        if left < math.inf:
            if restart.shrink_to_fit(left, matings, max(FEWEST, self.workers) // ranks.size):
                self._keep_parents(run)
            within = left if run.budget.steps else min(left, 3 * pacing.LAUNCH_SECONDS)
            matings = max(1, min(matings, int(within / restart.mating_seconds)))
        # Uneven shares leave some ranks a row to spare, and it breeds while nobody is dropped.
        rows = len(population) if restart.parents == run.chains // ranks.size else restart.parents
        first = population.first if rows == len(population) else rows * ranks.rank
        states, energies = population.states[:rows], population.energies[:rows]
        seed, started = derive_seed(run.seed, 3, run.start_count, restart.matings), run.clock()
        parents = ranks.concatenate(states)
        born = self.crossover.breed(parents, first, states, energies, matings, seed)
        population.keep_best(run.step, run.budget.target)
        figures = ranks.all_gather((born.improvements, run.clock() - started))
        helpful, seconds = zip(*figures, strict=True)
        share = sum(helpful) / (matings * len(parents))
        restart.note(matings, max(seconds), share, born.matings_left)
        run.record()

    def _keep_parents(self, run: Run) -> None:
        population = run.population
        order = population.energies.argsort(stable=True)
        population.assign(population.states[order], population.energies[order])
        population.energies[self.restart.parents :] = math.inf

    def _admit_elite(self, run: Run, elite: Tensor) -> None:
        """The best of earlier restarts joins only now: sooner, its copies would take over."""
        population = run.population
        state = run.model.encode(elite.to(run.engine.device))
        rows = torch.arange(len(population), device=state.device)
        chosen = (rows < self.restart.parents) & ((rows + population.first) % 4 == 3)
        population.assign(state, run.model.energies(state), where=chosen)
        self.elite, self.restart.quiet = None, 0

    def _finish(self, run: Run) -> None:
        restart = self.restart
        self.stalls.judge(run)
        if not self.stop_reason(run):
            self.elite = run.best_solution()
            turns = max(restart.size * restart.work / restart.matings / self.workers, 1)
            self._restart(run, GROWTH * restart.size, (run.elapsed - restart.began) / turns)
