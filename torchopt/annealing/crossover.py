"""What a model gives the recombining strategy."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor


class Offspring(NamedTuple):
    improvements: int  # matings that lowered an energy
    matings_left: float  # for each chain, by a rough guess from how much the parents differ


class Crossover(ABC):
    temperatures: tuple[float, float]  # hot and cold, for the anneal
    anneal_steps: int  # enough to make starts both decent and unlike each other
    matings: int  # for each chain in a generation: so few that the partners barely go stale
    seconds_per_chain: float  # roughly, for one worker to anneal it and breed it to convergence
    mating_steps: float  # roughly, the Metropolis steps that take as long as one mating
    bytes_per_chain: int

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
