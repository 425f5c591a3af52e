"""One pass from hot to cold, fitted to a number of steps or to the clock."""

import math
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from torchopt.annealing.resumable import State
from torchopt.annealing.run import Run
from torchopt.annealing.schedules import Floats, Geometric
from torchopt.annealing.steppers.base import Plan
from torchopt.annealing.thermostat import COLD_MOVES, Thermostat

LEVELS = 1000  # of temperature, at least; a shorter cooling changes it at every step
STAGES = 64  # of one launch or more; after each, a thermostat corrects the temperature
QUENCH = 0.05  # the last part of a cooling by thermostat, in which it falls tenfold
LAST_DECADES = 12  # by which the end of the quench falls further, so that reals settle
ENDING = 0.8  # the part of a cooling after which a chain without a feasible state seeks only that
CLOCK_LEAD = 0.05  # a cooling in steps follows the clock once that is this far ahead


@dataclass
class Cooling:
    """The progress of one cooling. Checkpoints store its fields.

    Attributes:
        first_step: The run's step when it began.
        steps: Its length, or None if the clock alone ends it.
        start: The run's time when it began.
        end: The time by which it must end.
        heat: The factor on the schedule's first temperature, which fades as it cools.
        thermostat: Sets the temperatures, in place of the run's schedule.
        stage: The number of the present stage.
        stage_steps: The steps made in that stage so far.
        stage_uphill: The uphill moves that all chains accepted in those steps.
    """

    first_step: int = 0
    steps: int | None = 0
    start: float = 0.0
    end: float = math.inf
    heat: float = 1.0
    thermostat: Thermostat | None = None
    stage: int = 0
    stage_steps: int = 0
    stage_uphill: int = 0

    @classmethod
    def begin(
        cls, run: Run, steps: int | None, end: float = math.inf, heat: float = 1.0
    ) -> "Cooling":
        """Cool over `steps`, or until the time `end`. `heat` above 1 starts hotter than usual."""
        run.pacer.expect_slower()
        heat, thermostat = heat if run.chooses_schedule else 1.0, None
        if run.hot_share is not None:
            hot = float(run.schedule(np.zeros(1), np.zeros(1))[0])
            thermostat = Thermostat(heat * hot, heat * run.hot_share, COLD_MOVES / run.search.moves)
        return cls(run.step, steps, run.elapsed, min(end, run.pacer.deadline), heat, thermostat)

    @classmethod
    def restored(cls, state: State) -> "Cooling":
        """Return the cooling whose `state()` this was."""
        thermostat = state.get("thermostat")
        return replace(cls(**state), thermostat=thermostat and Thermostat(**thermostat))

    def state(self) -> State:
        """Return what a checkpoint keeps."""
        return asdict(self)

    def done(self, run: Run) -> bool:
        """Return whether its steps or its time have run out."""
        return run.elapsed >= self.end or run.step - self.first_step == self.steps

    def advance(self, run: Run, stages: int = STAGES) -> bool:
        """Make the next launch, and return whether it ended one of so many `stages`."""
        stages = STAGES if self.thermostat else stages
        steps, round_steps = self._launch_size(run, stages)
        offsets = np.arange(0, steps, round_steps, dtype=np.float64)
        progress = self._progress(run, offsets, round_steps)
        if self.thermostat:
            quenched = ((progress - 1) / QUENCH + 1).clip(min=0)
            decades = quenched + LAST_DECADES * quenched**6
            temperatures = self.thermostat.temperature * 0.1**decades
        else:
            temperatures = run.schedule(progress, run.step - self.first_step + offsets)
            temperatures = temperatures * self.heat ** (1 - progress)
        levels = torch.from_numpy(temperatures)[:, None]
        uphill = run.sweep(Plan(steps, round_steps, levels, self.stage >= ENDING * stages))
        self.stage_steps, self.stage_uphill = self.stage_steps + steps, self.stage_uphill + uphill
        reached = float(progress[-1])
        has_ended = int(reached * stages) > self.stage
        if self.steps is not None:  # the clock ends a stage only once it has overtaken the steps
            is_full = self.stage_steps + round_steps > self.steps // stages
            has_ended = is_full or int(reached * stages) > self.stage + 2
        if has_ended:
            self._end_stage(run, reached, stages)
        return has_ended

    def _launch_size(self, run: Run, stages: int) -> tuple[int, int]:
        """Return the steps of the next launch, and of each of its rounds."""
        steps = run.steps_within(min(self._span / stages, self.end - run.elapsed))
        longest = run.pacer.longest_round(timed=self.steps is not None and self.end < math.inf)
        total = run.pacer.pace * self._span if self.steps is None else self.steps
        round_steps = max(1, min(int(total / LEVELS), longest))
        if self.steps is None:
            shortest = run.model.sweep // 64  # a round may end by copying a state
            round_steps = min(max(round_steps, shortest), steps)
            return steps - steps % round_steps, round_steps
        # Whole rounds, within one stage, so that the clock cannot change where either ends.
        most = self.steps // stages - self.stage_steps
        steps = max(min(steps, most) // round_steps, 1) * round_steps
        return min(steps, self.first_step + self.steps - run.step), round_steps

    def _progress(self, run: Run, offsets: Floats, round_steps: int) -> Floats:
        """Return how far the cooling will be, from 0 to 1, in the rounds at these `offsets`."""
        ahead = (offsets + round_steps) / run.pacer.pace if run.pacer.pace else 0.0 * offsets
        progress = (run.elapsed - self.start + ahead) / self._span
        if self.steps is not None:
            made, last = run.step - self.first_step, (self.steps - 1) // round_steps * round_steps
            by_steps = (made + offsets) / last if last else offsets + 1.0
            progress = np.maximum(by_steps, (progress - CLOCK_LEAD) / (1 - CLOCK_LEAD))
        return progress.clip(0.0, 1.0)

    def _end_stage(self, run: Run, progress: float, stages: int) -> None:
        if (thermostat := self.thermostat) and progress < 1 - QUENCH:
            stage = self.stage_steps, run.chains, self.stage_uphill, run.history.records[-1].mean
            thermostat.adjust(progress / (1 - QUENCH), *stage)
            hot = thermostat.origin / self.heat
            run.schedule = Geometric(hot, min(thermostat.temperature, hot))
        self.stage, self.stage_steps, self.stage_uphill = int(progress * stages), 0, 0

    @property
    def _span(self) -> float:
        return max(self.end - self.start, 1e-6)
