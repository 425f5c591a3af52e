"""One rank's portfolio, from its starting points to its last descent, within its share of a budget.

A *step* is one evaluation for each of the run's `chains`, which is also the number of minima that
the result holds.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from torchopt.annealing.budget import Budget
from torchopt.annealing.driver import Options, Progress
from torchopt.annealing.resumable import State
from torchopt.annealing.steppers.tensor.model import working_on
from torchopt.annealing.streams import Stream
from torchopt.problems.continuous.calls import on_host
from torchopt.problems.continuous.minima import Minima
from torchopt.problems.continuous.objective import (
    INFEASIBLE,
    ExhaustedError,
    Objective,
    as_energies,
)
from torchopt.problems.continuous.portfolio import Portfolio
from torchopt.runtime.errors import InputError
from torchopt.runtime.seeds import derive_seed, generator

# These shares of the budget are for the starting points at most, and for the last descent.
OPENING, CLOSING = 0.05, 0.02
LAST_DESCENT = 500  # evaluations that it may add to a budget in steps, if it has autograd
CHECK_STEPS = 32  # between checks that the function still gives the best point its value


def default_chains(objective: Objective, budget: Budget) -> int:
    """Return a rank's default number of chains, which is lower if the function is slow."""
    chains = 256 if objective.calls.energy.batched else 32
    if budget.steps is None and budget.seconds is not None:
        affordable = int(0.01 * budget.seconds / objective.meter.row_seconds)
        chains = min(chains, 128, max(affordable, 4))
    return max(min(chains, objective.meter.most_rows // 8), 2)


class PortfolioRun:
    """Runs a portfolio on one rank, and keeps the minima that it finds.

    Attributes:
        rows: This rank's share of the chains.
        set_up: The count of evaluations before the first step.
        improved_at: The count when the best value last fell by more than rounding.
    """

    def __init__(
        self, objective: Objective, polish: bool, options: Options, progress: Progress
    ) -> None:
        self.objective, self.meter = objective, objective.meter
        self.portfolio = Portfolio(objective, polish)
        self._options, self._progress = options, progress
        self.meter.is_timed = options.budget.steps is None
        seed = derive_seed(options.seed, Stream.DRIVER, options.ranks.rank)
        objective.random.bit_generator.state = np.random.PCG64(seed).state
        self.set_up = self.improved_at = self._checked_at = 0
        self._polished = False

    def open(self, chains: int) -> None:
        """Evaluate the starting points: the user's, and random ones if the budget allows."""
        objective, options, box = self.objective, self._options, self.objective.calls.box
        mine = self._share(chains)
        source = generator(options.seed, Stream.DRIVER, mine.start, device=box.low.device)
        starts, given = on_host(box.uniform(len(mine), source)), 0
        if options.initial is not None:
            if len(options.initial) > chains:
                raise InputError(f"{len(options.initial)} initial states, but only {chains} chains")
            given = len(initial := options.initial[mine.start : mine.stop])
            starts[:given] = on_host(box.holding(initial))
        if self.meter.count + (sure := max(given, 1)) > self._allowed:
            raise InputError(
                f"evaluations={options.budget.evaluations} are too few: checking the function and "
                "starting the search take that many"
            )
        with working_on(box.low.device), np.errstate(all="ignore"):
            values = objective(starts[:sure])  # whatever the time, since a result needs them
        if sure < len(starts) and not (options.initial is not None and options.budget.steps == 0):
            with self.searching(OPENING), suppress(ExhaustedError):
                values = np.append(values, objective(starts[sure:]))
        repeated = np.arange(len(starts)) % len(values)
        self.minima = Minima(starts[repeated], values[repeated], objective.width)
        self.set_up = self.meter.count

    def take_points(self, tree: State) -> None:
        """Start from a checkpoint's best points and count of evaluations, in place of `open`."""
        saved, engines = tree["population"], tree["engine"]["ranks"]
        mine = self._share(chains := len(saved["best_energies"]))
        points, values = (
            on_host(saved[name][mine.start : mine.stop]).copy()
            for name in ("best_solutions", "best_energies")
        )
        self.minima = Minima(points, values, self.objective.width)
        self.objective.offer(points[values.argmin()], float(values.min()))
        stepped = tree["run"]["step"] * len(mine)
        counted = sum(engine["objective"]["figures"][1] for engine in engines)
        self.meter.count = self.improved_at = counted * len(mine) // chains or stepped
        self.set_up = self.meter.count - stepped

    @contextmanager
    def searching(self, share: float) -> Iterator[None]:
        """Within this block, stop evaluating at the target or at `share` of the budget."""
        budget, meter = self._options.budget, self.meter
        self.objective.target = budget.target
        meter.limit = np.floor(share * self._allowed) if share else 0
        seconds = math.inf if budget.seconds is None else share * budget.seconds
        seconds -= 2 * meter.fastest_call + 1e-3  # for the last call, and the result's own
        meter.watch(partial(_seconds_left, self._progress, seconds))
        meter.expected = min(self.in_steps, (budget.seconds or math.inf) / meter.row_seconds)
        if not meter.is_timed:
            meter.batch = min(self.rows, meter.most_rows)
        with working_on(self.objective.calls.box.low.device), np.errstate(all="ignore"):
            yield

    @property
    def in_steps(self) -> float:
        """The number of evaluations that the budget's steps stand for on this rank."""
        steps = self._options.budget.steps
        return math.inf if steps is None else steps * self.rows

    def take_turn(self) -> None:
        """Give one component a turn, and keep what it found."""
        objective, meter = self.objective, self.meter
        meter.watch(meter.seconds_left)
        if meter.count > self._checked_at + CHECK_STEPS * self.rows:
            self._checked_at = meter.count
            self._check()
        value = objective.best_value
        self.portfolio.advance()
        gain = value - objective.best_value
        if gain > 1e-12 * abs(objective.best_value) and gain > 1e-15 * self.minima.usual_size:
            self.improved_at = meter.count
        while objective.minima:
            self.minima.add(*objective.minima.pop())

    def finish(self) -> None:
        """Descend from the best point."""
        objective, value = self.objective, self.objective.best_value
        with self.searching(1.0):
            self._check()
            least = LAST_DESCENT * (objective.has_autograd is not False)
            self.portfolio.descend(max(CLOSING * self.in_steps, least))
        self._polished = objective.best_value < value

    def details(self) -> dict[str, Any]:
        """Return each component's evaluations and best value, and other figures, over all ranks."""
        gather, components = self._options.ranks.all_gather, {}
        for part in self.portfolio.components:
            counts, lows = zip(*gather((part.evaluations, part.record)), strict=True)
            best = self._progress.sign * float(as_energies(min(lows)))
            components[part.name] = {"evaluations": sum(counts), "best": best}
        return {
            "invalid_states": sum(gather(self.objective.invalid)),
            "polished": any(gather(self._polished)),
            "components": components,
        }

    def state(self) -> State:
        return {
            "objective": self.objective.state(),
            "portfolio": self.portfolio.state(),
            "minima": self.minima.state(),
            "counts": [self.set_up, self.improved_at, self._checked_at],
        }

    def restore(self, state: State) -> None:
        self.objective.restore(state["objective"])
        self.portfolio.restore(state["portfolio"])
        self.minima.restore(state["minima"])
        self.set_up, self.improved_at, self._checked_at = state["counts"]

    def _share(self, chains: int) -> range:
        """Take this rank's share of the chains and of the evaluations, and return the chains."""
        ranks, initial = self._options.ranks, self._options.initial
        if chains < ranks.size:
            raise InputError(f"{ranks.size} ranks need at least as many chains, not {chains}")
        mine, self._allowed = ranks.share(chains), math.inf
        if evaluations := self._options.budget.evaluations:
            for_the_result = 1 if initial is None else 2 + len(initial)
            self._allowed = (evaluations - for_the_result) * len(mine) // chains
        self.rows = len(mine)
        return mine

    def _check(self) -> None:
        """Evaluate the minima again if the function is noisy, or if a callback has changed it."""
        objective, minima = self.objective, self.minima
        (point, value), precision = objective.best, objective.precision
        if value >= INFEASIBLE or self.meter.limit - self.meter.count <= 2 * self.rows:
            return
        rounding = precision**0.4 * abs(value) + precision**0.8 * minima.usual_size
        with suppress(ExhaustedError):
            if abs((now := float(objective(point[None])[0])) - value) > rounding:
                objective.best_point, objective.best_value = point, now
                self.portfolio.forget()
                minima.values[:] = objective(minima.points)


def _seconds_left(progress: Progress, deadline: float) -> float:
    return 0.0 if progress.signal else deadline - progress.clock()
