"""The annealer is the usual driver. It lets a strategy run a problem's search."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.checkpoint.state import capture, restore, saved_states
from torchopt.annealing.driver import Driver, Options, Outcome
from torchopt.annealing.model import Model
from torchopt.annealing.problem import Problem
from torchopt.annealing.resumable import State
from torchopt.annealing.run import Run
from torchopt.annealing.schedules import Schedule
from torchopt.annealing.search import Request
from torchopt.annealing.selection import open_search
from torchopt.annealing.strategies import Strategy, default_strategy

FEWEST_SWEEPS = 10  # a shorter run is told that it is too short
USEFUL_SWEEPS = 100  # and that it needs this many
DECODED_ENTRIES = 2**22  # at a time, to bound the memory


class Annealer(Driver):
    """Anneals chains. A strategy or schedule that is None is left to the problem's search.

    `resumed` names the strategy of the checkpoint that the run goes on from.
    """

    def __init__(
        self,
        problem: Problem,
        options: Options,
        *,
        strategy: Strategy | None = None,
        schedule: Schedule | None = None,
        engine: str = "auto",
        compile: bool = False,
        resumed: str | None = None,
    ) -> None:
        request = Request(
            options.ranks.device,
            options.budget,
            options.chains,
            engine,
            exact=bool(strategy and strategy.exact),
            strategy=strategy.name if strategy else resumed,
            one_temperature=not strategy or strategy.one_temperature,
            compile=compile,
        )
        search = open_search(problem, request, options.may_use_cpu)
        self.options = options
        self.strategy = strategy or default_strategy(search, options.chains, resumed)
        self.progress = self.run = Run(
            problem,
            search,
            options.budget,
            schedule,
            options.seed,
            initial=options.initial,
            ranks=options.ranks,
            clock=options.clock,
        )

    def start(self) -> None:
        self.strategy.start(self.run, self.options.chains)

    def advance(self) -> None:
        self.strategy.advance(self.run)

    def stop_reason(self) -> str | None:
        run = self.run
        return self.strategy.stop_reason(run) or ("seconds" if run.seconds_left <= 0 else None)

    def settle(self) -> None:
        self.run.settle()
        self.run.record()

    def energies(self, solutions: Tensor) -> Tensor:
        return self.run.model.energies(saved_states(self.run, solutions)).cpu()

    def capture(self) -> State:
        return capture(self.run, self.strategy)

    def restore(self, tree: State) -> None:
        restore(self.run, self.strategy, tree)

    def outcome(self, reason: str) -> Outcome:
        run, gather = self.run, self.run.ranks.concatenate
        run.settle()
        energies = gather(run.population.best_energies).cpu()
        steps = gather(run.population.best_steps).cpu().numpy()
        states = gather(run.population.best_states)
        solutions = partial(_decoded, run.model, states.cpu(), run.stepper.device)
        # Of those that reached the target, the first to do so wins, however long the launch was.
        reached = energies.clamp(run.budget.target)
        row = int(np.lexsort((energies.numpy(), steps, reached.numpy()))[0])
        if energies[row] == math.inf:  # then each row holds the state that broke the least
            row = _least_violating(run.problem, solutions())
        best = run.model.decode(states[row : row + 1])[0].cpu().clone()
        return Outcome(
            candidates=[best, *self._best_start()],
            energies=energies,
            solutions=solutions,
            steps=int(steps[row]) if reason == "target" else run.step,
            evaluations=run.step * run.most_chains,
            chains=run.most_chains,
            device=run.stepper.device,
            engine=run.stepper.name,
            strategy=self.strategy.name,
            schedule=self.strategy.schedule_used(run),
            details=run.stepper.details(run.ranks) | self.strategy.details(run),
            advice=self._advice() if reason in ("seconds", "steps", "evaluations") else "",
        )

    def _advice(self) -> str:
        """Say what the run needs, if it made too few moves for its result to mean much."""
        run, crossover = self.run, self.run.search.crossover
        has_descended = (
            self.strategy.name == "recombination" and crossover and crossover.local_search
        )
        if run.step >= FEWEST_SWEEPS * run.model.sweep or has_descended or run.budget.steps == 0:
            return ""
        steps = USEFUL_SWEEPS * run.model.sweep
        is_timed = run.pacer.pace and run.step != run.budget.steps
        time = f", or about {steps / run.pacer.pace:.2g} s at this pace" if is_timed else ""
        return (
            f"each chain made only {run.step:,} proposals, too few to anneal this problem; "
            f"it needs {steps:,} or more{time}"
        )

    def _best_start(self) -> list[Tensor]:
        """Return the best of the user's starts as it was given: a state may not hold it exactly."""
        run, given = self.run, self.options.initial
        if given is None or run.initial is None:
            return []
        energies = run.model.energies(run.initial)
        row = _least_violating(run.problem, given) if energies.isinf().all() else energies.argmin()
        return [given[int(row)].cpu().clone()]


def _least_violating(problem: Problem, solutions: Tensor) -> int:
    return int(torch.as_tensor(sum(problem.violations(solutions).values())).argmin())


def _decoded(model: Model, states: Tensor, device: torch.device) -> Tensor:
    rows = max(1, DECODED_ENTRIES // max(states[0].numel(), 1))
    return torch.cat([model.decode(some.to(device)).cpu() for some in states.split(rows)])
