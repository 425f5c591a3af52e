"""A run in progress: the chains, where they stand, and what strategies may do with them.

Every rank holds the same copy of everything here but `population`, and takes the time from
rank 0. So a strategy that reads only these attributes makes the same decisions on all ranks.
Strategies change a run through its methods alone.
"""

import math
import time

import torch
from torch import Tensor

from torchopt.annealing.budget import Budget, Clock
from torchopt.annealing.capacity import Capacity
from torchopt.annealing.driver import Progress
from torchopt.annealing.pacing import Pacer
from torchopt.annealing.pilot import find_temperatures
from torchopt.annealing.population import Population
from torchopt.annealing.problem import Problem
from torchopt.annealing.schedules import Geometric, Schedule
from torchopt.annealing.search import Search
from torchopt.annealing.steppers.base import Plan
from torchopt.annealing.streams import Stream
from torchopt.kernels.clock import compile_clock
from torchopt.runtime.errors import InputError
from torchopt.runtime.ranks import Ranks
from torchopt.runtime.seeds import derive_seed


class Run(Progress):
    """Holds the chains of one search. With no `schedule`, it finds its own temperatures."""

    population: Population

    def __init__(
        self,
        problem: Problem,
        search: Search,
        budget: Budget,
        schedule: Schedule | None,
        seed: int,
        *,
        initial: Tensor | None = None,
        ranks: Ranks | None = None,
        clock: Clock | None = None,
    ) -> None:
        stepper = search.stepper
        ranks, clock = ranks or Ranks(stepper.device), clock or Clock(budget)
        super().__init__(problem.sign, budget, seed, ranks, clock)
        self.problem, self.search = problem, search
        self.schedule, self.chooses_schedule = schedule or search.schedule, schedule is None
        self.hot_share: float | None = None  # a thermostat's first aim, if temperatures follow one
        self.stepper, self.model = stepper, stepper.model
        self.initial = None if initial is None else self.model.encode(initial.to(stepper.device))
        example = self.model.starts(range(1), seed)[0]
        self.capacity = Capacity(search, ranks, example)
        evaluating = problem.evaluation_seconds * (1 if initial is None else 2)
        self.pacer = Pacer(budget, stepper, ranks, example.numel(), evaluating)
        self.most_chains = 0  # over all ranks, at any one time
        self.start_count = 0  # how often fresh starts were drawn
        self.elapsed = ranks.broadcast(clock())

    # What strategies ask

    @property
    def steps_left(self) -> int | None:
        return None if self.budget.steps is None else self.budget.steps - self.step

    @property
    def seconds_left(self) -> float:
        return self.pacer.deadline - self.elapsed

    def default_chains(self) -> int:
        """Return the usual number of chains, or one for each of the user's starts if more."""
        return max(self.capacity.usual_chains(), 0 if self.initial is None else len(self.initial))

    def steps_within(self, seconds: float = math.inf) -> int:
        """Return the steps for a launch that should end within `seconds`, and by the deadline."""
        return self.pacer.steps_within(min(seconds, self.seconds_left))

    def all_energies(self) -> Tensor:
        """Return the current energies of the chains of all ranks."""
        return self.ranks.concatenate(self.population.energies)

    def starts_differ(self) -> bool:
        """Return whether the chains have different random starts, as tests of mixing assume."""
        states = self.population.states
        is_spread = len(states) == 1 or bool((states != states[0]).any())
        return self.initial is None and all(self.ranks.all_gather(is_spread))

    def best_solution(self) -> Tensor:
        """Return the best solution of all ranks, as `[1, ...]` on the CPU."""
        population, gather = self.population, self.ranks.concatenate
        row = population.best_energies.argmin(0, keepdim=True)
        rank = gather(population.best_energies[row]).argmin(0, keepdim=True)
        return self.model.decode(gather(population.best_states[row])[rank]).cpu()

    # What strategies do

    def populate(
        self,
        chains: int,
        *,
        uniform: bool = False,
        copy_initial: bool = True,
        temperatures: tuple[float, float] | None = None,
        cools: bool = False,
    ) -> None:
        """Begin again with `chains` fresh chains, keeping the best found so far.

        Args:
            chains: Their number over all ranks.
            uniform: Whether to draw them at infinite temperature, and ignore the user's starts.
            copy_initial: Whether the user's starts fill all rows, and not just one row each.
            temperatures: Hot and cold, for a schedule that leaves them open. By default a pilot
                run finds them.
            cools: Whether the chains will go through a `Cooling`, which can follow a thermostat.
        """
        mine = self.capacity.share(chains)
        states = self.fresh_starts(mine, uniform=uniform)
        if self.initial is not None and not uniform:
            if len(self.initial) > chains:
                raise InputError(f"{len(self.initial)} initial states, but only {chains} chains")
            rows = torch.arange(mine.start, mine.stop, device=states.device)
            rows = rows if copy_initial else rows[rows < len(self.initial)]
            states[: len(rows)] = self.initial[rows % len(self.initial)]
        population = Population.of(states, self.model.energies(states), mine.start, self.step)
        if self.chains:
            population.inherit_best(self.population)
        self.population, self.chains = population, chains
        self.most_chains = max(self.most_chains, chains)
        self.pacer.reset(chains)
        if temperatures and not self.schedule.is_complete:
            self.schedule = self.schedule.fitted(*self.ranks.broadcast(temperatures))
        elif not self.schedule.is_complete:
            self._find_temperatures(follows=cools and self.chooses_schedule)
        self.record()

    def _find_temperatures(self, follows: bool) -> None:
        arguments = self.search, self.budget, self.population, self.chains, self.seed, follows
        hot, cold, hot_share = self.ranks.broadcast(find_temperatures(*arguments))
        if follows and hot_share is not None:
            self.schedule, self.hot_share = Geometric(), hot_share
        self.schedule = self.schedule.fitted(hot, cold)

    def fresh_starts(self, chains: range, *, uniform: bool = False) -> Tensor:
        """Draw starting states that no earlier call has drawn."""
        self.start_count += 1
        starts = self.model.uniform_starts if uniform else self.model.starts
        return starts(chains, derive_seed(self.seed, Stream.STARTS, self.start_count))

    def sweep(self, plan: Plan) -> int:
        """Advance every chain, and return how many uphill moves were accepted.

        A plan's temperatures for each chain cover all ranks, and so does the count.
        """
        population, temperatures = self.population, plan.temperatures
        if temperatures.shape[1] > 1:
            mine = population.chains
            plan = plan._replace(temperatures=temperatures[:, mine.start : mine.stop])
        population.uphill.zero_()
        started = time.perf_counter() - compile_clock.seconds()
        accepted = self.stepper.advance(population, plan, self.seed, self.step, self.budget.target)
        total, uphill = torch.stack([accepted, population.uphill]).sum(1).tolist()  # it waits
        seconds = time.perf_counter() - compile_clock.seconds() - started
        self.step += plan.steps
        speeds, counts = zip(*self.ranks.all_gather((plan.steps / seconds, uphill)), strict=True)
        self.pacer.pace = min(speeds)
        self.record(float(temperatures[-1].mean()), total / plan.steps)
        return sum(counts)

    def hold(self, temperatures: Tensor, last_step: float, end: float = math.inf) -> None:
        """Make one launch at fixed `temperatures`, ending by `last_step` and by the time `end`.

        There is one temperature, or one for each chain. With a budget in steps the launch is made
        of whole rounds, so the clock cannot change where they fall.
        """
        round_steps = self.pacer.longest_round(timed=self.budget.seconds is not None)
        steps = self.steps_within(end - self.elapsed)
        if self.budget.steps is not None or steps > round_steps:
            steps = max(steps - steps % round_steps, round_steps)
        steps = int(min(steps, last_step - self.step))
        rounds = -(-steps // round_steps)
        self.sweep(Plan(steps, min(round_steps, steps), temperatures.repeat(rounds, 1)))

    def resample(self, parents: Tensor) -> None:
        """Give chain `i` the state of chain `parents[i]`, both counted over all ranks."""
        population = self.population
        population.assign(*self.ranks.take(parents, population.states, population.energies))

    def settle(self) -> None:
        """Recompute energies, which drift as float differences are summed, and keep the best."""
        population = self.population
        if self.model.drifts:
            population.energies.copy_(self.model.energies(population.states))
            population.best_energies.copy_(self.model.energies(population.best_states))
        population.keep_best(self.step, self.budget.target)

    def record(self, temperature: float = math.nan, accepted: float = math.nan) -> None:
        """Add the present state of the chains of all ranks to the history."""
        population = self.population
        self.note(population.best_energies.min(), population.energies, temperature, accepted)
