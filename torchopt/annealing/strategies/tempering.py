"""Parallel tempering, with even and odd swaps in turn and a ladder that evens out their rates.

Syed, Bouchard-Côté, Deligiannidis and Doucet, "Non-reversible parallel tempering" (2022).
Chain i stands on rung i mod `rungs` of ladder i div `rungs`. Rung 0 is the coldest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchopt.annealing.run import Run
from torchopt.annealing.schedules import Floats, spaced_temperatures
from torchopt.annealing.strategies.base import Strategy
from torchopt.runtime.arrays import as_numbers, refuse_entries
from torchopt.runtime.errors import InputError, whole_number
from torchopt.runtime.seeds import derive_seed

FEWEST_TRIES = 32  # of each swap, before the ladder is first moved
TRIES, SWAPS, VISITS, SUM, SQUARES = range(5)  # rows of the tallies, which have a column a rung


@dataclass
class Tempering(Strategy):
    """Chains at fixed temperatures, whose neighbours swap states. It does not cool.

    Args:
        rungs: The number of temperatures, between the schedule's two ends. More chains than
            this form more ladders.
        temperatures: A ladder to use as it is, instead.
        swap_every: Steps from one round of swaps to the next.
        burn_in: The share of the budget in which the ladder and the proposals are tuned. The
            figures in `Result.details` come from the rest.
        exact: Use moves that keep the Gibbs measure, and report its means and replicas.
    """

    rungs: int | None = None
    temperatures: Sequence[float] | None = None
    swap_every: int | None = None
    burn_in: float = 0.5
    exact: bool = False
    name = "tempering"
    one_temperature = False
    saved = ("ladder", "interval", "tallies", "origin", "tuning", "tries_wanted")

    def __post_init__(self) -> None:
        if self.rungs is not None:
            self.rungs = whole_number("rungs", self.rungs, 2)
        if self.swap_every is not None:
            self.swap_every = whole_number("swap_every", self.swap_every, 1)
        if not 0 <= self.burn_in < 1:
            raise InputError(f"burn_in is a share of the budget, in [0, 1), not {self.burn_in!r}")
        if self.temperatures is not None:
            given = as_numbers("temperatures", self.temperatures).astype(float)
            if given.ndim != 1 or len(given) < 2 or self.rungs not in (None, len(given)):
                raise InputError("temperatures must list two or more, one for each rung")
            refuse_entries("temperatures", given, ~(given > 0), "a number above 0")
            self.temperatures, self.rungs = sorted(given.tolist()), len(given)

    def start(self, run: Run, chains: int | None) -> None:
        rungs = self.rungs or min(max(2 * math.isqrt(run.model.sweep), 8), 32, chains or 32)
        if chains is not None and chains < max(rungs, 2):
            raise InputError(f"tempering needs {max(rungs, 2)} chains or more, not {chains}")
        run.populate(chains or -(-run.default_chains() // rungs) * rungs)
        if self.temperatures is None:
            ladder = np.sort(spaced_temperatures(run.schedule, rungs, run.budget.steps))
            if ladder[0] == ladder[-1]:
                ladder = ladder * np.geomspace(1.0, 16.0, rungs)  # one temperature is the coldest
        else:
            ladder = np.array(self.temperatures)
        self.ladder = torch.from_numpy(ladder)
        longest = min(2 * run.engine.longest_round, (run.budget.steps or 2**62) // 128)
        self.interval = self.swap_every or max(longest, 1)
        self.tuning, self.tries_wanted = self.burn_in > 0, FEWEST_TRIES
        self.tallies, self.origin = (
            torch.from_numpy(np.zeros((5, rungs))),
            torch.from_numpy(np.zeros(rungs)),
        )

    def advance(self, run: Run) -> None:
        run.engine.adapting = self.tuning or not self.exact
        swap_step = (run.step // self.interval + 1) * self.interval
        temperatures = self.ladder.repeat(-(-run.chains // len(self.ladder)))[: run.chains]
        run.hold(temperatures, min(swap_step, run.budget.steps or math.inf))
        if run.step < swap_step:
            return
        energies = run.all_energies().cpu().numpy()
        self._observe(energies)
        run.resample(torch.from_numpy(self._swap(energies, run.seed, run.step // self.interval)))
        if self.tuning:
            self._tune(run)

    def details(self, run: Run) -> dict[str, Any]:
        """By rung, from the coldest. A swap rate is that between a rung and the next."""
        tallies, rungs = self.tallies, len(self.ladder)
        details = {
            "temperatures": self.ladder,
            "swap_rates": (tallies[SWAPS] / tallies[TRIES])[:-1],
        }
        if not self.exact or self.tuning:
            return details
        mean = tallies[SUM] / tallies[VISITS]
        variance = (tallies[SQUARES] / tallies[VISITS] - mean**2).clamp(min=0.0)
        states = run.ranks.concatenate(run.population.states)[: run.chains // rungs * rungs]
        return details | {
            "mean_values": run.problem.sign * (self.origin + mean),
            "heat_capacities": variance / self.ladder**2,
            "replicas": run.model.decode(states).cpu().unflatten(0, (-1, rungs)),
        }

    def _swap(self, energies: Floats, seed: int, turn: int) -> NDArray[np.int64]:
        """The chain whose state each chain takes."""
        coldness, parents = 1 / self.ladder.numpy(), np.arange(len(energies))
        rung = parents[:-1] % len(coldness)
        lower = np.flatnonzero((rung % 2 == turn % 2) & (rung < len(coldness) - 1))
        rung = rung[lower]
        with np.errstate(invalid="ignore", over="ignore"):  # NaN, from two infinities, refuses
            gain = (coldness[rung] - coldness[rung + 1]) * (energies[lower] - energies[lower + 1])
        luck = np.random.default_rng(derive_seed(seed, 4, turn)).exponential(size=len(lower))
        swapped = gain + luck >= 0
        self._add(TRIES, rung)
        self._add(SWAPS, rung[swapped])
        parents[lower[swapped]] += 1
        parents[lower[swapped] + 1] -= 1
        return parents

    def _observe(self, energies: Floats) -> None:
        finite = np.flatnonzero(np.isfinite(energies))
        rung, origin = finite % len(self.ladder), self.origin.numpy()
        if not self.tallies[VISITS].any():  # moments about 0 would lose the variance to rounding
            origin[rung] = energies[finite]
        offsets = energies[finite] - origin[rung]
        self._add(VISITS, rung)
        self._add(SUM, rung, offsets)
        self._add(SQUARES, rung, offsets**2)

    def _add(self, row: int, rung: NDArray[np.int64], amounts: Floats | None = None) -> None:
        self.tallies.numpy()[row] += np.bincount(rung, amounts, len(self.ladder))

    def _tune(self, run: Run) -> None:
        """Move the ladder after ever longer spells, but only in the first half of the burn-in."""
        progress = run.budget.fraction(run.step, run.elapsed) / self.burn_in
        tries, swaps = self.tallies.numpy()[[TRIES, SWAPS], :-1]
        self.tuning = progress < 1
        if not self.tuning:
            self.tallies.zero_()
        elif self.temperatures is None and progress < 0.5 and tries.min() >= self.tries_wanted:
            self.ladder = torch.from_numpy(evened(self.ladder.numpy(), 1 - swaps / tries))
            self.tries_wanted = 2 * int(tries.min())
            self.tallies.zero_()


def evened(ladder: Floats, refusal_rates: Floats) -> Floats:
    """The ladder with the same ends on which each swap would be refused equally often.

    Rungs that are frozen in one state refuse nothing, so a floor keeps some rungs among them.
    """
    barrier = np.concatenate([[0.0], (refusal_rates + 0.02).cumsum()])
    inner = np.interp(np.linspace(0.0, barrier[-1], len(ladder))[1:-1], barrier, np.log(ladder))
    return np.concatenate([ladder[:1], np.exp(inner), ladder[-1:]])
