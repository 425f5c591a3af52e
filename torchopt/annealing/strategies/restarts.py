"""Decide how large a population recombination should start, and how much of it to keep.

Each restart anneals a population and breeds it until it converges. A larger one ends on a better
solution and takes longer, so they grow while there is time, and the last ends with the budget.
"""

import math
from dataclasses import dataclass

FEWEST = 4  # chains that can breed
CHAINS_FOR_STEPS = 128  # with a budget in steps
GROWTH = 3  # from one population to the next
# A population has converged once no more than this share of its matings help, for this long.
QUIET_SHARE, QUIET_MATINGS = 0.01, 12


def population_size(wanted: int, turns: float, workers: int, in_steps: bool) -> int:
    """Return how many chains to start, when each worker has the time for `turns` of them.

    The last population is fitted to the time. Plain doubling wastes more than half of it, which
    left tours of 6,000 to 25,000 cities 0.07 to 0.15% longer after a second.
    """
    affordable = int(min(turns, 1e9) * workers) if turns >= 1 else 0
    if in_steps:
        return min(max(CHAINS_FOR_STEPS, workers), max(affordable, FEWEST))
    size = max(wanted, workers)
    # A small population is a cheap try and times the next, unless it would starve that one.
    return affordable if affordable < (1 + GROWTH**2) * size else size


@dataclass
class Restart:
    """The progress of one population. Its fields are stored in checkpoints."""

    began: float
    size: int  # the work planned, in units of `Crossover.seconds_per_chain`
    parents: int  # on each rank: the first rows. The worst drop out if time runs short
    kept: float = 1.0  # the share of the first parents that is left
    matings: int = 0  # a chain, so far
    expected: float = 0.0  # matings a chain, to converge
    quiet: float = 0  # matings a chain since the last fruitful generation
    mating_seconds: float = 0.0  # for all parents to mate once
    work: float = 0.0  # the sum of `kept` over the matings
    merged: float = math.inf  # the best energy when the latest merge began
    polished: float = math.inf  # the best energy when the latest polish began

    def note(self, matings: int, seconds: float, helpful_share: float, matings_left: float) -> None:
        """Record a generation's time and success, and update the forecast of convergence."""
        self.mating_seconds = max(seconds, 1e-6) / matings
        self.expected = max(self.expected or matings_left, self.matings + matings_left / 3)
        self.matings += matings
        self.work += matings * self.kept
        self.quiet = 0 if helpful_share > QUIET_SHARE else self.quiet + matings
        self.quiet = self.quiet if matings_left else math.inf

    def has_converged(self, generation: int) -> bool:
        """Return whether matings have stopped helping, for at least one whole `generation`."""
        return self.quiet >= max(QUIET_MATINGS, generation)

    def shrink_to_fit(self, seconds: float, fewest: int) -> bool:
        """Drop the parents that cannot converge in `seconds`, and return whether any were dropped.

        On a machine 2.5 times slower than planned for, this made large tours 0.07% shorter.
        """
        needed = max(self.expected - self.matings, 1) * self.mating_seconds
        parents = max(int(self.parents * max(seconds / needed, 0.25)), fewest, 2)
        if parents >= self.parents:
            return False
        self.mating_seconds *= parents / self.parents
        self.kept *= parents / self.parents
        self.parents = parents
        return True
