"""Annealed chains on a continuous problem, for a named strategy or schedule, and for sampling."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.annealer import Annealer
from torchopt.annealing.driver import Driver, Options, Outcome
from torchopt.annealing.population import Population
from torchopt.annealing.resumable import State
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.base import Plan
from torchopt.annealing.steppers.tensor import TensorModel, tensor_search
from torchopt.annealing.steppers.tensor.stepper import TensorStepper
from torchopt.problems.continuous.calls import on_host
from torchopt.problems.continuous.moves import DifferentialMoves
from torchopt.problems.continuous.objective import (
    INFEASIBLE,
    ExhaustedError,
    Objective,
    as_energies,
)
from torchopt.problems.continuous.run import CLOSING, OPENING, PortfolioRun, default_chains
from torchopt.runtime.seeds import generator

GPU_CHAINS = 4096
FINDING = 0.5  # of the budget, at most, to find a feasible point
FIRST_DESCENT = 200  # evaluations, at most
# The hottest chains should stray this share of the box from a minimum, as so many moves measure.
THERMAL_STEP, THERMAL_MOVES = 0.03, 32
COOLING = 1000  # the first temperature over the last


def chain_search(objective: Objective, request: Request) -> Search:
    """Describe a search that anneals chains on the objective."""
    chains = default_chains(objective, request.budget)
    if request.device.type == "cuda" and objective.calls.energy.batched:
        chains = min(GPU_CHAINS, max(objective.meter.most_rows // 8, 2))
    return tensor_search(
        BoxModel(objective, request.exact), request, CountingStepper, chains=chains
    )


class BoxModel(TensorModel):
    """Chains that hold points of the box. An infeasible point has an infinite energy."""

    drifts = False

    def __init__(self, objective: Objective, exact: bool) -> None:
        calls, box = objective.calls, objective.calls.box

        def uniform(chains: range, seed: int) -> Tensor:
            return box.uniform(len(chains), generator(seed, chains.start, device=box.low.device))

        def of_a_batch(points: Tensor) -> Tensor:
            if calls.violations is None:
                return calls.energy(points)
            broken = calls.violations(points).any(1)
            return calls.guarded(points, ~broken).double().masked_fill(broken, math.inf)

        def one_by_one(points: Tensor) -> Tensor:
            try:
                return torch.from_numpy(as_energies(objective(on_host(points)))).to(points.device)
            except ExhaustedError:  # every move is refused, and the run ends
                return points.new_full([len(points)], math.inf)

        super().__init__(
            of_a_batch if calls.energy.batched else one_by_one,
            DifferentialMoves(box, exact),
            uniform,
            device=box.low.device,
            sweep=objective.size,
            foreign=(calls.energy, calls.violations),
        )
        self.objective = objective

    def count(self, evaluations: int) -> None:
        """Add to the count of batched evaluations, which a CUDA graph cannot do itself."""
        self.objective.meter.count += evaluations * self.objective.calls.energy.batched

    def encode(self, solutions: Tensor) -> Tensor:
        return self.objective.calls.box.holding(solutions)

    def energies(self, states: Tensor) -> Tensor:
        self.count(len(states))
        return super().energies(states)


class CountingStepper(TensorStepper):
    """Advances chains, but stops before a step that would exceed the limit on evaluations."""

    model: BoxModel
    state_version = 4
    counts_uphill = False  # the moves adapt their size, so acceptance says nothing of the heat

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        meter = self.model.objective.meter
        steps = int(max(min(plan.steps, (meter.limit - meter.count) / len(population)), 0))
        self.model.count(steps * len(population))
        return super().advance(population, plan._replace(steps=steps), seed, step, target)

    def end_round(self, population: Population, chains: Any, steps: range, target: float) -> None:
        population.keep_best(steps.stop, target)

    def state(self) -> State:
        return super().state() | {"objective": self.model.objective.state()}


class ChainsWithDescents(Driver):
    """Runs a local descent, then anneals the chains, and then descends from their best point.

    The first finds a feasible point and the temperatures, and the last gives the final digits.
    """

    def __init__(self, annealer: Annealer, polish: bool, options: Options) -> None:
        assert isinstance(annealer.run.model, BoxModel)
        self.annealer, self.progress = annealer, annealer.run
        self.objective = annealer.run.model.objective
        self.descents = PortfolioRun(self.objective, polish, options, annealer.run)

    def start(self) -> None:
        run, objective, portfolio = self.annealer.run, self.objective, self.descents.portfolio
        self.descents.open(self.annealer.options.chains or run.default_chains())
        is_idle = run.budget.steps == 0
        with self.descents.searching(0 if is_idle else FINDING):
            most = objective.meter.count + FINDING * objective.meter.expected
            while objective.best_value >= INFEASIBLE and objective.meter.count < most:
                if objective.is_exhausted:
                    break
                portfolio.advance()
        with self.descents.searching(0 if is_idle else OPENING):
            most = OPENING * objective.meter.expected
            portfolio.descend(min(most, FIRST_DESCENT))
        with self.descents.searching(1 - CLOSING):
            hot = _hottest(objective, int(np.clip(most, 4, THERMAL_MOVES)))
            run.search = replace(run.search, temperatures=(hot, hot / COOLING))
            self.annealer.start()
        self._trade_bests()
        if not self.annealer.strategy.exact:  # a chain might never leave a forbidden point
            chains = run.population
            chains.assign(chains.best_states[0], chains.best_energies[0], chains.energies.isinf())

    def advance(self) -> None:
        with self.descents.searching(1 - CLOSING):
            self.annealer.advance()

    def stop_reason(self) -> str | None:
        run, meter = self.annealer.run, self.objective.meter
        has_no_room = meter.count + 2 * len(run.population) > meter.limit  # to restart and step
        return "steps" if any(run.ranks.all_gather(has_no_room)) else self.annealer.stop_reason()

    def finish(self) -> None:
        self._trade_bests()
        self.descents.finish()
        self._trade_bests()

    def outcome(self, reason: str) -> Outcome:
        outcome, meter = self.annealer.outcome(reason), self.objective.meter
        details = self.descents.details()
        details["invalid_states"] += outcome.details["invalid_states"]
        evaluations = sum(self.progress.ranks.all_gather(meter.count)) + len(outcome.candidates)
        return outcome._replace(evaluations=evaluations, details=outcome.details | details)

    def energies(self, solutions: Tensor) -> Tensor:
        return self.annealer.energies(solutions)

    def capture(self) -> State:
        parts = self.progress.ranks.all_gather(self.descents.portfolio.state())
        return self.annealer.capture() | {"portfolios": parts}

    def restore(self, tree: State) -> None:
        self.annealer.restore(tree)
        self.descents.take_points(tree)
        ranks = self.progress.ranks
        if len(parts := tree.get("portfolios", ())) == ranks.size:
            self.descents.portfolio.restore(parts[ranks.rank])

    def _trade_bests(self) -> None:
        """Give the chains and the descents whichever of their two best points is better."""
        chains, objective = self.annealer.run.population, self.objective
        energy, row = chains.best_energies.min(0)
        objective.offer(on_host(chains.best_states[row]), float(energy))
        chains.best_states[0].copy_(torch.from_numpy(objective.best_point))
        chains.best_energies[0] = float(as_energies(objective.best_value))
        self.annealer.run.record()


def _hottest(objective: Objective, moves: int) -> float:
    """Return the first temperature, from the cost of short moves around the best point."""
    (start, value), random = objective.best, objective.random
    steps = THERMAL_STEP * objective.width
    steps[objective.integers] = np.ceil(steps[objective.integers])
    points, axes = np.tile(start, (moves, 1)), random.integers(objective.size, size=moves)
    points[np.arange(moves), axes] += random.choice([-1, 1], moves) * steps[axes]
    with suppress(ExhaustedError):
        changes = np.abs(as_energies(objective(objective.snapped(points))) - value)
        if len(changes := changes[(changes > 0) & (changes < INFEASIBLE)]):
            return 2 * float(np.median(changes))
    return 1.0
