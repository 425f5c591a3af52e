"""The proposal of a continuous problem: teams of chains, each with its own kind of move."""

import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory, Move, Proposal, Trial
from torchopt.problems.continuous.box import Box
from torchopt.problems.continuous.clouds import Clouds
from torchopt.problems.continuous.scouts import Scouts
from torchopt.problems.continuous.team import Team
from torchopt.problems.continuous.walkers import Walkers

FEWEST_FOR_TEAMS = 12  # chains
SMALL_CLOUD, LARGEST_CLOUD = 32, 1024
MOST_SMALL_CLOUDS, MOST_LARGE_CLOUDS = 128, 16


class BoxProposal(Proposal):
    """With `exact`, all chains walk, and a move out of the box is refused rather than cut short."""

    def __init__(self, box: Box, exact: bool) -> None:
        self.box, self.exact = box, exact
        self._teams: dict[int, list[Team]] = {}  # by the number of chains

    def new_memory(self, states: Tensor) -> Memory:
        memories = (team.new_memory(states) for team in self._teams_of(states))
        return {key: tensor for memory in memories for key, tensor in memory.items()}

    def draw(self, states: Tensor, generator: Generator) -> list[Tensor]:
        return [team.draw(generator) for team in self._teams_of(states)]

    def move(self, states: Tensor, noise: list[Tensor], memory: Memory) -> Move:
        points = torch.empty_like(states)
        for team, part in zip(self._teams_of(states), noise, strict=True):
            team.move(states, part, memory, points[team.chains])
        if not self.exact:
            return Move(points.clamp_(self.box.low, self.box.high))
        inside = self.box.clamp(points)
        return Move(inside, log_ratio=(inside == points).all(1).double().log())

    def learn(self, memory: Memory, trial: Trial) -> None:
        for team, part in zip(self._teams_of(trial.states), trial.noise, strict=True):
            team.learn(memory, part, trial)

    def review(self, memory: Memory, states: Tensor, energies: Tensor, source: Generator) -> None:
        for team in self._teams_of(states):
            team.review(memory, states, energies, source)

    def _teams_of(self, states: Tensor) -> list[Team]:
        chains = len(states)
        if chains not in self._teams:
            self._teams[chains] = _teams(self.box, chains, self.exact)
        return self._teams[chains]


def _teams(box: Box, chains: int, exact: bool) -> list[Team]:
    """Large clouds see through ripples. Small ones descend into many basins, one after another."""
    if exact or chains < FEWEST_FOR_TEAMS:
        return [Walkers(box, 0, chains, exact)]
    size = min(chains // 2, 32 * len(box.low), LARGEST_CLOUD)
    large = min(max(chains // 4 // size, 1), MOST_LARGE_CLOUDS)
    small = min(chains // 8 // SMALL_CLOUD, MOST_SMALL_CLOUDS)
    scouts = (chains - large * size - small * SMALL_CLOUD) // 2
    teams: list[Team] = [Scouts(box, 0, scouts), Clouds(box, scouts, large, size)]
    if small:
        teams.append(Clouds(box, teams[-1].chains.stop, small, SMALL_CLOUD))
    first = teams[-1].chains.stop
    return [*teams, Walkers(box, first, chains - first, exact)]
