"""A team: some of the chains, and one way of proposing points to them."""

from abc import ABC, abstractmethod

from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory, Trial
from torchopt.problems.continuous.box import Box


class Team(ABC):
    """Its methods are a `Proposal`'s. They get all the chains, and share one memory."""

    def __init__(self, box: Box, first: int, rows: int) -> None:
        self.box, self.dimensions = box, len(box.low)
        self.chains, self.rows = slice(first, first + rows), rows

    @abstractmethod
    def new_memory(self, points: Tensor) -> Memory: ...

    @abstractmethod
    def draw(self, generator: Generator) -> Tensor: ...

    @abstractmethod
    def move(self, points: Tensor, noise: Tensor, memory: Memory, out: Tensor) -> None:
        """Fill `out`, `[rows, d]`, with points that need not be in the box."""

    @abstractmethod
    def learn(self, memory: Memory, noise: Tensor, trial: Trial) -> None: ...

    @abstractmethod
    def review(
        self, memory: Memory, points: Tensor, energies: Tensor, source: Generator
    ) -> None: ...
