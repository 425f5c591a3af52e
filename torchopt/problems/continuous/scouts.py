"""Moves along one axis from the best point yet, at every scale.

They settle at once the variables that do not interact, which chains would each have to find.
"""

import math

import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory, Trial
from torchopt.problems.continuous.team import Team

DECADES = 9  # below the box's width; half of the moves fall in the first


class Scouts(Team):
    def new_memory(self, points: Tensor) -> Memory:
        energy = torch.full((1,), math.inf, dtype=torch.float64, device=points.device)
        return {"best_point": points[:1].clone(), "best_energy": energy}

    def draw(self, generator: Generator) -> Tensor:
        return self.box.low.new_empty(3, self.rows, 1).uniform_(generator=generator)

    def move(self, points: Tensor, noise: Tensor, memory: Memory, out: Tensor) -> None:
        axis, size = (noise[0] * self.dimensions).long(), noise[1] ** 3 * (-DECADES * math.log(10))
        jumps = self.box.jumps(axis, noise[2]).mul_(size.exp_())
        out.copy_(memory["best_point"]).scatter_add_(1, axis, jumps)

    def learn(self, memory: Memory, noise: Tensor, trial: Trial) -> None:
        _keep_best(memory, trial.states, trial.energies)

    def review(self, memory: Memory, points: Tensor, energies: Tensor, source: Generator) -> None:
        _keep_best(memory, points, energies)  # a start, or a state from another rank


def _keep_best(memory: Memory, points: Tensor, energies: Tensor) -> None:
    best_point, best_energy = memory["best_point"], memory["best_energy"]
    lowest, row = energies.min(0, keepdim=True)
    best_point.copy_(points.index_select(0, row).where(lowest <= best_energy, best_point))
    best_energy.clamp_(max=lowest)
