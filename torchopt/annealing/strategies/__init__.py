"""Strategies: how the chains are cooled, and what they share."""

from collections.abc import Callable
from copy import copy

from torchopt.annealing.strategies.base import Strategy
from torchopt.annealing.strategies.batch import Batch
from torchopt.annealing.strategies.independent import Independent
from torchopt.runtime.errors import choose

__all__ = ["Batch", "Independent", "Strategy"]

BY_NAME: dict[str, Callable[[], Strategy]] = {kind.name: kind for kind in (Independent, Batch)}


def as_strategy(strategy: Strategy | str) -> Strategy:
    """A strategy for one run to keep its state in."""
    return (
        copy(strategy)
        if isinstance(strategy, Strategy)
        else choose("strategy", strategy, BY_NAME)()
    )
