"""A short run on spare chains, which finds the temperatures to start from or checks a recipe."""

import math
import time
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.annealing import costs
from torchopt.annealing.budget import Budget
from torchopt.annealing.population import Population, overwrite_rows
from torchopt.annealing.search import Search
from torchopt.annealing.steppers.base import Plan
from torchopt.annealing.streams import Stream
from torchopt.annealing.thermostat import COLD_MOVES, HOT_SHARE, Thermostat
from torchopt.kernels.clock import compile_clock
from torchopt.runtime.seeds import derive_seed

# The size of a pilot.
CHAINS = 4  # on the fused engine; the tensor engine's batch keeps its size
STAGE_SHARE = 0.0015  # of the budget
MOST_SHARE = 0.06  # of a budget in seconds, after which no further stage is made
MOST_SWEEPS, AMPLE_STEPS = 30, 4096  # a stage is no longer than the larger of these
HOT_STAGES, COLD_STAGES = 10, 14
OPEN_ENDED_SHARE = 1 / 16  # of its ceiling, that a run with no budget is taken to last

# The check of a recipe.
FEWEST_SWEEPS, FEWEST_STEPS = 3, 256  # in a stage, for its figures to overrule the recipe
FROZEN_SHARE = 1e-3  # of uphill moves; with fewer, and none in a scan, the hot end is too cold
MOLTEN_SHARE, MOLTEN_MOVES = 0.02, 3  # with more, and more in a scan, the cold end is too hot

USUAL_SHARE = 0.4  # of uphill moves at infinite temperature, where few are null or forbidden


class Temperatures(NamedTuple):
    """The range to cool over.

    Attributes:
        hot: The first temperature.
        cold: The last, for a schedule that is fixed in advance.
        hot_share: The share of uphill moves for a thermostat to start with; None for a recipe.
    """

    hot: float
    cold: float
    hot_share: float | None = None


def find_temperatures(
    search: Search, budget: Budget, population: Population, chains: int, seed: int, follows: bool
) -> Temperatures:
    """Return the search's recipe if it holds, or else measured temperatures.

    Args:
        search: The search, whose stepper is left as it was.
        budget: The run's limits, of which this takes a few hundredths.
        population: This rank's chains at their starts, which are left as they are.
        chains: Their number over all ranks.
        seed: The run's seed.
        follows: Whether a thermostat will follow the run, so that no cold end need be measured.
    """
    stepper, recipe = search.stepper, search.temperatures
    if recipe and not stepper.counts_uphill:
        return Temperatures(*recipe)
    learnt = deepcopy(stepper.state())
    pilot = _Pilot(search, budget, population, chains, derive_seed(seed, Stream.PILOT))
    found = Temperatures(*recipe) if recipe and pilot.confirms(*recipe) else pilot.measure(follows)
    stepper.restore(learnt)
    return found


