"""`Strategy` is the base class of the ways to run a population of chains."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torchopt.annealing.resumable import Resumable
from torchopt.annealing.run import Run
from torchopt.annealing.schedules import Schedule


class Strategy(Resumable, ABC):
    """Plans the rounds of a run, and swaps, resamples, restarts or recombines between them.

    A strategy is a dataclass of its options, and each run works on a copy. Its state is the same
    on every rank.
    """

    name: ClassVar[str]
    exact: bool = False  # whether it needs moves that keep the Gibbs measure
    one_temperature: ClassVar[bool] = True  # whether all chains always share it

    @abstractmethod
    def start(self, run: Run, chains: int | None) -> None:
        """Populate `run`, with exactly `chains` chains if given, and plan for what is left.

        A resumed run has already spent some steps and time, and then gets its saved chains back.
        """

    @abstractmethod
    def advance(self, run: Run) -> None:
        """Work for about one launch. With a budget in steps, the clock must not affect the end."""

    def stop_reason(self, run: Run) -> str | None:
        """Return why the strategy has finished, or None. The loop checks the time and target."""
        return "steps" if run.steps_left == 0 else None

    def schedule_used(self, run: Run) -> Schedule:
        """Return the schedule for the result to report."""
        return run.schedule

    def details(self, run: Run) -> dict[str, Any]:
        """Return figures for `Result.details`."""
        return {}
