"""Strategies: how the chains are cooled, and what they share."""

from collections.abc import Callable
from copy import copy

from torchopt.annealing.problem import Model, Problem
from torchopt.annealing.strategies.base import Strategy
from torchopt.annealing.strategies.batch import Batch
from torchopt.annealing.strategies.independent import Independent
from torchopt.annealing.strategies.population_annealing import PopulationAnnealing
from torchopt.annealing.strategies.recombination import Recombination
from torchopt.annealing.strategies.restarts import FEWEST
from torchopt.annealing.strategies.tempering import Tempering
from torchopt.runtime.errors import choose

__all__ = ["Batch", "Independent", "PopulationAnnealing", "Recombination", "Strategy", "Tempering"]

BY_NAME: dict[str, Callable[[], Strategy]] = {
    kind.name: kind for kind in (Independent, Batch, Recombination, Tempering, PopulationAnnealing)
}


def as_strategy(strategy: Strategy | str) -> Strategy:
    """A strategy for one run to keep its state in."""
    return (
        copy(strategy)
        if isinstance(strategy, Strategy)
        else choose("strategy", strategy, BY_NAME)()
    )


def default_strategy(
    problem: Problem, model: Model, chains: int | None, resumed: str | None = None
) -> Strategy:
    """A run that began under another default, named `resumed`, keeps it if it can."""

    def can_recombine() -> bool:  # a model may make its crossover only when asked for it
        return (chains is None or chains >= FEWEST) and model.crossover is not None

    usual = problem.default_strategy(model, chains) or (
        Recombination() if can_recombine() else Independent()
    )
    if resumed in BY_NAME.keys() - {usual.name} and (resumed != "recombination" or can_recombine()):
        return BY_NAME[str(resumed)]()
    return usual