class _Pilot:
    def __init__(
        self, search: Search, budget: Budget, population: Population, chains: int, seed: int
    ) -> None:
        self.search, self.stepper, self.seed, self.step = search, search.stepper, seed, 0
        self.population, self.sweep = population, search.stepper.model.sweep
        is_batch = self.stepper.name == "tensor"
        self.count = len(population) if is_batch else CHAINS
        self.most_steps = max(MOST_SWEEPS * self.sweep, AMPLE_STEPS)
        self.seconds = math.inf if budget.seconds is None else budget.seconds
        self.deadline = _now() + MOST_SHARE * self.seconds
        self.seconds *= OPEN_ENDED_SHARE if budget.open_ended else 1
        self.is_timed = budget.steps is None
        if budget.steps is None:
            self.stage_steps = self.stepper.cautious_steps(self.count)
        else:
            share = STAGE_SHARE * (1 if is_batch else min(chains / CHAINS, 1))
            self.stage_steps = min(max(int(share * budget.steps), 1), self.most_steps)

    def confirms(self, hot: float, cold: float) -> bool:
        """Return whether chains melt at `hot` and freeze at `cold`, or there is no time to tell."""
        fewest = max(FEWEST_SWEEPS * self.sweep, FEWEST_STEPS)
        most = self.stage_steps
        if self.is_timed:
            most *= int(STAGE_SHARE * self.seconds / costs.FIRST_LAUNCH)
        if most < fewest:
            return True
        self._start()
        self.stage_steps, self.is_timed = min(most, self.most_steps), False
        shares = [self._share_at(hot * (cold / hot) ** part) for part in (0, 0, 0.5, 1, 1)]
        frozen = min(FROZEN_SHARE, 1 / self.search.moves)
        molten = max(MOLTEN_SHARE, MOLTEN_MOVES / self.search.moves)
        return _now() > self.deadline or (shares[1] >= frozen and shares[-1] <= molten)

    def measure(self, follows: bool) -> Temperatures:
        """Steer the chains to the hot share of uphill moves, and then to the cold one."""
        self._start()
        first, most = self._typical_change() / 2, self._share_at(math.inf) or USUAL_SHARE
        hot_share = HOT_SHARE * min(most / USUAL_SHARE, 1.0)
        thermostat = Thermostat(first, hot_share, COLD_MOVES / self.search.moves)
        for _ in range(HOT_STAGES):
            self._follow(thermostat, 0.0)
        hot = thermostat.temperature
        for stage in range(0 if follows else COLD_STAGES):
            self._follow(thermostat, min(1.4 * (stage + 1) / COLD_STAGES, 1.0))
        # So short a stage cannot show the lowest shares, so the last stretch is extrapolated.
        unseen = min(thermostat.cold_share * self.count * self.stage_steps, 1.0)
        return Temperatures(hot, min(thermostat.temperature * unseen**0.2, hot / 2), hot_share)

    def _start(self) -> None:
        """Draw fresh starts, since a user's may be a minimum, unless only theirs are allowed."""
        model, given = self.stepper.model, self.population
        starts = model.starts(range(self.count), self.seed)
        energies = model.energies(starts)
        if len(allowed := given.energies.isfinite().nonzero()[:, 0]):
            rows = allowed[torch.arange(self.count, device=allowed.device) % len(allowed)]
            pairs = (starts, given.states[rows]), (energies, given.energies[rows])
            overwrite_rows(~energies.isfinite(), *pairs)
        self.chains = Population.of(starts, energies)

    def _typical_change(self) -> float:
        """Return the median size of the changes of energy that random moves make."""
        sizes: list[Tensor] = []
        while len(sizes) < 32 and sum(map(len, sizes)) < 16 and _now() <= self.deadline:
            before = self.chains.energies.clone()
            self._advance(math.inf, 1)
            changes = (self.chains.energies - before).abs()
            sizes.append(changes[changes.isfinite() & (changes > 1e-9 * before.abs())].cpu())
        energies = self.chains.energies[self.chains.energies.isfinite()].cpu()
        # Where no move showed a change, the differences between the chains stand in.
        found = torch.cat(sizes) if sum(map(len, sizes)) else energies.unique().diff()
        return float(found.median()) if len(found) else 1.0

    def _follow(self, thermostat: Thermostat, progress: float) -> None:
        if _now() <= self.deadline:
            steps = self.stage_steps
            uphill = round(self._share_at(thermostat.temperature) * steps * self.count)
            energy = float(self.chains.energies.mean())
            thermostat.adjust(progress, steps, self.count, uphill, energy)

    def _share_at(self, temperature: float) -> float:
        """Make a stage, if there is time, and return the share of uphill moves in it."""
        steps, started = self.stage_steps, _now()
        if started > self.deadline:
            return 0.0
        share = self._advance(temperature, steps) / (self.count * steps)
        if self.is_timed:
            fitting = steps * STAGE_SHARE * self.seconds / (_now() - started)
            self.stage_steps = min(max(int(fitting), 1), 8 * steps, self.most_steps)
        return share

    def _advance(self, temperature: float, steps: int) -> int:
        plan = Plan.at(temperature, steps, self.stepper.longest_round)
        self.chains.uphill.zero_()
        self.stepper.advance(self.chains, plan, self.seed, self.step, -math.inf)
        self.step += steps
        return int(self.chains.uphill.sum())


def _now() -> float:
    return time.perf_counter() - compile_clock.seconds()
