"""What the loop asks of a strategy."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torchopt.annealing.run import Run


class Strategy(ABC):
    """Plans the rounds of a run, and swaps, resamples, restarts or recombines between them.

    A strategy is a dataclass of its options, and each run works on a copy. What it learns as it
    goes lives in the attributes named in `saved`, which a checkpoint restores after `start`:
    tensors, dataclasses, or anything that JSON holds. They are the same on every rank.
    """

    name: ClassVar[str]
    saved: ClassVar[tuple[str, ...]] = ()
    exact: bool = False  # whether it needs moves that keep the Gibbs measure

    @abstractmethod
    def start(self, run: Run, chains: int | None) -> None:
        """Populate `run`, with `chains` chains if the user chose."""

    @abstractmethod
    def advance(self, run: Run) -> None:
        """Work for about one launch. With a budget in steps, the clock must not affect the end."""

    def stop_reason(self, run: Run) -> str | None:
        """Why the search is over, other than the time, the target or the user."""
        return "steps" if run.step == run.budget.steps else None

    def details(self, run: Run) -> dict[str, Any]:
        """Figures for `Result.details`."""
        return {}
