"""A component is one search method in the portfolio."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

from torchopt.problems.continuous.objective import Objective
from torchopt.problems.continuous.saved import Saved


class Component(Saved, ABC):
    """Searches in one way, a turn at a time. Any evaluation may raise `ExhaustedError`."""

    name: ClassVar[str]

    def __init__(self, objective: Objective) -> None:
        self._objective, self._random = objective, objective.random
        self.record = math.inf  # the lowest value that it has found
        self.due = 0.0  # when its next turn is; a turn puts it off by its cost over its weight
        self.evaluations = 0

    @property
    def has_work(self) -> bool:
        """Whether a turn could be of use now."""
        return True

    @abstractmethod
    def advance(self) -> None:
        """Take one short turn."""

    def forget(self) -> None:
        """Drop all remembered values of the function, because it has changed."""
        self.record = math.inf


def is_below(value: float, other: float) -> bool:
    """Return whether `value` is below `other` by more than a descent's usual error."""
    return value + 1e-6 * abs(value) < other
