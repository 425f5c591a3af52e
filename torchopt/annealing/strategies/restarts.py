"""Fitting recombination to the clock: how large a population to start, and how many to keep.

Each restart anneals a population and breeds it until it converges. A larger one ends on a better
solution and takes longer, so they grow while there is time, and the last ends with the budget.
"""

import math
from dataclasses import dataclass

FEWEST, FIRST = 4, 24  # chains
CHAINS_FOR_STEPS = 128
GROWTH = 3
QUIET_SHARE, QUIET_MATINGS = 0.01, 12  # converged: so few matings help, for so long


def population_size(wanted: int, turns: float, workers: int, in_steps: bool) -> int:
    """How many chains to start, when there is time for `turns` chains on each worker."""
    affordable = int(min(turns, 1e9) * workers) if turns >= 1 else 0
    if in_steps:
        return min(max(CHAINS_FOR_STEPS, workers), max(affordable, FEWEST))
    size = max(wanted, workers)
    # A small population is a cheap try and times the next, unless it would starve that one.
    return affordable if affordable < (1 + GROWTH**2) * size else size


@dataclass
class Restart:
    began: float
    size: int  # the work planned, in units of `Crossover.seconds_per_chain`
    parents: int  # on each rank: the first rows. The worst drop out if time runs short
    kept: float = 1.0  # the share of the first parents that is left
    matings: int = 0  # a chain, so far
    expected: float = 0.0  # matings a chain, to converge
    quiet: float = 0  # matings a chain since the last fruitful generation
    mating_seconds: float = 0.0  # for all parents, once
    work: float = 0.0  # the sum of `kept` over the matings
    polished: float = math.inf  # the best energy when the latest polish began

    def note(self, matings: int, seconds: float, helpful_share: float, matings_left: float) -> None:
        """Take in a generation."""
        self.mating_seconds = max(seconds, 1e-6) / matings
        self.expected = max(self.expected or matings_left, self.matings + matings_left / 3)
        self.matings += matings
        self.work += matings * self.kept
        self.quiet = 0 if helpful_share > QUIET_SHARE else self.quiet + matings
        self.quiet = self.quiet if matings_left else math.inf

    def has_converged(self, generation: int) -> bool:
        return self.quiet >= max(QUIET_MATINGS, generation)

    def shrink_to_fit(self, seconds: float, generation: int, fewest: int) -> bool:
        """A smaller population that converges beats a larger one that is cut off."""
        matings_left = self.expected - self.matings if self.matings else 4 * generation
        needed = max(matings_left, 1) * self.mating_seconds
        # The guess is rough, so keep a quarter, unless not even one mating would fit.
        share = max(seconds / needed, min(0.25, 0.5 * seconds / self.mating_seconds))
        parents = max(int(self.parents * min(share, 1.0)), fewest, 2)
        if parents >= self.parents:
            return False
        self.mating_seconds *= parents / self.parents
        self.kept *= parents / self.parents
        self.parents = parents
        return True
