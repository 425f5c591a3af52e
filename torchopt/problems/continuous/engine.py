"""The engine of a continuous problem: the tensor engine's chains, within a portfolio."""

import math
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.budget import Budget, Clock
from torchopt.annealing.engines.base import Plan
from torchopt.annealing.engines.tensor.calibration import few
from torchopt.annealing.engines.tensor.engine import TensorEngine
from torchopt.annealing.engines.tensor.model import working_on
from torchopt.annealing.population import Population
from torchopt.annealing.resumable import State
from torchopt.problems.continuous import records
from torchopt.problems.continuous.objective import as_energy, on_host
from torchopt.problems.continuous.portfolio import Portfolio
from torchopt.runtime.errors import InputError
from torchopt.runtime.ranks import Ranks
from torchopt.runtime.seeds import derive_seed

if TYPE_CHECKING:
    from torchopt.problems.continuous.model import BoxModel

LONGEST_LAUNCH = 0.25  # seconds; the pace of a launch depends on which components it holds
OPENING, CLOSING = 0.05, 0.02  # shares of the budget, for the first descent and the last
FIRST_DESCENT, LAST_DESCENT = 200, 500  # evaluations: at most, and with autograd at least
CHECK_STEPS = 32  # between looks at whether the function still gives the best point its value


