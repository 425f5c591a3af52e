"""Anneal a varied population briefly, then let its chains recombine until they converge."""

import math
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from torchopt.annealing.cooling import Cooling
from torchopt.annealing.crossover import Crossover, LocalSearch, PopulationPlan
from torchopt.annealing.resumable import State
from torchopt.annealing.run import Run
from torchopt.annealing.strategies.base import Strategy
from torchopt.annealing.strategies.descent import DescentPass
from torchopt.annealing.strategies.restarts import FEWEST, GROWTH, Restart, population_size
from torchopt.annealing.strategies.stalls import Stalls
from torchopt.annealing.streams import Stream
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import derive_seed

MOST_EFFORT = 128  # of a polish
MERGE_COST = 0.03  # the time of a merge for each chain, as a share of a descent's
CLOSING_SHARE = 0.05  # of a budget in seconds, at most, is kept back to merge and polish
GENERATION_SECONDS = 0.3  # at most, with a budget in seconds


@dataclass
class Recombination(Strategy):
    """Anneal a population briefly, then let its chains take parts of each other's solutions.

    This is the default for tours, and for binary problems where it pays. Once a population has
    converged, a larger one is started, until the time is used. With a budget in steps there is
    one population, and those steps anneal it.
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
        self.workers = run.capacity.workers(self.crossover.workers)
        fit = run.capacity.most_chains(self.crossover.bytes_per_chain)
        self.most = max(min(fit, max(self.crossover.most_chains, self.workers)), FEWEST)
        self.given, self.stalls = chains, Stalls()
        self.elite: Tensor | None = None
        self.descent: DescentPass | None
        # A crossover may time its device, so its figures and plans are taken from one rank.
        first = self.crossover.first_size, self.crossover.seconds_per_chain
        self._restart(run, *run.ranks.broadcast(first))
        if run.initial is not None:
            self.elite = run.best_solution()

    def advance(self, run: Run) -> None:
        search, restart = self.search, self.restart
        may_breed = self._breeding_seconds(run) > 0
        if not self.cooling.done(run):
            self.cooling.advance(run, stages=12)
        elif search and self.descent and self.descent.parts_left:
            self.descent.advance(run, search)
        elif may_breed and not restart.has_converged(self.crossover.matings):
            self._breed(run)
        elif may_breed and self.elite is not None and restart.matings:
            self._admit_elite(run, self.elite)
        elif self.crossover.merges and restart.matings and run.best_energy < restart.merged:
            self._merge(run)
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
            "stalls": asdict(self.stalls),
            "chains": self.given,
            "elite": self.elite,
        }

    def restore(self, state: State) -> None:
        self.cooling, self.restart = Cooling.restored(state["cooling"]), Restart(**state["restart"])
        self.descent = DescentPass(**state["descent"]) if state["descent"] else None
        self.stalls = Stalls(**state["stalls"])
        self.given, self.elite = state["chains"], state["elite"]

    def _restart(self, run: Run, wanted: int, seconds_per_chain: float) -> None:
        """Start a population of `wanted` chains, or of as many as suit the time left."""
        turns, fewest = run.seconds_left / seconds_per_chain, max(FEWEST, 2 * run.ranks.size)
        size = population_size(wanted, turns, self.workers, run.steps_left is not None)
        if size < fewest and not self.given and not run.chains:
            self._start_without_breeding(run, turns, fewest)
            return
        size, ranks = self.given or max(size, fewest), run.ranks.size
        plan = run.ranks.broadcast(self.crossover.plan(size, self.workers))
        chains = self.given or max(min(plan.chains, self.most) // ranks, 1) * ranks
        size = max(size * min(chains, plan.chains) // plan.chains, 1)
        parents = None if plan.parents == plan.chains else max(plan.parents, fewest)
        self._populate(run, plan._replace(chains=chains), size)
        self.restart.parents = min(parents or run.chains, run.chains) // ranks

    def _start_without_breeding(self, run: Run, turns: float, fewest: int) -> None:
        """Start a population that is only annealed or descended, as there is no time to breed."""
        chains, (hot, cold) = run.default_chains(), self.crossover.temperatures
        if self.search:
            chains = min(chains, run.ranks.broadcast(self.search.workers(1)) * run.ranks.size)
        else:  # what is melted must have the time to cool again
            hot = max(hot * min(turns, 1.0) / 3, cold)
        plan = run.ranks.broadcast(self.crossover.plan(chains, self.workers))
        steps = plan.anneal_steps if plan.effort else 0  # 0 anneals until the time is up
        self._populate(run, plan._replace(chains=chains, anneal_steps=steps, share=1), fewest, hot)
        self.restart.quiet = math.inf if run.chains < fewest else 0

    def _populate(
        self, run: Run, plan: PopulationPlan, size: int, hot: float | None = None
    ) -> None:
        """Draw the chains of a new population, and schedule their anneal and local search."""
        began, left = run.elapsed, run.seconds_left
        usual_hot, cold = self.crossover.temperatures
        chains = max(plan.chains, 0 if run.initial is None else len(run.initial))
        run.populate(chains, copy_initial=False, temperatures=(hot or usual_hot, cold))
        self._add_seed_solutions(run, None if left == math.inf else left / 4)
        self.descent, end = None, began + plan.share * left
        if self.search and plan.effort:
            self.descent = DescentPass.of_all(run, self.search, plan.effort, end)
            end = (3 * run.elapsed + end) / 4
        steps = (plan.anneal_steps or None) if run.steps_left is None else run.steps_left
        heat = self.stalls.heat if run.budget.open_ended else 1
        self.cooling = Cooling.begin(run, steps, end, heat)
        self.restart = Restart(began, size, chains // run.ranks.size)

    def _breeding_seconds(self, run: Run) -> float:
        """Return the time left for breeding, once some is set aside to merge and polish."""
        descents = 1 + MERGE_COST * run.chains / self.workers
        closing = descents * self.search.seconds_per_chain if self.search else 0.0
        return run.seconds_left - min(closing, CLOSING_SHARE * (run.budget.seconds or 0.0))

    def _add_seed_solutions(self, run: Run, seconds: float | None) -> None:
        """Start every other chain from a solution that the crossover constructs, if it can."""
        seed = derive_seed(run.seed, Stream.SEED_SOLUTIONS, run.start_count)
        count = min(max(run.chains, 32), 128)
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
        if left < math.inf:
            matings = self._matings_within(run, left)
        # Uneven shares leave some ranks a row to spare, and it breeds while nobody is dropped.
        rows = len(population) if restart.parents == run.chains // ranks.size else restart.parents
        first = population.first if rows == len(population) else rows * ranks.rank
        states, energies = population.states[:rows], population.energies[:rows]
        started, parents = run.clock(), ranks.concatenate(states)
        born = self.crossover.breed(parents, first, states, energies, matings, self._seed(run))
        population.keep_best(run.step, run.budget.target)
        figures = ranks.all_gather((*born, run.clock() - started))
        helpful, to_come, seconds = zip(*figures, strict=True)
        share = sum(helpful) / (matings * len(parents))
        restart.note(matings, max(seconds), share, max(to_come))
        run.record()

    def _seed(self, run: Run) -> int:
        return derive_seed(run.seed, Stream.MATINGS, run.start_count, self.restart.matings)

    def _matings_within(self, run: Run, left: float) -> int:
        """Return how often each chain mates next. If time is short, drop the worst parents."""
        restart, matings = self.restart, self.crossover.matings
        if not restart.matings:  # a single mating is timed first
            return 1 if run.budget.steps is None else matings
        # The first matings are the slowest, and a GPU takes as long for a few parents as for many.
        may_drop = restart.matings > matings // 4 and run.stepper.device == CPU
        fewest = max(FEWEST, self.workers) // run.ranks.size
        if may_drop and restart.shrink_to_fit(2 * left if self.descent else left, fewest):
            self._keep_parents(run)
        if run.budget.steps is None:
            left = min(left, GENERATION_SECONDS)
        return max(1, min(matings, int(left / restart.mating_seconds)))

    def _keep_parents(self, run: Run) -> None:
        population = run.population
        order = population.energies.argsort(stable=True)
        population.assign(population.states[order], population.energies[order])
        population.energies[self.restart.parents :] = math.inf

    def _admit_elite(self, run: Run, elite: Tensor) -> None:
        """Copy the best earlier solution into a quarter of the chains, once they have converged.

        If it joined any sooner, its copies would take over the population.
        """
        population = run.population
        state = run.model.encode(elite.to(run.stepper.device))
        rows = torch.arange(len(population), device=state.device)
        chosen = (rows < self.restart.parents) & ((rows + population.first) % 4 == 3)
        population.assign(state, run.model.energies(state), where=chosen)
        self.elite, self.restart.quiet = None, 0

    def _merge(self, run: Run) -> None:
        """Merge the population into its best states. This is repeated while the best improves."""
        population, self.restart.merged = run.population, run.best_energy
        parents = run.ranks.concatenate(population.states)
        ranking = run.all_energies().argsort(stable=True)
        mine = population.first, population.states, population.energies
        self.crossover.merge(parents, ranking, *mine, self._seed(run))
        population.keep_best(run.step, run.budget.target)
        self.restart.matings += 1  # so that the next merge has other draws
        run.record()

    def _polish_effort(self, run: Run, search: LocalSearch) -> int:
        """Return the effort of a polish of the best state, or 0 for none.

        A new best is polished once, or for as long as that helps if no restart will fit.
        """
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
