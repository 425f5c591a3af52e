"""Parallel tempering, with even and odd swaps in turn and a ladder that evens out their rates.

Syed, Bouchard-Côté, Deligiannidis and Doucet, "Non-reversible parallel tempering" (2022).
Chain i stands on rung i mod `rungs` of ladder i div `rungs`. Rung 0 is the coldest. So a ladder's
chains share a rank, and at most one pair of states crosses between two ranks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchopt.annealing.resumable import State
from torchopt.annealing.run import Run
from torchopt.annealing.sampling.averages import (
    Averages,
    Blocks,
    Observables,
    checked_observables,
    observe,
)
from torchopt.annealing.sampling.diagnostics import warn_if_unmixed
from torchopt.annealing.schedules import Floats, Geometric, Linear, Schedule, spaced_temperatures
from torchopt.annealing.strategies.base import Strategy
from torchopt.annealing.streams import Stream
from torchopt.runtime.arrays import as_numbers, refuse_entries
from torchopt.runtime.errors import InputError, whole_number
from torchopt.runtime.progress import notice
from torchopt.runtime.seeds import derive_seed

FEWEST_TRIES = 32  # of each swap, before the ladder is first moved
FEWEST_SWAPS = 128  # rounds of swaps in a run


@dataclass
class Tempering(Strategy):
    """Hold chains at fixed temperatures, and let neighbours swap their states.

    Args:
        rungs: The number of temperatures, between the schedule's two ends: by default 8 to 32,
            more for a larger problem. More chains than this form more ladders. A constant
            schedule gives the coldest rung, and 16 times that is the hottest.
        temperatures: A ladder to use as it is, instead.
        swap_every: Steps from one round of swaps to the next. By default about two sweeps; with
            a budget in seconds, more if swapping would take longer than the steps.
        burn_in: The share of the budget in which the ladder and the proposals are tuned. The
            figures in `Result.details` come from the rest.
        exact: Use moves that keep the Gibbs measure, and report its averages and replicas.
        observables: Functions to average, by name, each from solutions `[chains, ...]` to
            `[chains]`. They imply `exact`.
    """

    rungs: int | None = None
    temperatures: Sequence[float] | None = None
    swap_every: int | None = None
    burn_in: float = 0.5
    exact: bool = False
    observables: Observables | None = None
    name = "tempering"
    state_version = 2
    one_temperature = False
    fewest_rungs, fewest_ladders = 2, 1

    def __post_init__(self) -> None:
        if self.rungs is not None:
            self.rungs = whole_number("rungs", self.rungs, self.fewest_rungs)
        if self.swap_every is not None:
            self.swap_every = whole_number("swap_every", self.swap_every, 1)
        if not 0 <= self.burn_in < 1:
            raise InputError(f"burn_in is a share of the budget, in [0, 1), not {self.burn_in!r}")
        if self.observables is not None:
            self.observables, self.exact = checked_observables(self.observables), True
        if self.temperatures is not None:
            given = as_numbers("temperatures", self.temperatures).astype(float)
            is_list = given.ndim == 1 and len(given) >= self.fewest_rungs
            if not is_list or self.rungs not in (None, len(given)):
                raise InputError("temperatures must list two or more, one for each rung")
            refuse_entries("temperatures", given, ~(given > 0), "a number above 0")
            self.temperatures, self.rungs = sorted(given.tolist()), len(given)

    def start(self, run: Run, chains: int | None) -> None:
        rungs = self.rungs or min(max(2 * math.isqrt(run.model.sweep), 8), 32, chains or 32)
        if chains is None:
            given = 0 if run.initial is None else len(run.initial)
            ladders = run.capacity.usual_chains() // rungs
            chains = rungs * max(ladders, -(-given // rungs), self.fewest_ladders)
        if chains < (fewest := max(rungs, self.fewest_rungs)):
            raise InputError(f"tempering needs {fewest} chains or more, not {chains}")
        self.ladder = self._populate(run, chains, rungs)
        longest = max((run.budget.steps or 2**62) // FEWEST_SWAPS, 1)
        self.shortest = self.swap_every or min(2 * run.stepper.longest_round, longest)
        self.interval = self.shortest
        self.turn, self.swap_step = 0, run.step + self.interval
        self.tuning, self.tries_wanted = self.burn_in > 0, FEWEST_TRIES
        self.tries, self.swaps = np.zeros((2, rungs))
        self.blocks = Blocks(-(-chains // rungs), rungs, 1 + len(self.observables or ()))
        self.began_apart = run.starts_differ()
        self._draws(run)  # so that a faulty observable fails now, and not after the burn-in

    def advance(self, run: Run) -> None:
        run.stepper.adapting = self.tuning or not self.exact
        began, first = run.elapsed, run.step
        temperatures = torch.from_numpy(np.resize(self._temperatures_now(run), run.chains))
        run.hold(temperatures, min(self.swap_step, run.budget.steps or math.inf))
        if run.step < self.swap_step:
            return
        if self.exact and not self.tuning:
            self.blocks.add(self._draws(run), run.problem.sign / self.ladder)
        self.turn += 1
        energies = run.all_energies().cpu().numpy()
        run.resample(torch.from_numpy(self._swap(energies, run.seed, self.turn)))
        if self.tuning:
            self._tune(run)
        if run.budget.steps is None and not self.swap_every and run.stepper.adapting:
            self._space_swaps(run, run.elapsed - began - (run.step - first) / run.pacer.pace)
        self.swap_step += self.interval

    def schedule_used(self, run: Run) -> Schedule:
        hot, cold = self.ladder[[-1, 0]].tolist()
        return Geometric(hot, cold) if hot < math.inf else Linear(hot, cold)

    def details(self, run: Run) -> dict[str, Any]:
        """Return figures by rung, from the coldest. A rung's swap rate is that with the next."""
        details: dict[str, Any] = {
            "temperatures": torch.from_numpy(self.ladder),
            "swap_rates": torch.from_numpy(self.swaps[:-1]) / torch.from_numpy(self.tries[:-1]),
        }
        if not self.exact or self.tuning:
            return details
        rungs, names = len(self.ladder), ["value", *(self.observables or ())]
        states = run.ranks.concatenate(run.population.states)[: run.chains // rungs * rungs]
        replicas = run.model.decode(states).cpu().unflatten(0, (-1, rungs))
        averages = Averages(
            self.ladder,
            names,
            replicas[0, 0].numel(),
            run.problem.quantity,
            self.blocks,
            np.arange(rungs),
            self.began_apart,
        )
        worst = int(np.nan_to_num(r_hats := averages.r_hat()).argmax())
        warn_if_unmixed(r_hats[worst], f"at temperature {self.ladder[worst]:g}, run for longer")
        return details | {
            "averages": averages,
            "mean_values": torch.from_numpy(averages.means()[0][:, 0].copy()),
            "heat_capacities": torch.from_numpy(averages.heat_capacities()[0]),
            "replicas": run.problem.unpacked(replicas),
        }

    def state(self) -> State:
        return {
            "ladder": self.ladder.tolist(),
            "interval": self.interval,
            "turn": self.turn,
            "swap_step": self.swap_step,
            "tuning": self.tuning,
            "tries_wanted": self.tries_wanted,
            "tries": self.tries.tolist(),
            "swaps": self.swaps.tolist(),
            "blocks": self.blocks.state(),
        }

    def restore(self, state: State) -> None:
        self.ladder, self.interval = np.array(state["ladder"]), state["interval"]
        self.turn, self.swap_step = state["turn"], state["swap_step"]
        self.tuning, self.tries_wanted = state["tuning"], state["tries_wanted"]
        self.tries, self.swaps = np.array([state["tries"], state["swaps"]])
        self.blocks.restore(state["blocks"])

    def _populate(self, run: Run, chains: int, rungs: int) -> Floats:
        """Draw the chains, and return the first ladder of temperatures."""
        if self.temperatures is not None:
            if not run.step and (run.schedule.is_complete or any(vars(run.schedule).values())):
                notice("the schedule is not used, since tempering was given its temperatures")
            run.populate(chains, temperatures=(1.0, 1.0))  # spares measuring any
            return np.array(self.temperatures)
        run.populate(chains)
        ladder = np.sort(spaced_temperatures(run.schedule, rungs, run.budget.steps))
        return ladder * np.geomspace(1.0, 16.0, rungs) if ladder[0] == ladder[-1] else ladder

    def _temperatures_now(self, run: Run) -> Floats:
        """Return each rung's temperature now.

        A given ladder is approached from above, since a sudden quench can leave domain walls.
        """
        if not (self.exact and self.tuning and self.temperatures) or run.initial is not None:
            return self.ladder
        cooled = 1.5 * run.budget.fraction(self.swap_step, run.elapsed) / self.burn_in
        return self.ladder.clip(min=self.ladder[int(max(1 - cooled, 0) * (len(self.ladder) - 1))])

    def _draws(self, run: Run) -> Floats:
        """Return values and observables as `[ladders, rungs, quantities]`, padded with NaN."""
        mine = run.problem.sign * run.population.energies[:, None]
        if self.observables:
            solutions = run.model.decode(run.population.states)
            functions = {name: run.problem.observable(f) for name, f in self.observables.items()}
            mine = torch.cat([mine, observe(functions, solutions)], 1)
        draws = np.full((-(-run.chains // len(self.ladder)), *self.blocks.origin.shape), np.nan)
        draws.reshape(-1, mine.shape[1])[: run.chains] = run.ranks.concatenate(mine).cpu().numpy()
        return draws

    def _swap(self, energies: Floats, seed: int, turn: int) -> NDArray[np.int64]:
        """Offer this turn's swaps, and return the chain whose state each chain takes."""
        beta, parents = 1 / self.ladder, np.arange(len(energies))
        rung = parents[:-1] % len(beta)
        lower = np.flatnonzero((rung % 2 == turn % 2) & (rung < len(beta) - 1))
        rung = rung[lower]
        with np.errstate(invalid="ignore", over="ignore"):  # NaN, from two infinities, refuses
            gain = (beta[rung] - beta[rung + 1]) * (energies[lower] - energies[lower + 1])
        random = np.random.default_rng(derive_seed(seed, Stream.SWAPS, turn))
        swapped = gain + random.exponential(size=len(lower)) >= 0
        self.tries += np.bincount(rung, minlength=len(beta))
        self.swaps += np.bincount(rung, swapped, len(beta))
        parents[lower[swapped]] += 1
        parents[lower[swapped] + 1] -= 1
        return parents

    def _tune(self, run: Run) -> None:
        """Even out the swap rates at doubling intervals, during the first half of the burn-in."""
        progress = run.budget.fraction(run.step, run.elapsed) / self.burn_in
        tries, swaps = self.tries[:-1], self.swaps[:-1]
        self.tuning = progress < 1
        moves = self.temperatures is None and progress < 0.5 and tries.min() >= self.tries_wanted
        if moves:
            self.ladder = evened(self.ladder, 1 - swaps / tries)
            self.tries_wanted = 2 * int(tries.min())
        if moves or not self.tuning:
            self.tries[:] = self.swaps[:] = 0

    def _space_swaps(self, run: Run, overhead: float) -> None:
        """Swap less often where a round of swaps costs many sweeps, as on a GPU or among ranks."""
        seconds = min(overhead, (run.budget.seconds or 0.0) / FEWEST_SWAPS / 2)
        wanted = max(seconds * run.pacer.pace, self.shortest)
        self.interval = max(round(self.interval**0.8 * wanted**0.2), self.shortest)


def evened(ladder: Floats, refusal_rates: Floats) -> Floats:
    """Respace a ladder's inner temperatures so that every swap is refused equally often.

    Rungs that are frozen in one state refuse nothing, so a floor keeps some rungs among them.
    """
    barrier = np.concatenate([[0.0], (refusal_rates + 0.02).cumsum()])
    inner = np.interp(np.linspace(0.0, barrier[-1], len(ladder))[1:-1], barrier, np.log(ladder))
    return np.concatenate([ladder[:1], np.exp(inner), ladder[-1:]])