class PortfolioEngine(TensorEngine):
    """A step is one evaluation for each chain, whichever component makes them.

    With exact moves the chains take every step, and only the first and last descents are added.
    """

    model: "BoxModel"
    state_version = 3  # raise it when any component's attributes change

    def __init__(
        self, model: "BoxModel", budget: Budget, *, exact: bool, compile: bool = False
    ) -> None:
        super().__init__(model, budget, exact=exact, compile=compile)
        self.objective, self.meter = model.objective, model.objective.meter
        self.objective.target = budget.target
        self.meter.is_timed = budget.steps is None and budget.seconds is not None
        # A cycle of references would hold on to the memory after the run.
        step_chains = partial(PortfolioEngine._step_chains, weakref.proxy(self))
        self.portfolio = Portfolio(self.objective, step_chains, model.descends)
        self.closing_share = CLOSING if self.portfolio.descent else 0.0
        self.exact, self.polished, self._clock = exact, False, Clock(budget)
        self.seed = -1  # until the search begins
        self.allowed = math.inf  # evaluations, less those that the result needs
        self.step = 0.0  # a turn may end part of the way through one
        self.best_step = self.checked_step = 0

    @property
    def evaluations(self) -> int:
        return self.meter.count

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        meter, end = self.meter, math.inf
        with self._searching(population, seed, 1 - self.closing_share):
            if self.exact:
                steps = int(max(min(plan.steps, (meter.limit - meter.count) / len(population)), 0))
                meter.count += steps * len(population)
                return super().advance(population, plan._replace(steps=steps), seed, step, target)
            self.step = max(self.step, step)
            # A launch that did no work would make the pace seem huge, and the next launch so too.
            if meter.is_timed:
                self.step, end = step, time.perf_counter() + LONGEST_LAUNCH
                if meter.is_spent:
                    meter.end_at(lambda: end - time.perf_counter())
            accepted = torch.zeros_like(population.best_steps)
            self._launch = population, plan, step, accepted
            while self.step < step + plan.steps and not self.objective.is_exhausted:
                self._take_turn(population)
                if time.perf_counter() > end:
                    break
        del self._launch
        return accepted

    def end_round(self, population: Population, chains: Any, steps: range, target: float) -> None:
        population.keep_best(steps.stop if self.exact else int(self.step) + 1, target)

    def temperatures(self, population: Population, seed: int) -> tuple[float, float]:
        budget, changes = self.budget, np.zeros(0)
        if budget.steps != 0 and budget.seconds != 0:
            with self._searching(population, seed, OPENING if self.meter.is_timed else 1.0):
                share = OPENING * (budget.steps or math.inf) * len(population)
                self.portfolio.descend(min(share, FIRST_DESCENT))
            with self._searching(population, seed, 1 - self.closing_share):
                changes = self.portfolio.coordinates.thermal_changes(min(len(population), 32))
        if not len(changes):
            energies = on_host(population.energies)
            changes = np.diff(np.unique(energies[np.isfinite(energies)]))
        hot = 2 * float(np.median(changes)) if len(changes) else 1.0
        return hot, hot / 1000

    def default_chains(self, budget: Budget) -> int:
        """Few enough that their step is a small part of the time."""
        objective, meter = self.objective, self.meter
        chains = 4096 if self.device.type == "cuda" else 128 if meter.is_timed else 256
        chains = chains if objective.energy.batched else 32
        if meter.is_timed and (seconds := 0.01 * (budget.seconds or 0)):
            if meter.fastest_call < 10 * seconds < 10 * chains * meter.row_seconds:
                # The first call may have been slow only for being the first.
                objective.try_on(self.model.starts(range(meter.count), 0)[:16])
            chains = min(chains, max(int(seconds / meter.row_seconds), 4))
        return few(chains, 4 * objective.size)

    def finish(self, population: Population, seconds: float | None) -> None:
        """Descend from the best point, and from the best chain, which may be in a lower basin."""
        objective = self.objective
        most = CLOSING * (self.budget.steps or math.inf) * len(population)
        with self._searching(population, 0, 1.0):
            self._check(population)
            value = objective.best_value
            for start in (None, records.lowest(population.states, population.energies)[0]):
                self.portfolio.descend(
                    max(most, LAST_DESCENT * (objective.has_autograd is not False)), start
                )
            self.polished = objective.best_value < value

    def details(self, ranks: Ranks) -> dict[str, Any]:
        sign, components = -1 if self.objective.energy.maximize else 1, {}
        for part in self.portfolio.components:
            counts, lows = zip(*ranks.all_gather((part.evaluations, part.record)), strict=True)
            best = sign * as_energy(min(lows))
            components[part.name] = {"evaluations": sum(counts), "best": best}
        details = super().details(ranks)
        details["invalid_states"] += sum(ranks.all_gather(self.objective.invalid))
        return details | {
            "polished": any(ranks.all_gather(self.polished)),
            "components": components,
        }

    def state(self) -> State:
        return super().state() | {
            "portfolio": self.portfolio.state(),
            "objective": self.objective.state(),
            "budget": [self.seed, self.allowed, self._clock()],
            "steps": [self.step, self.best_step, self.checked_step],
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self.portfolio.restore(state["portfolio"])
        self.objective.restore(state["objective"])
        self.seed, self.allowed, seconds = state["budget"]
        self.step, self.best_step, self.checked_step = state["steps"]
        self._clock.add(seconds)

    @contextmanager
    def _searching(self, population: Population, seed: int, share: float) -> Iterator[None]:
        """Work until `share` of the budget is spent, in step with the chains' records."""
        meter, seconds, clock = self.meter, self.budget.seconds, self._clock
        if self.seed < 0:
            self._begin(population, seed)
        meter.limit = np.floor(share * self.allowed)
        if seconds is not None:
            closing = 3 * meter.fastest_call + 1e-3 if share == 1 else 0.0  # to make the result
            meter.end_at(lambda: share * seconds - closing - clock())
        if meter.is_timed:
            meter.expected = (seconds or 0) / meter.row_seconds
        else:
            meter.expected = (self.budget.steps or math.inf) * len(population)
            meter.batch = min(len(population), meter.most_rows)
        self.portfolio.chains.join(population)
        with working_on(self.device), np.errstate(all="ignore"):
            records.take_best(self.objective, population)
            yield
        records.leave_best(self.objective, population, self.best_step)

    def _begin(self, population: Population, seed: int) -> None:
        self.seed, budget = seed, self.budget
        stream = np.random.PCG64(derive_seed(seed, 5, population.first))
        self.objective.random.bit_generator.state = stream.state
        if budget.evaluations and budget.steps:
            self.allowed = budget.steps * len(population) - 2 - self.model.given
            if self.evaluations > self.allowed:
                raise InputError(
                    f"evaluations={budget.evaluations} are too few: checking f and starting the "
                    "chains take that many"
                )

    def _take_turn(self, population: Population) -> None:
        objective, count, step = self.objective, self.meter.count, int(self.step) + 1
        if step > self.checked_step + CHECK_STEPS:
            self.checked_step = step
            self._check(population)
        value = objective.best_value
        self.portfolio.advance()
        self.step += max(self.meter.count - count, 1) / len(population)
        if objective.best_value < value:
            self.best_step = step
        records.leave_minima(objective, population, step)

    def _step_chains(self, first: int, steps: int) -> None:
        """Each is a round, or a hot chain could visit the best point and leave it unseen."""
        population, plan, start, accepted = self._launch
        temperatures = plan.temperatures[int(self.step - start) // plan.round_steps]
        turn = Plan(steps, 1, temperatures.expand(steps, -1))
        accepted += super().advance(population, turn, self.seed, first, self.objective.target)

    def _check(self, population: Population) -> None:
        if records.refresh_if_stale(self.objective, population, self.model, int(self.step)):
            self.portfolio.forget()
