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
from torchopt.annealing.run import Run
from torchopt.annealing.schedules import Floats, spaced_temperatures
from torchopt.annealing.strategies.base import Strategy
from torchopt.runtime.errors import InputError, whole_number
from torchopt.runtime.seeds import derive_seed

RESAMPLE_BELOW = 0.7  # the effective share of the chains
FEWEST_CHAINS, FEWEST_EXACT_CHAINS = 32, 1024  # by default
SHARE, FAMILIES, LOG_Z, MEAN = range(4)  # rows of the figures, which have a column a stage


@dataclass
class PopulationAnnealing(Strategy):
    """All chains cool together, and those of low energy multiply at the others' expense.

    Args:
        stages: The number of temperatures. They share the budget equally.
        exact: Start from uniform states at infinite temperature, use moves that keep the Gibbs
            measure, and report log Z and the mean value at each stage.
    """

    stages: int = 200
    exact: bool = False
    name = "population"
    saved = (
        "temperatures",
        "began",
        "stage",
        "coldness",
        "log_z",
        "log_weights",
        "ancestors",
        "figures",
    )

    def __post_init__(self) -> None:
        self.stages = whole_number("stages", self.stages, 1)

    def start(self, run: Run, chains: int | None) -> None:
        if chains is None:
            fewest = FEWEST_EXACT_CHAINS if self.exact else FEWEST_CHAINS
            chains = max(run.default_chains(), min(fewest, run.capacity.most_chains()))
        run.populate(chains, uniform=self.exact)
        run.engine.adapting = True  # from all the chains, so each one's bias is of order 1 / chains
        self.began = run.elapsed
        count = min(self.stages, run.budget.steps or self.stages)
        if self.exact:
            _require_random_starts(run)
            temperatures = _from_infinity(run, count)
        else:
            temperatures = spaced_temperatures(run.schedule, count, run.budget.steps)
        self.temperatures = torch.from_numpy(temperatures)
        self.stage, self.coldness = -1, 0.0 if self.exact else 1 / float(temperatures[0])
        self.log_z = (self.exact and run.problem.log_solution_count()) or 0.0
        self.log_weights = torch.from_numpy(np.full(chains, -math.log(chains)))  # they sum to 1
        self.ancestors = torch.arange(chains, device="cpu")
        self.figures = torch.from_numpy(np.full((4, count), np.nan))

    def advance(self, run: Run) -> None:
        count, budget = len(self.temperatures), run.budget
        # The clock's stages end a little early, so that the last is reached. With a budget in
        # steps it takes over only once it is clearly ahead.
        lead = 0.0 if budget.steps is None else CLOCK_LEAD
        span = max(run.pacer.deadline - self.began, 1e-6) * (1 - CLOCK_LEAD)
        due = max(int(((run.elapsed - self.began) / span - lead) / (1 - lead) * count), 0)
        if budget.steps is not None:
            due = max(due, ((run.step + 1) * count - 1) // budget.steps)
        if (due := min(due, count - 1)) > self.stage:
            self._enter(run, due)
        if budget.steps is None:
            last_step, end = math.inf, self.began + span * (self.stage + 1) / count
            end = run.pacer.deadline if self.stage == count - 1 else end
        else:
            last_step, end = (self.stage + 1) * budget.steps // count, math.inf
        run.hold(self.temperatures[self.stage, None], last_step, end)

    def details(self, run: Run) -> dict[str, Any]:
        """By stage, from the hottest. Stages that the clock skipped are left out."""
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
        apart = (1 - 1 / figures[FAMILIES]) / (1 - 1 / run.chains)
        errors = apart.clamp(0.0, 1.0).reciprocal().log().sqrt().nan_to_num(math.inf, math.inf)
        return details | {
            "log_z": float(figures[LOG_Z, -1]),
            "log_z_error": float(errors[-1]),
            "log_z_by_stage": figures[LOG_Z],
            "mean_values": run.problem.sign * figures[MEAN],
        }

    def _enter(self, run: Run, stage: int) -> None:
        energies = run.all_energies().cpu()
        coldness = 1 / float(self.temperatures[stage])
        self._reweigh(energies, coldness - self.coldness)
        self.stage, self.coldness = stage, coldness
        weights = self.log_weights.exp().numpy()  # NumPy's sums do not depend on the threads
        share = 1 / (len(weights) * (weights**2).sum())
        families = 1 / (np.bincount(self.ancestors.numpy(), weights) ** 2).sum()
        mean = (weights * energies.numpy().clip(-1e308, 1e308)).sum()
        self.figures.numpy()[:, stage] = share, families, self.log_z, mean
        if share < RESAMPLE_BELOW:
            offset = np.random.default_rng(derive_seed(run.seed, 5, stage)).random()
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
    """Each chain is a parent in proportion to its weight, to within one copy."""
    edges = weights.cumsum()
    points = (np.arange(len(weights)) + offset) / len(weights) * edges[-1]
    return edges.searchsorted(points, side="right").clip(max=np.flatnonzero(weights)[-1])


def _from_infinity(run: Run, count: int) -> Floats:
    """The schedule, after a descent to it from where uniform states weigh about the same."""
    energies = run.all_energies().cpu().numpy()
    finite = energies[np.isfinite(energies)]
    top = 8 * float(finite.std()) if len(finite) else 0.0
    hot, cold = spaced_temperatures(run.schedule, 2, run.budget.steps)
    descent = math.log(max(top / hot, 1.0))
    early = int(count * descent / (descent + max(abs(math.log(hot / cold)), 1e-9)))
    early = min(early, count - 1)
    later = spaced_temperatures(run.schedule, count - early, run.budget.steps)
    return np.concatenate([np.geomspace(max(top, hot), hot, early, endpoint=False), later])


def _require_random_starts(run: Run) -> None:
    states = run.population.states
    alike = len(states) > 32 and bool((states == states[0]).all())
    if run.problem.log_solution_count() is None and any(run.ranks.all_gather(alike)):
        raise InputError(
            "log Z needs uniformly random starts, but `initial` gave every chain the same state"
        )
