"""The arrays in which some chains run a compiled program, and one launch of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.population import Population, overwrite_rows
from torchopt.annealing.steppers.base import Plan
from torchopt.compiler.changes import LISTED, TWO
from torchopt.compiler.errors import users_frame
from torchopt.compiler.workspace import Compiled
from torchopt.kernels.jobs import map_tensors
from torchopt.kernels.launch import capacity, lane_count, launch
from torchopt.problems.energy.compiled import metropolis as kernel
from torchopt.problems.energy.compiled.metropolis import Job, NoPenalties, Settings, metropolis
from torchopt.problems.energy.model import EnergyModel

CACHE_LINE = 128  # bytes, with its prefetched neighbour
VERDICTS = 2**16  # that are remembered

STEP_COST = 30  # additions in a bare step, which is the unit of effort
USUAL_ACCEPTANCE = 0.1  # of the moves, when the objective can be screened
LEAST_REVIEW_STEPS = 256
REFRESH_REVIEWS = 256  # the least number between two refreshes against drift
REFRESH_SHARE = 0.02  # of the time, at most, for those
FACTOR_SHARE = 0.1  # of the time, at most, for adapting the factors


@dataclass(frozen=True)
class Recipe:
    """All that is needed to run chains of one problem.

    Attributes:
        model: The user's functions.
        compiled: Their program.
        moves: Gives the moves of so many chains, as the kernel takes them.
        kinds: The kinds of move that those can draw.
        move_count: About how many different moves a state has.
        exact: Whether the chains must keep the Gibbs measure.
    """

    model: EnergyModel
    compiled: Compiled
    moves: Callable[[int], Any]
    kinds: frozenset[int]
    move_count: float
    exact: bool

    def bytes_per_chain(self) -> int:
        """Estimate the memory of one chain."""
        compiled, entries = self.compiled, sum(self.model.entries)
        cells = (2 * compiled.dtype.itemsize + 9) * compiled.cells
        return cells + 8 * compiled.table + 16 * entries + 32 * self.model.sweep + 16 * CACHE_LINE


class Chains:
    """The kernel's arrays for a population, which keeps the states in the user's dtype."""

    def __init__(self, recipe: Recipe, population: Population) -> None:
        self.recipe, self.population = recipe, population
        compiled, model, device = recipe.compiled, recipe.model, population.states.device
        count, self.sites, outputs = len(population), model.sweep, 1 + len(compiled.limits)

        def rows(length: int, dtype: torch.dtype = torch.float64, fill: float = 0) -> Tensor:
            """Threads write to these at every step, so no two may share a line of the cache."""
            unit = CACHE_LINE // dtype.itemsize
            return torch.full(
                (count, (length // unit + 1) * unit), fill, dtype=dtype, device=device
            )

        penalties: Any = NoPenalties()  # type: ignore[call-arg]
        first_weights = torch.ones(1, device=device)
        if compiled.limits:
            penalties, first_weights = model.compiled_penalties(count)
        weights = rows(outputs)
        weights[:, :outputs] = first_weights.to(device)
        entries = sum(model.entries) if penalties.WEIGHS_ENTRIES else 0
        logged = compiled.cells if compiled.logs else 0
        has_doubts = any(limit.doubt for limit in compiled.limits)
        listed = self.sites if LISTED in recipe.kinds or has_doubts else 0
        self.factors = rows(entries, torch.int32, penalties.FIRST_FACTOR)
        self.weights, self.totals = weights, rows(outputs)
        self.cells = rows(2 * compiled.cells, compiled.dtype)
        limits = [(0.0, 0.0), *((limit.doubt / 2, limit.margin / 2) for limit in compiled.limits)]
        costs = np.array([compiled.screen_costs, compiled.update_costs]) / STEP_COST
        job = Job(  # type: ignore[call-arg]
            program=compiled.program,
            moves=recipe.moves(count),
            penalties=penalties,
            settings=self._settings(bool(entries)),
            outputs=(0,) * outputs,
            work=(
                rows(compiled.table),
                rows(logged, torch.int32),
                rows(logged, torch.int32),
                rows(compiled.cells, torch.int8),
                rows(compiled.logs + 2, torch.int32),
                self.totals,
                rows(outputs),
                weights,
                self.factors,
                rows(entries),
            ),
            betas=rows(1),
            limits=torch.tensor(limits, dtype=torch.float64, device=device),
            costs=torch.from_numpy(costs.round().astype(np.int64) + 1),
            verdicts=torch.zeros(VERDICTS if has_doubts else 1, dtype=torch.int64, device=device),
            listed_sites=rows(listed, torch.int32),
            listed_values=rows(listed),
            counters=rows(8, torch.int64),
            energies=rows(4, fill=math.inf),
            best_states=rows(self.sites, compiled.dtype),
        )
        self.job: Job = map_tensors(lambda tensor: tensor.to(device), job)
        self.invalidate()

    def invalidate(self) -> None:
        """Have every chain compute everything afresh, and take its best state again."""
        self.job.counters[:, kernel.NEEDS] = kernel.REFRESH
        self._best_energies: Tensor | None = None

    def advance(self, plan: Plan, seed: int, step: int, target: float = -math.inf) -> Tensor:
        """Make the steps and return the counters. States may have been replaced since last time."""
        population, counters, energies = self.population, self.job.counters, self.job.energies
        states, best = (
            part.view(len(part), -1) for part in (population.states, population.best_states)
        )
        held, held_best = self.cells[:, : self.sites], self.job.best_states[:, : self.sites]
        counters[:, kernel.NEEDS].clamp_(min=(held != states).any(1).long())
        held.copy_(states)
        if self._best_energies is None or not self._best_energies.equal(population.best_energies):
            held_best.copy_(best)
            energies[:, kernel.BEST_ENERGY] = population.best_energies
        counters[:, kernel.STEP], counters[:, kernel.BEST_STEP :] = step, 0
        settings = self.job.settings._replace(
            seed=seed,
            first_step=step,
            last_step=step + plan.steps,
            round_steps=plan.round_steps,
            target=target,
            is_ending=plan.is_ending,
        )
        job = self.job._replace(settings=settings, betas=plan.betas(states.device))
        self._launch(job)
        while len(job.verdicts) > 1 and self._answer_questions():
            self._launch(job)
        states.copy_(held)
        population.energies.copy_(energies[:, kernel.ENERGY])
        population.best_energies.copy_(energies[:, kernel.BEST_ENERGY])
        self._best_energies, best_steps = (
            population.best_energies.clone(),
            counters[:, kernel.BEST_STEP],
        )
        overwrite_rows(
            best_steps > 0, (best, held_best.to(best.dtype)), (population.best_steps, best_steps)
        )
        return counters

    def unweighted(self) -> Tensor:
        """Return each chain's energy, and whether it surely breaks each constraint."""
        totals = self.totals[:, : len(self.job.outputs)]
        is_broken = ~(totals[:, 1:] <= self.job.limits[1:, 1])
        return torch.cat([totals[:, :1], is_broken.double()], 1)

    def capacity(self) -> int:
        """Return how many chains the device runs at once."""
        return capacity(metropolis, self.job, self.cells, **self._how())

    def adapted(self) -> dict[str, Tensor]:
        """Return, by name, all that the chains have learnt and a checkpoint must keep."""
        owners = self.job.moves, self.job.penalties
        own = {"weights": self.weights, "factors": self.factors}
        own |= {"next_copy": self.job.counters[:, kernel.NEXT_COPY]}
        own |= {"least_violation": self.job.energies[:, kernel.BEST_VIOLATION]}
        return own | {name: getattr(owner, name) for owner in owners for name in owner.SAVED}

    def _launch(self, job: Job) -> None:
        """Run the kernel. If a plain function reads out of bounds, let Python say where."""
        try:
            launch(metropolis, job, self.cells, **self._how())
        except IndexError as error:
            origins = " or ".join(expense.origin for expense in self.recipe.compiled.expenses)
            fault = f"an index is out of bounds in a function that begins at {origins}"
            try:
                self.recipe.model.totals(self._as_states(self.cells))
            except Exception as cause:
                name, place = users_frame(cause)
                fault = f"an index is out of bounds in {name}{place}: {cause}"
            raise IndexError(fault) from error

    def _as_states(self, rows: Tensor) -> Tensor:
        states = self.population.states
        return rows[:, : self.sites].to(states.dtype).reshape(-1, *states.shape[1:])

    def _how(self) -> dict[str, bool]:
        is_serial = self.recipe.compiled.is_serial
        return {"serial": is_serial, "hot_rows": not is_serial}

    def _settings(self, has_factors: bool) -> Settings:
        compiled, kinds = self.recipe.compiled, self.recipe.kinds
        review_steps = (
            max(self.sites // 2, LEAST_REVIEW_STEPS) // kernel.BLOCK_STEPS * kernel.BLOCK_STEPS
        )
        share = USUAL_ACCEPTANCE if any(compiled.screen_costs) else 1.0
        step_cost = STEP_COST + min(compiled.screen_costs[kind] for kind in kinds)
        step_cost += share * compiled.update_costs[TWO]
        refresh = compiled.refresh_cost / (step_cost * review_steps)  # in reviews
        drifts = compiled.epsilon > 0
        adapts_factors = has_factors and not self.recipe.exact
        return Settings(
            sites=self.sites,
            seed=0,
            first_chain=self.population.first,
            first_step=0,
            last_step=0,
            round_steps=1,
            lookahead=1 if LISTED in kinds else lane_count(self.population.states.device),
            review_steps=review_steps,
            refresh_reviews=max(math.ceil(refresh / REFRESH_SHARE), REFRESH_REVIEWS) * drifts,
            factor_reviews=math.ceil(2 * refresh / FACTOR_SHARE) * adapts_factors,
            target=-math.inf,
            is_exact=self.recipe.exact,
            is_ending=False,
        )

    def _answer_questions(self) -> bool:
        """Ask the user's functions about the states that chains wait on, if there are any."""
        job = self.job
        rows = (job.counters[:, kernel.NEEDS] == kernel.VERDICT).nonzero()[:, 0]
        if len(rows):
            asked = self._as_states(job.listed_values[rows])
            is_broken = self.recipe.model.totals(asked)[:, 1:].sum(1) > 0
            codes = job.counters[rows, kernel.QUESTION]
            job.verdicts[(codes >> 1) & (VERDICTS - 1)] = codes - is_broken.long()
            job.counters[rows, kernel.NEEDS] = kernel.NOTHING
        return len(rows) > 0
