"""Local descent from the best point, to its last digits."""

import math

import numpy as np

from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.components.base import Component
from torchopt.problems.continuous.components.gaussian import MOST_CORRELATED
from torchopt.problems.continuous.components.lbfgs import Descents
from torchopt.problems.continuous.objective import Objective

MEMORY_ENTRIES = 2**17  # of past steps; with twice as many as variables, L-BFGS does as BFGS does
FIRST_STEP = 0.01  # of the box's width: short, to stay within the basin


class Descent(Component):
    """Descends from the best point whenever another component has found a new one."""

    name = "local descent"

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self.runs, self.is_running = 0, False
        self.settled = math.inf  # the best value, as far as it knows

    @property
    def has_work(self) -> bool:
        return self.is_unfinished

    @property
    def is_unfinished(self) -> bool:
        """Whether a descent is under way, or the best point has yet to be descended from."""
        best, precision = self._objective.best_value, self._objective.precision
        is_new = best + 100 * precision * abs(best) < self.settled
        return (self.is_running or is_new) and self._objective.affords_gradients

    @property
    def is_promising(self) -> bool:
        """Whether its first run may yet solve the problem alone, in the fewest evaluations."""
        objective = self._objective
        rough = self.evaluations > (objective.size + 1) * (60 + 7 * objective.size)  # BFGS's usual
        return not self.runs and (bool(objective.has_autograd) or not rough)

    @property
    def is_polished(self) -> bool:
        """Whether this descent can improve the best point no further."""
        return not self.is_unfinished

    def polish(self) -> None:
        """Take one turn at refining the best point to full precision."""
        self.advance()

    def restart(self, point: Floats) -> None:
        self.start, self.is_running = self._objective.snapped(point), True
        self.settled = self._objective.best_value

    def forget(self) -> None:
        super().forget()
        self.is_running, self.settled = False, math.inf


class LocalDescent(Descent):
    """Runs L-BFGS, on autograd or else forward differences, and central ones when those fail."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        pairs = min(2 * len(objective.smooth) + 20, max(MEMORY_ENTRIES // objective.size, 8))
        self.descents, self.central = Descents.empty(1, pairs, objective.size), False

    @property
    def has_slowed(self) -> bool:
        """Whether the first descent is taking too long, so that CMA-ES should take it over."""
        return not (self.runs or self.is_promising) and self._objective.size <= MOST_CORRELATED

    def restart(self, point: Floats) -> None:
        super().restart(point)
        self.descents.restart(0, self.start, FIRST_STEP)
        self.central = False

    def spread(self) -> Floats:
        """Return a square root of a covariance that has the shape of the valley being descended."""
        descents, objective = self.descents, self._objective
        variances, axes = np.linalg.eigh(np.nan_to_num(descents.inverse_hessian(0), posinf=0))
        # The curvature is rough, or the descent would not have slowed: trust it half way.
        variances = np.sqrt((variances / variances[-1]).clip(1e-12)) * variances[-1]
        deviations = np.sqrt(variances * 10 * descents.gains[0] / objective.size)
        return (axes * deviations) @ axes.T * objective.width[:, None]

    def advance(self) -> None:
        objective, descents = self._objective, self.descents
        # Another component may have moved on by more than this run will soon gain.
        if not self.is_running or self.settled - objective.best_value > 1000 * descents.gains[0]:
            self.restart(objective.best_point)
        descents.iterate(objective, self.central)
        self.settled = min(self.settled, objective.lowest)
        if descents.stuck[0] and (objective.has_autograd or self.central):
            self.runs, self.is_running = self.runs + 1, False
        elif descents.stuck[0]:
            descents.refresh(0, FIRST_STEP / 100)
            self.central = True
