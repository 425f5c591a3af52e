"""One pass of the schedule from hot to cold, fitted to a number of steps or to the clock."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from torchopt.annealing.resumable import State
from torchopt.annealing.run import Run
from torchopt.annealing.steppers.base import Plan

LEVELS = 1000  # of temperature, at least; a shorter cooling changes it at every step
LAUNCHES = 48  # at least, so that the history has a shape
CLOCK_LEAD = 0.05  # a cooling in steps follows the clock once that is this far ahead


@dataclass
class Cooling:
    first_step: int = 0
    steps: int | None = 0
    start: float = 0.0
    end: float = math.inf

    @classmethod
    def begin(cls, run: Run, steps: int | None, end: float = math.inf) -> "Cooling":
        """Cool over `steps`, or until the time `end`, whichever comes first."""
        run.pacer.expect_slower()
        return cls(run.step, steps, run.elapsed, min(end, run.pacer.deadline))

    @classmethod
    def restored(cls, state: State) -> "Cooling":
        return cls(state["first_step"], state["steps"], state["start"], state["end"])

    def state(self) -> State:
        return {
            "first_step": self.first_step,
            "steps": self.steps,
            "start": self.start,
            "end": self.end,
        }

    def done(self, run: Run) -> bool:
        return run.elapsed >= self.end or run.step - self.first_step == self.steps

    def advance(self, run: Run, launches: int = LAUNCHES) -> None:
        """Make the next launch."""
        made, span = run.step - self.first_step, max(self.end - self.start, 1e-6)
        steps = run.steps_within(min(span / launches, self.end - run.elapsed))
        if self.steps is None:
            shortest = run.model.sweep // 64  # a round may end by copying a state
            round_steps = min(max(self._round_steps(run, run.pacer.pace * span), shortest), steps)
            steps -= steps % round_steps
        else:
            round_steps = self._round_steps(run, self.steps)
            steps = min(steps, self.steps // launches)
            steps = min(max(steps - steps % round_steps, round_steps), self.steps - made)
        offsets = np.arange(0, steps, round_steps, dtype=np.float64)
        seconds_ahead = (
            (offsets + round_steps) / run.pacer.pace if run.pacer.pace else 0.0 * offsets
        )
        progress = (run.elapsed - self.start + seconds_ahead) / span
        if self.steps is not None:
            last_round = (self.steps - 1) // round_steps * round_steps
            by_steps = (made + offsets) / last_round if last_round else offsets + 1.0
            progress = np.maximum(by_steps, (progress - CLOCK_LEAD) / (1 - CLOCK_LEAD))
        temperatures = run.schedule(progress.clip(0.0, 1.0), made + offsets)
        run.sweep(Plan(steps, round_steps, torch.from_numpy(temperatures)[:, None]))

    def _round_steps(self, run: Run, total: float) -> int:
        longest = run.pacer.longest_round(timed=self.steps is not None and self.end < math.inf)
        return max(1, min(int(total / LEVELS), longest))
