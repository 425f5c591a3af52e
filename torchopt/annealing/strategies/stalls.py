"""Whether longer and longer attempts still help."""

import math
from dataclasses import dataclass

from torchopt.annealing.resumable import State
from torchopt.annealing.run import Run


@dataclass
class Stalls:
    attempts: int = 0
    count: int = 0  # of attempts in a row that did not beat `record`
    record: float = math.inf

    @classmethod
    def restored(cls, state: State) -> "Stalls":
        return cls(state["attempts"], state["count"], state["record"])

    def state(self) -> State:
        return {"attempts": self.attempts, "count": self.count, "record": self.record}

    def judge(self, run: Run) -> None:
        """Call at the end of an attempt. A gain far below its last temperature is none."""
        temperature = run.history.records[-1].temperature
        noise = 1e-9 * temperature if math.isfinite(temperature) else 0.0
        run.settle()
        run.record()
        same = math.isclose(run.best_energy, self.record, rel_tol=1e-12, abs_tol=noise)
        self.count = 0 if run.best_energy < self.record and not same else self.count + 1
        self.attempts, self.record = self.attempts + 1, run.best_energy
