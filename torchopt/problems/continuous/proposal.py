"""The proposal of a continuous problem: clouds for the first chains, walkers' moves for the rest."""

import math

import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory, Move, Proposal, Trial
from torchopt.problems.continuous.box import Box
from torchopt.problems.continuous.clouds import Clouds
from torchopt.problems.continuous.walkers import Walkers

SMALLEST_CLOUD, LARGEST_CLOUD = 6, 1024
MOST_CLOUDS = 16


class SymmetricMoves(Proposal):
    """Walkers alone. A move out of the box is refused, since clamping it would not be symmetric."""

    def __init__(self, box: Box) -> None:
        self.box, self.walkers = box, Walkers(box, exact=True)

    def new_memory(self, states: Tensor) -> Memory:
        return self.walkers.new_memory(states)

    def draw(self, states: Tensor, generator: Generator) -> Tensor:
        return self.walkers.draw(len(states), generator)

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        points = self.walkers.move(states, noise, memory)
        inside = self.box.clamp(points)
        return Move(inside, log_ratio=(inside == points).all(1).double().log())

    def learn(self, memory: Memory, trial: Trial) -> None:
        self.walkers.learn(memory, trial.noise, trial.accepted)

    def review(self, memory: Memory, states: Tensor, energies: Tensor, source: Generator) -> None:
        self.walkers.review(memory, states, energies)


Noise = tuple[Tensor, Tensor | None]  # the walkers', and the clouds'


class SearchMoves(Proposal):
    def __init__(self, box: Box) -> None:
        self.box, self.walkers = box, Walkers(box, exact=False)
        self._clouds: dict[int, Clouds | None] = {}  # by the number of chains

    def new_memory(self, states: Tensor) -> Memory:
        clouds, split = self._split(states)
        memory = self.walkers.new_memory(states[split:])
        if clouds:
            memory |= clouds.new_memory(states)
            memory["best"] = memory["record"].min()
        return memory

    def draw(self, states: Tensor, generator: Generator) -> Noise:
        clouds, split = self._split(states)
        steps = self.walkers.draw(len(states) - split, generator)
        return steps, clouds.draw(generator) if clouds else None

    def move(self, states: Tensor, noise: Noise, memory: Memory) -> Move:
        (clouds, split), (steps, z) = self._split(states), noise
        points = self.box.clamp(self.walkers.move(states[split:], steps, memory))
        if clouds and z is not None:
            points = torch.cat([clouds.move(z, memory), points])
        return Move(points)

    def learn(self, memory: Memory, trial: Trial) -> None:
        (clouds, split), (steps, z) = self._split(trial.accepted), trial.noise
        self.walkers.learn(memory, steps, trial.accepted[split:])
        if clouds:
            clouds.learn(memory, z, trial.proposed_energies[:split])

    def review(self, memory: Memory, states: Tensor, energies: Tensor, source: Generator) -> None:
        clouds, split = self._split(states)
        self.walkers.review(memory, states[split:], energies[split:])
        if clouds:
            memory["best"].copy_(memory["best"].minimum(energies.min()))
            clouds.review(memory, memory["archive"], memory["best"], source)

    def _split(self, states: Tensor) -> tuple[Clouds | None, int]:
        """The clouds, and how many chains they serve: up to half."""
        chains = len(states)
        if chains not in self._clouds:
            ample = min(32 * len(self.box.low), LARGEST_CLOUD)
            count = min(max(math.floor(chains / 2 / ample), 1), MOST_CLOUDS)
            size = min(chains // 2 // count, LARGEST_CLOUD)
            self._clouds[chains] = Clouds(self.box, count, size) if size >= SMALLEST_CLOUD else None
        clouds = self._clouds[chains]
        return clouds, clouds.rows if clouds else 0
