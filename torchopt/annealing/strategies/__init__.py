"""Strategies: how the chains are cooled, and what they share."""

from collections.abc import Callable
from copy import copy

from torchopt.annealing.search import Search
from torchopt.annealing.strategies.base import Strategy
from torchopt.annealing.strategies.batch import Batch
from torchopt.annealing.strategies.independent import Independent
from torchopt.annealing.strategies.population_annealing import PopulationAnnealing
from torchopt.annealing.strategies.recombination import Recombination
from torchopt.annealing.strategies.resampling import Resampling
from torchopt.annealing.strategies.restarts import FEWEST
from torchopt.annealing.strategies.tempering import Tempering
from torchopt.runtime.errors import choose

__all__ = [
    "Batch",
    "Independent",
    "PopulationAnnealing",
    "Recombination",
    "Resampling",
    "Strategy",
    "Tempering",
]

BY_NAME: dict[str, Callable[[], Strategy]] = {
    kind.name: kind
    for kind in (Independent, Resampling, Batch, Recombination, Tempering, PopulationAnnealing)
}


def as_strategy(strategy: Strategy | str) -> Strategy:
    """Return a copy of a strategy, or a new one by name, for one run to keep its state in."""
    return (
        copy(strategy)
        if isinstance(strategy, Strategy)
        else choose("strategy", strategy, BY_NAME)()
    )


def default_strategy(search: Search, chains: int | None, resumed: str | None = None) -> Strategy:
    """Return the strategy that a checkpoint was made with, or else the search's, if it can run."""
    name = resumed if resumed in BY_NAME else search.strategy
    if name == "recombination" and (search.crossover is None or (chains or FEWEST) < FEWEST):
        name = "independent"
    return BY_NAME[str(name)]()
