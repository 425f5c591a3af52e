"""Population annealing: cool in stages, weigh the chains at each, and resample them.

Hukushima and Iba (2003); Machta (2010). The mean weight of a stage estimates the ratio of its
partition function to the last one's. The error comes from how much weight each start's
descendants hold (Chan and Lai, 2013).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.cooling import CLOCK_LEAD
from torchopt.annealing.population import Population
from torchopt.annealing.resumable import State
from torchopt.annealing.run import Run
from torchopt.annealing.sampling.diagnostics import warn_of_mixing
from torchopt.annealing.schedules import Floats, spaced_temperatures
from torchopt.annealing.steppers.base import Plan
from torchopt.annealing.strategies.base import Strategy
from torchopt.annealing.streams import Stream
from torchopt.runtime.errors import InputError, whole_number
from torchopt.runtime.progress import notice
from torchopt.runtime.seeds import derive_seed

RESAMPLE_BELOW = 0.7  # the effective share of the chains
STEP_SHARE = 0.9  # of it, that a stage keeps on the way down to the schedule
FEWEST_FAMILIES, LEAST_SHARE = 24, 0.15  # below either, error bars were seen not to hold
FEWEST_CHAINS, FEWEST_EXACT_CHAINS = 32, 1024  # by default
SHARE, FAMILIES, LOG_Z, MEAN = range(4)  # rows of the figures, which have a column a stage


@dataclass
class PopulationAnnealing(Strategy):
    """Cool all chains together, and let those of low energy multiply at the others' expense.

    Args:
        stages: The number of temperatures. They share the budget equally.
        exact: Start from uniform states at infinite temperature, use moves that keep the Gibbs
            measure, and report log Z and the mean value at each stage. The first stages descend
            to the schedule, as fast as the effective sample size allows.
    """

    stages: int = 200
    exact: bool = False
    name = "population"
    state_version = 2

    def __post_init__(self) -> None:
        self.stages = whole_number("stages", self.stages, 1)

    def start(self, run: Run, chains: int | None) -> None:
        if chains is None:
            fewest = FEWEST_EXACT_CHAINS if self.exact else FEWEST_CHAINS
            chains = max(run.default_chains(), min(fewest, run.capacity.most_chains()))
        run.populate(chains, uniform=self.exact)
        if self.exact and not run.step:
            _check_starts(run)
        run.stepper.adapting = True  # from all chains, so each one's bias is of order 1 / chains
        self.began, self.descending = run.elapsed, self.exact
        count = min(self.stages, run.budget.steps or self.stages)
        temperatures = spaced_temperatures(run.schedule, count, run.budget.steps)
        self.temperatures = torch.from_numpy(temperatures)
        self.stage, self.beta = -1, 0.0 if self.exact else 1 / float(temperatures[0])
        self.log_z = (self.exact and run.problem.log_solution_count()) or 0.0
        self.log_weights = torch.from_numpy(np.full(chains, -math.log(chains)))  # they sum to 1
        self.ancestors = torch.arange(chains, device="cpu")
        self.figures = torch.from_numpy(np.full((4, count), np.nan))

    def advance(self, run: Run) -> None:
        count, steps = len(self.temperatures), run.budget.steps
        # The clock's stages end a little early, so that the last is reached.
        span = max(run.pacer.deadline - self.began, 1e-6) * (1 - CLOCK_LEAD)
        if (due := self._stage_due(run, (run.elapsed - self.began) / span)) > self.stage:
            self._enter(run, due)
        last_step, end = math.inf, math.inf
        if steps is not None:
            last_step = (self.stage + 1) * steps // count
        elif self.stage < count - 1:
            end = self.began + span * (self.stage + 1) / count
        run.hold(self.temperatures[self.stage, None], last_step, end)

    def details(self, run: Run) -> dict[str, Any]:
        """Return figures by stage, from the hottest, without stages that the clock skipped."""
        reached = ~self.figures[SHARE].isnan()
        figures = self.figures[:, reached]
        details: dict[str, Any] = {
            "temperatures": self.temperatures[reached],
            "effective_shares": figures[SHARE],
            "families": figures[FAMILIES],
        }
        if not self.exact or self.stage < 0:
            return details
        # Two chains share an ancestor with probability 1 / families, and would with 1 / chains.
        families, share = float(figures[FAMILIES, -1]), float(figures[SHARE].min())
        log_z, error = float(figures[LOG_Z, -1]), math.inf
        if self.stage < len(self.temperatures) - 1:
            log_z = math.nan
            notice("the run ended before its last temperature, so only log_z_by_stage is known")
        elif families >= FEWEST_FAMILIES and share >= LEAST_SHARE and math.isfinite(self.log_z):
            error = math.sqrt(max(math.log((1 - 1 / run.chains) / (1 - 1 / families)), 0.0))
        else:
            warn_of_mixing(
                f"log Z may be far too low, and has no error bar: {families:.3g} families of "
                f"chains are left, and one stage kept {share:.0%} of their weight; give more "
                f"{'steps or chains' if share >= LEAST_SHARE else 'stages and steps'}"
            )
        return details | {
            "log_z": log_z,
            "log_z_error": error,
            "log_z_by_stage": figures[LOG_Z],
            "mean_values": run.problem.sign * figures[MEAN],
        }

    def state(self) -> State:
        return {
            "temperatures": self.temperatures,
            "began": self.began,
            "descending": self.descending,
            "stage": self.stage,
            "beta": self.beta,
            "log_z": self.log_z,
            "log_weights": self.log_weights,
            "ancestors": self.ancestors,
            "figures": self.figures,
        }

    def restore(self, state: State) -> None:
        self.temperatures, self.began = state["temperatures"], state["began"]
        self.descending, self.stage, self.beta = state["descending"], state["stage"], state["beta"]
        self.log_z, self.log_weights = state["log_z"], state["log_weights"]
        self.ancestors, self.figures = state["ancestors"], state["figures"]

    def _stage_due(self, run: Run, time_spent: float) -> int:
        """Return the stage that the run should be in, given the share of its time that is spent."""
        count, steps = len(self.temperatures), run.budget.steps
        if steps is None:
            return min(int(time_spent * count), count - 1)
        by_steps = ((run.step + 1) * count - 1) // steps
        by_clock = int((time_spent - CLOCK_LEAD) / (1 - CLOCK_LEAD) * count)  # once clearly ahead
        return min(max(by_steps, by_clock), count - 1)

    def _descend(self, run: Run, stage: int, energies: Floats) -> None:
        """Set a stage's temperature between infinity and the start of the schedule.

        The schedule is reached by the middle stage at the latest.
        """
        count = len(self.temperatures)
        first = 1 / spaced_temperatures(run.schedule, 2, run.budget.steps)[0]
        beta, left = first, count // 2 - stage
        if left > 0:
            beta = self.beta + longest_step(energies, self.log_weights.numpy(), first - self.beta)
            beta = max(beta, self.beta ** (1 - 1 / left) * first ** (1 / left))
        self.descending = bool(beta < first * (1 - 1e-9))
        if self.descending:
            self.temperatures[stage] = 1 / beta
        else:
            later = spaced_temperatures(run.schedule, count - stage, run.budget.steps)
            self.temperatures[stage:] = torch.from_numpy(later)

    def _enter(self, run: Run, stage: int) -> None:
        energies = run.all_energies().cpu()
        if self.descending:
            self._descend(run, stage, energies.numpy())
        beta = 1 / float(self.temperatures[stage])
        self._reweigh(energies, beta - self.beta)
        self.stage, self.beta = stage, beta
        weights = self.log_weights.exp().numpy()  # NumPy's sums do not depend on the threads
        share = 1 / (len(weights) * (weights**2).sum())
        families = 1 / (np.bincount(self.ancestors.numpy(), weights) ** 2).sum()
        mean = (weights * energies.numpy().clip(-1e308, 1e308)).sum()
        self.figures.numpy()[:, stage] = share, families, self.log_z, mean
        if share < RESAMPLE_BELOW:
            offset = np.random.default_rng(derive_seed(run.seed, Stream.RESAMPLING, stage)).random()
            parents = torch.from_numpy(systematic_parents(weights, offset))
            run.resample(parents)
            self.ancestors = self.ancestors[parents]
            self.log_weights.fill_(-math.log(len(weights)))

    def _reweigh(self, energies: Tensor, cooling: float) -> None:
        log_weights = self.log_weights.numpy()
        alive = np.isfinite(energies.numpy()) & (log_weights > -math.inf)
        if not alive.any():  # there is nothing to choose between, and no estimate
            self.log_z = -math.inf
            return
        least = energies.numpy()[alive].min()
        log_weights[alive] -= cooling * (energies.numpy()[alive] - least)
        log_weights[~alive] = -math.inf
        total = np.logaddexp.reduce(log_weights)
        log_weights -= total
        self.log_z += float(total - cooling * least)


def systematic_parents(weights: Floats, offset: float) -> Floats:
    """Resample systematically: return sorted indices, each repeated as its weight deserves."""
    edges = weights.cumsum()
    points = (np.arange(len(weights)) + offset) / len(weights) * edges[-1]
    return edges.searchsorted(points, side="right").clip(max=np.flatnonzero(weights)[-1])


def longest_step(energies: Floats, log_weights: Floats, most: float) -> float:
    """Return the rise in beta whose weights keep `STEP_SHARE` of the effective sample size.

    It is the conditional effective sample size of Zhou, Johansen and Aston (2016).
    """
    from scipy.optimize import brentq

    alive = np.isfinite(energies) & (log_weights > -math.inf)
    if not alive.any():
        return most
    rises, weights = energies[alive] - energies[alive].min(), np.exp(log_weights[alive])

    def surplus(log_step: float) -> float:
        factors = np.exp(-math.exp(log_step) * rises)
        kept = (weights * factors).sum() ** 2 / (weights * factors**2).sum() / weights.sum()
        return kept - STEP_SHARE

    if surplus(math.log(most)) >= 0:
        return most
    return math.exp(brentq(surplus, -math.log(rises.max()) - 7, math.log(most), xtol=1e-3))


def _check_starts(run: Run) -> None:
    """Refuse starts that are not in equilibrium at infinite temperature, as log Z needs."""
    if run.initial is not None:
        notice("log Z needs uniform starts, so the chains do not begin from `initial`")
    if run.problem.log_solution_count() is not None:
        return
    before = run.population
    after = Population.of(before.states.clone(), before.energies.clone(), before.first)
    plan = Plan.at(math.inf, min(2 * run.model.sweep, 512))
    run.stepper.advance(after, plan, derive_seed(run.seed, Stream.CHECK_OF_STARTS), 0, -math.inf)
    # From that law, reversible moves raise an energy as often as they lower it.
    signs = run.ranks.concatenate((after.energies - before.energies).nan_to_num(0, 0, 0).sign())
    alike = len(before) > 32 and bool((before.states == before.states[0]).all())
    if signs.sum().abs() > 5 * signs.abs().sum().sqrt() or any(run.ranks.all_gather(alike)):
        raise InputError(
            "log Z needs uniformly random starts, but those that `initial` draws are not: at "
            "infinite temperature the moves lead away from them"
        )
