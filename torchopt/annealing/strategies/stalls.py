"""A run with no budget ends once longer and longer attempts have stopped helping."""

import math
from dataclasses import dataclass

from torchopt.annealing.run import Run

HOTTER = 3.0  # than usual: the first temperature of an attempt that follows a failed one


@dataclass
class Stalls:
    """Counts the attempts of a run with no budget. Checkpoints store its fields."""

    attempts: int = 0
    count: int = 0  # of attempts in a row that did not beat `record`
    record: float = math.inf

    @property
    def heat(self) -> float:
        """The factor on the next attempt's first temperature, which is raised after a failure."""
        return HOTTER if self.count else 1.0

    def judge(self, run: Run) -> None:
        """Count the attempt that has just ended, as a failure if it gained only by rounding."""
        temperature = run.history.records[-1].temperature
        noise = 1e-9 * temperature if math.isfinite(temperature) else 0.0
        run.settle()
        run.record()
        same = math.isclose(run.best_energy, self.record, rel_tol=1e-12, abs_tol=noise)
        self.count = 0 if run.best_energy < self.record and not same else self.count + 1
        self.attempts, self.record = self.attempts + 1, run.best_energy
