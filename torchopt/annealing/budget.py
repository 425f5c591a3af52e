"""A budget limits a run, and a clock measures the time that counts against it."""

import math
import time
from dataclasses import dataclass
from numbers import Real

from torchopt.kernels.clock import compile_clock
from torchopt.runtime.errors import InputError, whole_number

DEFAULT_SECONDS = 4.0  # the ceiling of a run with no budget
SECONDS_FOR_A_TARGET = 60.0  # the ceiling of a run with only a target


@dataclass(frozen=True)
class Budget:
    """Limits on a run. It ends at the first that is met."""

    seconds: float | None = None
    steps: int | None = None
    target: float = -math.inf  # as an energy
    open_ended: bool = False  # no limit was given: `seconds` is only a ceiling
    evaluations: int | None = None  # over all chains; `steps` is then each chain's share

    @classmethod
    def of(
        cls,
        seconds: float | None,
        steps: int | None,
        target: float | None,
        sign: float,
        evaluations: int | None = None,
    ) -> "Budget":
        """Check the user's limits. `sign` turns the `target` value into an energy."""
        if seconds is not None and not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
            raise InputError(f"seconds must be a finite number, 0 or more, not {seconds!r}")
        if steps is not None:
            steps = whole_number("steps", steps, 0)
        if target is not None and (isinstance(target, str) or math.isnan(target)):
            raise InputError(f"target must be a number, not {target!r}")
        energy = -math.inf if target is None else sign * float(target)
        if math.isfinite(energy):
            energy += min(1e-13 * abs(energy), 0.25)  # a sum's last bits depend on its order
        if seconds is None and steps is None:
            ceiling = DEFAULT_SECONDS if target is None else SECONDS_FOR_A_TARGET
            return cls(ceiling, None, energy, open_ended=True)
        return cls(None if seconds is None else float(seconds), steps, energy, False, evaluations)

    @property
    def has_target(self) -> bool:
        return self.target > -math.inf

    def fraction(self, step: int, elapsed: float) -> float:
        """Return how much of the budget is spent, from 0 to 1."""
        by_steps = step / self.steps if self.steps else 0.0
        return min(1.0, max(by_steps, elapsed / self.seconds if self.seconds else 0.0))


def share_evaluations(
    evaluations: int, steps: int | None, chains: int | None, fewest: int
) -> tuple[int, int]:
    """Divide `evaluations` among chains, and return their number and the steps of each."""
    if steps is not None:
        raise InputError("give steps or evaluations, not both")
    chains = chains or max(min(evaluations // 500, 256), fewest)
    if evaluations < 2 * chains:
        raise InputError(f"{chains} chains need at least {2 * chains} evaluations")
    return chains, evaluations // chains


class Clock:
    """Gives the seconds since the run began, when called.

    Time spent loading or compiling kernels counts up to a second, or half of the budget if that
    is less. Any more is left out, so that a first run still has time to search.
    """

    def __init__(self, budget: Budget) -> None:
        self._allowance = 0.0 if budget.open_ended else min((budget.seconds or 0.0) / 2, 1.0)
        self._started = time.perf_counter()
        self._compiled = compile_clock.seconds()

    def __call__(self) -> float:
        excused = max(0.0, compile_clock.seconds() - self._compiled - self._allowance)
        return time.perf_counter() - self._started - excused

    def add(self, seconds: float) -> None:
        """Count the time that a resumed run had already spent."""
        self._started -= seconds
