"""Anneal a varied population briefly, then let its chains recombine until they converge."""

import math
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from torchopt.annealing import pacing
from torchopt.annealing.cooling import Cooling
from torchopt.annealing.crossover import Crossover, LocalSearch
from torchopt.annealing.resumable import State
from torchopt.annealing.run import Run
from torchopt.annealing.strategies.base import Strategy
from torchopt.annealing.strategies.descent import DescentPass
from torchopt.annealing.strategies.restarts import FEWEST, FIRST, GROWTH, Restart, population_size
from torchopt.annealing.strategies.stalls import Stalls
from torchopt.annealing.streams import Stream
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import derive_seed

MOST_EFFORT = 128  # of a polish


@dataclass
class Recombination(Strategy):
    """The default for tours. It restarts with larger populations until the time is used.

    With a budget in steps there is one population, and those steps anneal it.
    """

    name = "recombination"
    state_version = 2

    def start(self, run: Run, chains: int | None) -> None:
        if run.search.crossover is None:
            raise InputError(
                "recombination needs a crossover, which TSP and sparse binary problems have, with "
                "their default moves on the fused engine"
            )
        self.crossover: Crossover = run.search.crossover
        self.search = self.crossover.local_search
        self.workers = run.capacity.workers()
        fit = run.capacity.most_chains(self.crossover.bytes_per_chain)
        self.most = max(min(fit, max(self.crossover.most_chains, self.workers)), FEWEST)
        self.given, self.stalls = chains, Stalls()
        self.elite: Tensor | None = None
        self.descent: DescentPass | None
        self._restart(run, FIRST, self.crossover.seconds_per_chain)
        if run.initial is not None:
            self.elite = run.best_solution()

    def advance(self, run: Run) -> None:
        search, restart = self.search, self.restart
        may_breed = self._breeding_seconds(run) > 0
        if not self.cooling.done(run):
            self.cooling.advance(run, launches=12)
        elif search and self.descent and self.descent.parts_left:
            self.descent.advance(run, search)
        elif may_breed and not restart.has_converged(self.crossover.matings):
            self._breed(run)
        elif may_breed and self.elite is not None and restart.matings:
            self._admit_elite(run, self.elite)
        elif search and (effort := self._polish_effort(run, search)):
            self.descent = DescentPass.of_the_best(run, search, effort, run.pacer.deadline)
            restart.polished = run.best_energy
        else:
            self._finish(run)

    def stop_reason(self, run: Run) -> str | None:
        if run.budget.steps is not None:
            return "steps" if self.stalls.attempts else None
        patience = math.inf if not run.budget.open_ended else 6 if run.budget.has_target else 2
        return "converged" if self.stalls.count >= patience else None

    def state(self) -> State:
        return {
            "cooling": self.cooling.state(),
            "descent": self.descent and asdict(self.descent),
            "restart": asdict(self.restart),
            "stalls": self.stalls.state(),
            "chains": self.given,
            "elite": self.elite,
        }

    def restore(self, state: State) -> None:
        self.cooling, self.restart = Cooling.restored(state["cooling"]), Restart(**state["restart"])
        self.descent = DescentPass(**state["descent"]) if state["descent"] else None
        self.stalls = Stalls.restored(state["stalls"])
        self.given, self.elite = state["chains"], state["elite"]

    def _restart(self, run: Run, wanted: int, seconds_per_chain: float) -> None:
        began, left, steps, ranks = run.elapsed, run.seconds_left, run.steps_left, run.ranks.size
        turns, fewest = left / seconds_per_chain, max(FEWEST, 2 * ranks)
        size = population_size(wanted, turns, self.workers, steps is not None)
        is_short = size < fewest and not self.given and not run.chains  # of time, to breed
        size = self.given or max(size, fewest)
        plan = self.crossover.plan(size, self.workers)
        chains = self.given or max(min(plan.chains, self.most) // ranks, 1) * ranks
        size = max(size * min(chains, plan.chains) // plan.chains, 1)
        hot, cold = self.crossover.temperatures
        if is_short and self.search:
            chains = min(run.default_chains(), run.ranks.broadcast(self.search.workers(1)) * ranks)
            plan = self.crossover.plan(chains, self.workers)
        elif is_short:  # what is melted must have the time to cool again
            chains, hot = run.default_chains(), max(hot * min(turns, 1.0) / 3, cold)
        chains = max(chains, 0 if run.initial is None else len(run.initial))
        run.populate(chains, copy_initial=False, temperatures=(hot, cold))
        self._add_seed_solutions(run, None if left == math.inf else left / 4)

        self.descent = None
        end = began + (1.0 if is_short else self.crossover.anneal_share) * left
        if self.search and plan.effort:
            self.descent = DescentPass.of_all(run, self.search, plan.effort, end)
            end = (3 * run.elapsed + end) / 4
        if steps is None and (self.descent or not is_short):
            steps = plan.anneal_steps
        self.cooling = Cooling.begin(run, steps, end)
        parents = chains if plan.parents == plan.chains else min(chains, max(plan.parents, fewest))
        self.restart = Restart(began, size, parents // ranks)
        if is_short and chains < fewest:
            self.restart.quiet = math.inf

    def _breeding_seconds(self, run: Run) -> float:
        """What is left, less the time of a last polish."""
        return run.seconds_left - (1.5 * self.search.seconds_per_chain if self.search else 0.0)

    def _add_seed_solutions(self, run: Run, seconds: float | None) -> None:
        """In half of the rows that the user's initial states leave."""
        seed, count = (
            derive_seed(run.seed, Stream.SEED_SOLUTIONS, run.start_count),
            min(max(run.chains, 32), 128),
        )
        if run.steps_left == 0 or (seconds is not None and seconds < 5e-3):
            return
        found = run.ranks.on_leader(lambda: self.crossover.seed_solutions(seed, count, seconds))
        if found is None:
            return
        population, device = run.population, run.stepper.device
        chains = torch.arange(population.first, population.chains.stop, device=device)
        states = run.model.encode(found.to(device))[chains // 2 % len(found)]
        taken = 0 if run.initial is None else len(run.initial)
        population.assign(states, run.model.energies(states), (chains % 2 == 0) & (chains >= taken))
        population.keep_best(run.step, run.budget.target)
        run.record()
        self.elite = run.best_solution()  # in case the anneal melts them

    def _breed(self, run: Run) -> None:
        restart, population, ranks = self.restart, run.population, run.ranks
        matings, left = self.crossover.matings, self._breeding_seconds(run)
        if restart.matings == 0:
            run.settle()
            if restart.parents < run.chains // ranks.size:
                self._keep_parents(run)
            restart.mating_seconds = self.crossover.mating_steps / (run.pacer.pace or 1e3)
        if left < math.inf:
            matings = self._matings_within(run, left)
        # Uneven shares leave some ranks a row to spare, and it breeds while nobody is dropped.
        rows = len(population) if restart.parents == run.chains // ranks.size else restart.parents
        first = population.first if rows == len(population) else rows * ranks.rank
        states, energies = population.states[:rows], population.energies[:rows]
        seed, started = (
            derive_seed(run.seed, Stream.MATINGS, run.start_count, restart.matings),
            run.clock(),
        )
        parents = ranks.concatenate(states)
        born = self.crossover.breed(parents, first, states, energies, matings, seed)
        population.keep_best(run.step, run.budget.target)
        figures = ranks.all_gather((*born, run.clock() - started))
        helpful, to_come, seconds = zip(*figures, strict=True)
        share = sum(helpful) / (matings * len(parents))
        restart.note(matings, max(seconds), share, max(to_come))
        run.record()

    def _matings_within(self, run: Run, left: float) -> int:
        """For the next generation, once the parents that there is no time for are dropped."""
        restart, matings, hoped = self.restart, self.crossover.matings, left
        if self.descent:
            # Such chains cost too much to drop on a guess, and later matings are faster.
            hoped = 2 * left if restart.matings > max(matings // 4, 1) else math.inf
        if restart.shrink_to_fit(hoped, matings, max(FEWEST, self.workers) // run.ranks.size):
            self._keep_parents(run)
        if run.budget.steps is None:
            left = min(left, 3 * pacing.LAUNCH_SECONDS)
            if self.descent:  # its brief anneal was no guide to the time of a mating
                matings = min(matings, 1 + 4 * restart.matings)
        return max(1, min(matings, int(left / restart.mating_seconds)))

    def _keep_parents(self, run: Run) -> None:
        population = run.population
        order = population.energies.argsort(stable=True)
        population.assign(population.states[order], population.energies[order])
        population.energies[self.restart.parents :] = math.inf

    def _admit_elite(self, run: Run, elite: Tensor) -> None:
        """The best of earlier restarts joins only now: sooner, its copies would take over."""
        population = run.population
        state = run.model.encode(elite.to(run.stepper.device))
        rows = torch.arange(len(population), device=state.device)
        chosen = (rows < self.restart.parents) & ((rows + population.first) % 4 == 3)
        population.assign(state, run.model.energies(state), where=chosen)
        self.elite, self.restart.quiet = None, 0

    def _polish_effort(self, run: Run, search: LocalSearch) -> int:
        """A record is polished once, or for as long as that helps if no restart will fit."""
        if not run.all_energies().min() <= run.best_energy < self.restart.polished:
            return 0
        if run.seconds_left < 2 * FEWEST * search.seconds_per_chain:
            return MOST_EFFORT
        return min(2 * run.chains, MOST_EFFORT) if self.restart.polished == math.inf else 0

    def _finish(self, run: Run) -> None:
        restart = self.restart
        self.stalls.judge(run)
        if not self.stop_reason(run):
            self.elite = run.best_solution()
            turns = max(restart.size * restart.work / max(restart.matings, 1) / self.workers, 1)
            self._restart(run, GROWTH * restart.size, (run.elapsed - restart.began) / turns)
