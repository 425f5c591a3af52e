"""What a model gives the recombining strategy."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor


class Offspring(NamedTuple):
    improvements: int  # matings that lowered an energy
    matings_left: float  # for each chain, by a rough guess from how much they differ; 0 if none


class PopulationPlan(NamedTuple):
    chains: int
    parents: int  # the best so many breed
    anneal_steps: int
    effort: float = 0.0  # of the local search that follows the anneal; 0 for none


class LocalSearch(ABC):
    """A descent that finishes each anneal, and polishes the best of a converged population."""

    parts: int  # of a state, taken in turn, so that a launch can be short
    seconds_per_chain: float  # roughly, for one worker at an effort of 1

    @abstractmethod
    def workers(self, chains: int) -> int:
        """How many of so many chains descend at once."""

    @abstractmethod
    def descend(self, states: Tensor, energies: Tensor, parts: range, effort: float) -> None:
        """Improve `states` and their `energies` in place. More effort finds more, more slowly."""


class Crossover(ABC):
    temperatures: tuple[float, float]  # hot and cold, for the anneal
    anneal_steps: int  # enough to make starts both decent and unlike each other
    anneal_share = 0.5  # of the time left, at most
    most_chains = 2048  # or one for each worker
    matings: int  # for each chain in a generation: so few that the partners barely go stale
    seconds_per_chain: float  # roughly, for one worker to anneal it and breed it to convergence
    mating_steps: float  # roughly, the Metropolis steps that take as long as one mating
    bytes_per_chain: int
    workers: int | None = None  # matings at once on this rank; by default, the stepper's workers
    local_search: LocalSearch | None = None

    def plan(self, size: int, workers: int) -> PopulationPlan:
        """How to spend `size * seconds_per_chain` of work."""
        return PopulationPlan(size, size, self.anneal_steps)

    def seed_solutions(self, seed: int, count: int, seconds: float | None) -> Tensor | None:
        """Solutions with something that short anneals of the usual starts would not find."""
        return None

    @abstractmethod
    def breed(
        self, parents: Tensor, first: int, states: Tensor, energies: Tensor, matings: int, seed: int
    ) -> Offspring:
        """Mate `states`, which are the rows from `first` of `parents`, with the other rows.

        `states` and `energies` change in place, and no energy rises.
        """
