"""A run in progress: the chains, where they stand, and what strategies may do with them.

Every rank holds the same copy of everything here but `population`, and takes the time from
rank 0. So a strategy that reads only these attributes makes the same decisions on all ranks.
"""

import math
import time

import torch
from torch import Tensor

from torchopt.annealing.budget import Budget, Clock
from torchopt.annealing.engines.base import Engine, Plan
from torchopt.annealing.history import History, Record
from torchopt.annealing.population import Population
from torchopt.annealing.problem import Problem
from torchopt.annealing.schedules import Schedule
from torchopt.kernels.clock import compile_clock
from torchopt.runtime.devices import CPU, free_memory, require_memory
from torchopt.runtime.errors import InputError
from torchopt.runtime.ranks import Ranks
from torchopt.runtime.seeds import derive_seed

LAUNCH_SECONDS = 0.1


class Run:
    saved = ("schedule", "chains", "most_chains", "step", "elapsed", "best_energy", "start_count")
    population: Population

    def __init__(
        self,
        problem: Problem,
        engine: Engine,
        budget: Budget,
        schedule: Schedule,
        seed: int,
        *,
        initial: Tensor | None = None,
        ranks: Ranks | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.problem, self.engine, self.model = problem, engine, engine.model
        self.budget, self.schedule, self.seed = budget, schedule, seed
        self.ranks = ranks or Ranks(engine.device)
        self.clock = clock or Clock(budget)
        self.initial = None if initial is None else self.model.encode(initial.to(engine.device))
        self.history = History()
        self.chains = self.most_chains = 0  # over all ranks: now, and at the most
        self.step = 0  # proposals a chain
        self.start_count = 0  # how often fresh starts were drawn
        self.elapsed = 0.0  # as of the latest record
        self.best_energy = math.inf
        self.pace = 0.0  # steps a second in the latest launch; 0 when unknown
        self.signal = 0  # one that this rank has caught
        self.interrupted = False  # on any rank
        example = self.model.starts(range(1), seed)[0]
        self.bytes_per_chain = engine.bytes_per_chain(example)
        self._state_size = example.numel()

    # Sizes and times

    def default_chains(self) -> int:
        mine = min(self.engine.default_chains(self.budget), self.chains_that_fit())
        given = 0 if self.initial is None else len(self.initial)
        return max(min(self.ranks.all_gather(mine)) * self.ranks.size, given)

    def chains_that_fit(self, extra_bytes: int = 0) -> int:
        """On this rank's device, with room to spare."""
        return max(1, free_memory(self.engine.device) // 2 // (self.bytes_per_chain + extra_bytes))

    @property
    def deadline(self) -> float:
        """When the search must end, to leave time to settle all chains and evaluate the best."""
        if self.budget.seconds is None:
            return math.inf
        closing = self._state_size * (3e-9 * self.chains / self.ranks.size + 6e-8)
        reserve = closing + self.engine.closing_share * self.budget.seconds
        return self.budget.seconds - min(reserve + 1e-3, self.budget.seconds / 2)

    def steps_within(self, seconds: float = LAUNCH_SECONDS) -> int:
        """How many steps to put in a launch that should last `seconds`, or to the deadline."""
        if not self.pace:
            return self.ranks.broadcast(self.engine.cautious_steps(len(self.population)))
        return max(1, int(self.pace * min(seconds, LAUNCH_SECONDS, self.deadline - self.elapsed)))

    # What strategies do

    def populate(self, chains: int, *, uniform: bool = False, copy_initial: bool = True) -> None:
        """Begin again with `chains` fresh chains, keeping the best found so far.

        The user's initial states take their place: in all rows, or in one row each.
        """
        if chains < self.ranks.size:
            raise InputError(f"{chains} chains cannot be shared among {self.ranks.size} ranks")
        mine, device = self.ranks.share(chains), self.engine.device
        fit = free_memory(device) // self.bytes_per_chain * self.ranks.size
        job = f"a run of {chains:,} chains"
        require_memory(len(mine) * self.bytes_per_chain, device, job, f"{fit:,} chains would fit")
        states = self.fresh_starts(mine, uniform=uniform)
        if self.initial is not None and not uniform:
            if len(self.initial) > chains:
                raise InputError(f"{len(self.initial)} initial states, but only {chains} chains")
            rows = torch.arange(mine.start, mine.stop, device=device)
            rows = rows if copy_initial else rows[rows < len(self.initial)]
            states[: len(rows)] = self.initial[rows % len(self.initial)]
        population = Population.of(states, self.model.energies(states), mine.start, self.step)
        if self.chains:
            population.inherit_best(self.population)
        self.population, self.chains, self.pace = population, chains, 0.0
        self.most_chains = max(self.most_chains, chains)
        if not self.schedule.is_complete:
            hot, cold = self.ranks.broadcast(self.engine.temperatures(population, self.seed))
            self.schedule = self.schedule.fitted(hot, cold)
        self.record()

    def fresh_starts(self, chains: range, *, uniform: bool = False) -> Tensor:
        self.start_count += 1
        starts = self.model.uniform_starts if uniform else self.model.starts
        return starts(chains, derive_seed(self.seed, 1, self.start_count))

    def sweep(self, plan: Plan) -> None:
        """Advance every chain. A plan's temperatures for each chain cover all ranks."""
        population, temperatures = self.population, plan.temperatures
        if temperatures.shape[1] > 1:
            mine = population.chains
            plan = plan._replace(temperatures=temperatures[:, mine.start : mine.stop])
        started = time.perf_counter() - compile_clock.seconds()
        accepted = self.engine.advance(population, plan, self.seed, self.step, self.budget.target)
        total = int(accepted.sum())  # this also waits for a GPU
        seconds = time.perf_counter() - compile_clock.seconds() - started
        self.step += plan.steps
        self.record(float(temperatures[-1].mean()), total / plan.steps, plan.steps / seconds)

    def all_energies(self) -> Tensor:
        """The current energies of the chains of all ranks."""
        return self.ranks.concatenate(self.population.energies)

    def resample(self, parents: Tensor) -> None:
        """Give chain `i` the state of chain `parents[i]`, both counted over all ranks."""
        population = self.population
        mine = parents[population.chains.start : population.chains.stop].to(self.engine.device)
        states = self.ranks.concatenate(population.states)
        population.assign(states[mine], self.all_energies()[mine])

    def settle(self) -> None:
        """Recompute energies, which drift as float differences are summed, and keep the best."""
        population = self.population
        population.energies.copy_(self.model.energies(population.states))
        population.best_energies.copy_(self.model.energies(population.best_states))
        population.keep_best(self.step, self.budget.target)

    def record(
        self, temperature: float = math.nan, accepted: float = math.nan, pace: float = 0.0
    ) -> None:
        """Agree with the other ranks on where the run stands, and add that to the history."""
        energies = self.population.energies
        finite = energies.isfinite()
        figures = [
            self.population.best_energies.min(),
            energies.where(finite, 0).sum(),
            finite.sum(),
        ]
        mine = *torch.stack(figures).to(CPU).tolist(), accepted, pace, self.clock(), self.signal
        best, total, count, accepts, paces, clocks, signals = zip(
            *self.ranks.all_gather(mine), strict=True
        )
        self.best_energy, self.elapsed, self.interrupted = min(best), clocks[0], any(signals)
        self.pace = min(paces) or self.pace
        sign, mean = self.problem.sign, sum(total) / sum(count) if sum(count) else math.nan
        values = sign * self.best_energy, sign * mean
        self.history.add(
            Record(self.elapsed, self.step, *values, temperature, sum(accepts) / self.chains)
        )
