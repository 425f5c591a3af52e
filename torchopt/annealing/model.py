"""A model holds a problem in the form that one stepper needs, on one device."""

from abc import ABC, abstractmethod

from torch import Tensor


class Model(ABC):
    """Draws starting states, gives their energies, and converts them to and from solutions.

    A *solution* is in the user's terms, and has a *value*. A *state* is one chain's working form
    of it, and has an *energy*: the value, or its negative when maximising. Temperatures have the
    unit of the energy. The first dimension of every tensor counts the chains.

    Attributes:
        sweep: The number of proposals that try each part of a state about once.
        drifts: Whether a stepper's energies may differ from those computed afresh.
    """

    sweep: int
    drifts: bool = True

    @abstractmethod
    def starts(self, chains: range, seed: int) -> Tensor:
        """Return starting states for the chains with these numbers."""

    def uniform_starts(self, chains: range, seed: int) -> Tensor:
        """Return states drawn from the law at infinite temperature."""
        return self.starts(chains, seed)

    @abstractmethod
    def energies(self, states: Tensor) -> Tensor:
        """Compute the energies of `states` afresh, in float64."""

    def encode(self, solutions: Tensor) -> Tensor:
        """Convert solutions, which are already on the device, to states."""
        return solutions

    def decode(self, states: Tensor) -> Tensor:
        """Convert states, on any device, to solutions."""
        return states
