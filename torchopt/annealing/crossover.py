"""A search gives the recombination strategy a crossover, and perhaps a local search."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor


class Offspring(NamedTuple):
    """Reports how much a generation of matings helped, and how much is left to do.

    Attributes:
        improvements: The number of matings that lowered an energy.
        matings_left: About how many more each chain needs to converge; 0 if it has converged.
    """

    improvements: int
    matings_left: float


class PopulationPlan(NamedTuple):
    """Says how many chains a new population has, and how long it is annealed and descended.

    Attributes:
        chains: How many are annealed.
        parents: How many of the best of them breed.
        anneal_steps: The length of the anneal.
        effort: How hard the local search after the anneal tries; 0 for no local search.
        share: The largest share of the time left that the anneal and the local search may take.
    """

    chains: int
    parents: int
    anneal_steps: int
    effort: float = 0.0
    share: float = 0.5


class LocalSearch(ABC):
    """A descent that finishes each anneal, and polishes the best of a converged population.

    Attributes:
        parts: The number of parts in which a state is improved, so that a launch can be short.
        seconds_per_chain: About how long one worker takes over one state, at an effort of 1.
    """

    parts: int
    seconds_per_chain: float

    @abstractmethod
    def workers(self, chains: int) -> int:
        """Return how many chains can descend at the same time, if there are `chains` in all."""

    @abstractmethod
    def descend(self, states: Tensor, energies: Tensor, parts: range, effort: float) -> None:
        """Improve these `parts` of `states` in place, and update their `energies`."""


class Crossover(ABC):
    """Combines pairs of states into better ones, and plans the populations that it works on.

    Attributes:
        temperatures: Hot and cold, for the anneal that makes a population.
        first_size: The size of the first population, if there is time for larger ones after it.
        most_chains: The largest population, unless the device has more workers.
        matings: How often each chain mates in a generation.
        seconds_per_chain: About how long a worker takes to anneal a chain and breed it to the end.
        bytes_per_chain: The memory that breeding needs.
        workers: How many chains breed at once on this rank; by default, the stepper's workers.
        local_search: The descent that follows the anneal, if there is one.
        merges: Whether `merge` does anything.
    """

    temperatures: tuple[float, float]
    first_size = 24
    most_chains = 2048
    matings: int
    seconds_per_chain: float
    bytes_per_chain: int
    workers: int | None = None
    local_search: LocalSearch | None = None
    merges = False

    @abstractmethod
    def plan(self, size: int, workers: int) -> PopulationPlan:
        """Plan a population that takes `size * seconds_per_chain` of work."""

    def seed_solutions(self, seed: int, count: int, seconds: float | None) -> Tensor | None:
        """Construct up to `count` good starting solutions, if the problem has a way to."""
        return None

    @abstractmethod
    def breed(
        self, parents: Tensor, first: int, states: Tensor, energies: Tensor, matings: int, seed: int
    ) -> Offspring:
        """Mate `states`, which are the rows from `first` of `parents`, with the other rows.

        `states` and `energies` change in place, and no energy rises.
        """

    def merge(
        self,
        parents: Tensor,
        ranking: Tensor,
        first: int,
        states: Tensor,
        energies: Tensor,
        seed: int,
    ) -> None:
        """Improve the best of `states` with parts of all `parents`, once they have been bred.

        `ranking` lists the rows of `parents`, the best first. The rest is as for `breed`.
        """
        raise NotImplementedError
