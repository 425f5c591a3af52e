"""A continuous problem as the tensor engine's chains see it."""

import math

from torch import Tensor

from torchopt.annealing.engines.tensor import TensorModel
from torchopt.problems.continuous.differential import DifferentialMoves
from torchopt.problems.continuous.engine import PortfolioEngine
from torchopt.problems.continuous.objective import Objective
from torchopt.runtime.seeds import generator


class BoxModel(TensorModel):
    engine_type = PortfolioEngine
    drifts = False

    def __init__(self, objective: Objective, exact: bool, descends: bool) -> None:
        box, energy, violations = objective.box, objective.energy, objective.violations
        device = box.low.device

        def uniform(chains: range, seed: int) -> Tensor:
            return box.uniform(len(chains), generator(seed, chains.start, device=device))

        def feasible_energy(points: Tensor) -> Tensor:
            if violations is None:
                return energy(points)
            return energy(points).double().masked_fill(violations(points).any(1), math.inf)

        moves, foreign = DifferentialMoves(box, exact), (energy, violations)
        super().__init__(
            feasible_energy, moves, uniform, device=device, sweep=objective.size, foreign=foreign
        )
        self.objective, self.descends = objective, descends
        self.given = 0  # the user's starts, which the result will evaluate again

    def encode(self, solutions: Tensor) -> Tensor:
        self.given = self.given or len(solutions)
        return self.objective.box.holding(solutions)

    def energies(self, states: Tensor) -> Tensor:
        self.objective.meter.count += len(states)
        return super().energies(states)
