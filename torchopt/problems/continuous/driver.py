"""The driver behind `to.anneal` runs a portfolio on each rank, and agrees on when they end."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.driver import Driver, Options, Outcome, Progress
from torchopt.annealing.resumable import State
from torchopt.annealing.schedules import Geometric
from torchopt.annealing.steppers.tensor.model import working_on
from torchopt.problems.continuous.calls import on_host
from torchopt.problems.continuous.objective import INFEASIBLE, Objective, as_energies
from torchopt.problems.continuous.run import CLOSING, PortfolioRun, default_chains

NAME = "portfolio"
KIND = [NAME, 1]  # raise the number when any component's attributes change

LAUNCH_SECONDS, LAUNCHES = 0.1, 48  # a launch lasts that long at most, and there are that many
# With no budget, a search ends once it has gone on this many times as long as it took to find its
# best point, or as the shortest search takes. It is more patient when it has a target.
PATIENCE, PATIENCE_FOR_A_TARGET = 20, 1000
SHORTEST_SEARCH, SHORTEST_A_VARIABLE = 2000, 2000  # evaluations


class PortfolioDriver(Driver):
    """Advances the portfolio, turn by turn, until the budget is spent."""

    def __init__(self, objective: Objective, polish: bool, sign: float, options: Options) -> None:
        self.objective, self.meter, self.options = objective, objective.meter, options
        self.progress = Progress(sign, options.budget, options.seed, options.ranks, options.clock)
        self.run = PortfolioRun(objective, polish, options, self.progress)

    def start(self) -> None:
        options, ranks = self.options, self.options.ranks
        usual = ranks.broadcast(default_chains(self.objective, options.budget)) * ranks.size
        given = 0 if options.initial is None else len(options.initial)
        self.progress.chains = options.chains or max(usual, given)
        self.run.open(self.progress.chains)
        self._note()

    def advance(self) -> None:
        budget, clock, meter = self.options.budget, self.options.clock, self.meter
        end = clock() + min(LAUNCH_SECONDS, (budget.seconds or math.inf) / LAUNCHES)
        last = meter.count + self.run.in_steps / LAUNCHES
        with self._searching():
            while meter.count < last and not self.objective.is_exhausted:
                self.run.take_turn()
                if clock() > end:
                    break
            if budget.steps is not None and budget.has_target:
                self._catch_up()
        self._note()

    def stop_reason(self) -> str | None:
        budget, meter, objective = self.options.budget, self.meter, self.objective
        with self._searching():
            is_spent, is_late = meter.count >= meter.limit, meter.seconds_left() <= 0
        patience = PATIENCE_FOR_A_TARGET if budget.has_target else PATIENCE
        longest = max(self.run.improved_at, SHORTEST_SEARCH + SHORTEST_A_VARIABLE * objective.size)
        has_stalled = meter.count > patience * longest and objective.best_value < INFEASIBLE
        gathered = self.options.ranks.all_gather((is_spent, has_stalled, is_late))
        spent, stalled, late = zip(*gathered, strict=True)
        if all(spent):
            self.progress.step = budget.steps or 0
            return "steps"
        if budget.open_ended and all(stalled):
            return "converged"
        return "seconds" if any(late) else None

    def finish(self) -> None:
        self.run.finish()

    def outcome(self, reason: str) -> Outcome:
        objective, gather = self.objective, self.options.ranks.all_gather
        # Of the ranks that reached the target, the first to do so wins.
        place = max(objective.best_value, objective.target), self.meter.count
        _, best = min(gather((place, objective.best_point)), key=lambda pair: pair[0])
        solutions, energies = self._population()
        return Outcome(
            candidates=[torch.from_numpy(best).to(solutions.dtype)],
            energies=energies,
            solutions=partial(torch.clone, solutions),
            steps=self.progress.step,
            evaluations=sum(gather(self.meter.count)) + 1,  # the result evaluates the best again
            chains=self.progress.chains,
            device=objective.calls.box.low.device,
            engine="tensor",
            strategy=NAME,
            schedule=Geometric(),
            details=self.run.details(),
        )

    def energies(self, solutions: Tensor) -> Tensor:
        twin = Objective(self.objective.calls)  # a checkpoint's check must leave no trace
        with working_on(twin.calls.box.low.device), np.errstate(all="ignore"):
            return torch.from_numpy(as_energies(twin(on_host(solutions))))

    def capture(self) -> State:
        solutions, energies = self._population()
        return {
            "population": {"best_solutions": solutions, "best_energies": energies},
            "strategy": {"name": NAME},
            "engine": {"kind": KIND, "ranks": self.options.ranks.all_gather(self.run.state())},
        }

    def restore(self, tree: State) -> None:
        """Resume a checkpoint. If its version or its ranks differ, only its points are used."""
        ranks, engine = self.options.ranks, tree["engine"]
        self.progress.chains = tree["run"]["chains"]
        self.run.take_points(tree)
        if engine["kind"] == KIND and len(engine["ranks"]) == ranks.size:
            self.run.restore(engine["ranks"][ranks.rank])

    @contextmanager
    def _searching(self) -> Iterator[None]:
        """Limit the search to the budget, apart from what is kept for the last descent."""
        with self.run.searching(1 - CLOSING if self.run.portfolio.descent else 1):
            if not self.options.budget.evaluations:
                self.meter.limit = self.run.set_up + self.run.in_steps
            yield

    def _catch_up(self) -> None:
        """Make as many evaluations as a rank that reached the target, so that the run repeats."""
        objective = self.objective
        reached = self.meter.count if objective.best_value <= objective.target else math.inf
        first = min(self.options.ranks.all_gather(reached))
        while self.meter.count <= first < math.inf and not objective.is_exhausted:
            self.run.take_turn()

    def _note(self) -> None:
        step = (self.meter.count - self.run.set_up) // self.run.rows
        self.progress.step = min(self.options.ranks.all_gather(step))
        energies = torch.from_numpy(as_energies(self.run.minima.values))
        self.progress.note(float(as_energies(self.objective.best_value)), energies)

    def _population(self) -> tuple[Tensor, Tensor]:
        """Gather the local minima and best points of all ranks, and return them with energies."""
        minima = deepcopy(self.run.minima)
        minima.add(*self.objective.best)
        gathered = self.options.ranks.all_gather((minima.points, minima.values))
        points, values = map(np.concatenate, zip(*gathered, strict=True))
        dtype = self.objective.calls.box.low.dtype
        return torch.from_numpy(points).to(dtype), torch.from_numpy(as_energies(values))
