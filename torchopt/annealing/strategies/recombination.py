"""Anneal a varied population briefly, then let its chains recombine until they converge."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchopt.annealing.cooling import Cooling
from torchopt.annealing.crossover import Crossover
from torchopt.annealing.run import LAUNCH_SECONDS, Run
from torchopt.annealing.strategies.base import Strategy
from torchopt.annealing.strategies.eras import FEWEST, FIRST, GROWTH, MOST, Era, era_size
from torchopt.annealing.strategies.stalls import Stalls
from torchopt.kernels.launch import worker_count
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import derive_seed


@dataclass
class Recombination(Strategy):
    """The default for tours. With a budget in steps there is one era, and those steps anneal it."""

    name = "recombination"
    saved = ("cooling", "era", "given", "champion", "stalls")

    def start(self, run: Run, chains: int | None) -> None:
        if run.model.crossover is None:
            raise InputError(
                "recombination needs a crossover, which only TSP has, with its default moves on "
                "the fused engine"
            )
        self.crossover: Crossover = run.model.crossover
        self.workers = min(run.ranks.all_gather(worker_count(run.engine.device))) * run.ranks.size
        fit = min(run.ranks.all_gather(run.chains_that_fit(self.crossover.bytes_per_chain)))
        self.most = max(min(fit * run.ranks.size, max(MOST, self.workers)), FEWEST)
        self.given, self.stalls = chains, Stalls()
        self.champion: Tensor | None = None
        run.elapsed = run.ranks.broadcast(run.clock())
        self._begin_era(run, FIRST, self.crossover.seconds_per_chain)
        if run.initial is not None:
            self.champion = _best_solution(run)

    def advance(self, run: Run) -> None:
        if not self.cooling.done(run):
            self.cooling.advance(run, launches=12)
        elif not self.era.has_converged(self.crossover.matings):
            self._breed(run)
        elif self.champion is not None:
            self._admit_champion(run, self.champion)
        else:
            self._end_era(run)

    def stop_reason(self, run: Run) -> str | None:
        if run.budget.steps is not None:
            return "steps" if self.stalls.attempts else None
        patience = math.inf if not run.budget.open_ended else 6 if run.budget.has_target else 2
        return "converged" if self.stalls.count >= patience else None

    def _begin_era(self, run: Run, wanted: int, seconds_per_chain: float) -> None:
        began, left, steps = run.elapsed, run.deadline - run.elapsed, run.budget.steps
        turns = left / seconds_per_chain
        size = min(era_size(wanted, turns, self.workers, steps is not None), self.most)
        too_few = size < max(FEWEST, 2 * run.ranks.size) and not self.given
        if too_few and run.chains:
            size, too_few = max(FEWEST, 2 * run.ranks.size), False
        size = self.given or (run.default_chains() if too_few else size - size % run.ranks.size)
        hot, cold = self.crossover.temperatures
        if too_few:  # a tour that is melted must have the time to cool again
            hot = max(hot * min(turns, 1.0) / 3, cold)
        run.schedule = run.schedule.fitted(hot, cold)
        run.populate(max(size, 0 if run.initial is None else len(run.initial)), copy_initial=False)
        self._add_founders(run, None if left == math.inf else left / 4)
        if too_few:  # there is time only to anneal
            self.cooling = Cooling.begin(run, steps)
        else:
            steps = steps or self.crossover.anneal_steps
            self.cooling = Cooling.begin(run, steps, began + left / 2)
        self.era = Era(began, run.chains // run.ranks.size)

    def _add_founders(self, run: Run, seconds: float | None) -> None:
        """In half of the rows that the user's initial states leave."""
        seed, count = derive_seed(run.seed, 6, run.start_count), min(max(run.chains, 32), 128)
        if run.budget.steps == 0 or (seconds is not None and seconds < 5e-3):
            return
        founders = run.ranks.on_leader(lambda: self.crossover.founders(seed, count, seconds))
        if founders is None:
            return
        population, device = run.population, run.engine.device
        chains = torch.arange(population.first, population.chains.stop, device=device)
        states = run.model.encode(founders.to(device))[chains // 2 % len(founders)]
        taken = 0 if run.initial is None else len(run.initial)
        population.assign(states, run.model.energies(states), (chains % 2 == 0) & (chains >= taken))
        population.keep_best(run.step, run.budget.target)
        run.record()
        self.champion = _best_solution(run)  # in case the anneal melts them

    def _breed(self, run: Run) -> None:
        era, population, ranks = self.era, run.population, run.ranks
        matings, left = self.crossover.matings, run.deadline - run.elapsed
        if era.matings == 0:
            run.settle()
            era.mating_seconds = self.crossover.mating_steps / (run.pace or 1e3)
        if left < math.inf:
            self._drop_stragglers(run, left)
            within = left if run.budget.steps else min(left, 3 * LAUNCH_SECONDS)
            matings = max(1, min(matings, int(within / era.mating_seconds)))
        # Uneven shares leave some ranks a row to spare, and it breeds while nobody is dropped.
        rows = len(population) if era.breeders == run.chains // ranks.size else era.breeders
        first = population.first if rows == len(population) else rows * ranks.rank
        states, energies, started = (
            population.states[:rows],
            population.energies[:rows],
            run.clock(),
        )
        seed = derive_seed(run.seed, 3, run.start_count, era.matings)
        parents = ranks.concatenate(states)
        born = self.crossover.breed(parents, first, states, energies, matings, seed)
        population.keep_best(run.step, run.budget.target)
        figures = ranks.all_gather((born.improvements, run.clock() - started))
        helpful, seconds = zip(*figures, strict=True)
        era.note(matings, max(seconds), sum(helpful) / (matings * len(parents)), born.matings_left)
        run.record()

    def _drop_stragglers(self, run: Run, left: float) -> None:
        population, fewest = run.population, max(FEWEST, self.workers) // run.ranks.size
        if self.era.shrink_to_fit(left, self.crossover.matings, fewest):
            order = population.energies.argsort(stable=True)
            population.assign(population.states[order], population.energies[order])
            population.energies[self.era.breeders :] = math.inf

    def _admit_champion(self, run: Run, champion: Tensor) -> None:
        """The best of earlier eras joins only now: sooner, its copies would take over."""
        population = run.population
        state = run.model.encode(champion.to(run.engine.device))
        rows = torch.arange(len(population), device=state.device)
        chosen = (rows < self.era.breeders) & ((rows + population.first) % 4 == 3)
        population.assign(state, run.model.energies(state), where=chosen)
        self.champion, self.era.quiet = None, 0

    def _end_era(self, run: Run) -> None:
        era = self.era
        self.stalls.judge(run)
        if not self.stop_reason(run):
            self.champion = _best_solution(run)
            turns = max(era.work / era.matings * run.ranks.size / self.workers, 1)
            self._begin_era(run, GROWTH * run.chains, (run.elapsed - era.began) / turns)


def _best_solution(run: Run) -> Tensor:
    """`[1, ...]`, on the CPU."""
    population, gather = run.population, run.ranks.concatenate
    row = population.best_energies.argmin(0, keepdim=True)
    rank = gather(population.best_energies[row]).argmin(0, keepdim=True)
    return run.model.decode(gather(population.best_states[row])[rank]).cpu()
