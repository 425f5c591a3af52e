"""The one interface between an acquisition function and the search."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor


class SearchHints(NamedTuple):
    """Where a search should look closely, and on what scale.

    Attributes:
        x: The points [..., n, d] that were evaluated or are pending.
        merit: Their ranking [..., n]. Narrow peaks of the acquisition lie near the best.
        anisotropy: The model's length scales [..., 1, d] over the shortest.
    """

    x: Tensor
    merit: Tensor
    anisotropy: Tensor


class Acquisition(ABC):
    """A score for each point that could be evaluated next. The highest wins."""

    @abstractmethod
    def score(self, points: Tensor) -> Tensor:
        """Return the scores [..., m] of `points` [..., m, d]: logarithms, for the built-in ones."""

    @property
    @abstractmethod
    def hints(self) -> SearchHints:
        """Where the search should look closely."""

    @property
    def is_pointwise(self) -> bool:
        """Whether a point's score is the same whichever other points are scored with it."""
        return True

    @property
    def has_gradient(self) -> bool:
        """Whether autograd can differentiate the score."""
        return True
