"""The pacer decides how long launches and rounds are, and when the search must end."""

import math

from torchopt.annealing import costs
from torchopt.annealing.budget import Budget
from torchopt.annealing.steppers.base import Stepper
from torchopt.runtime.ranks import Ranks

LAUNCH_SECONDS = 0.1
ROUND_PROPOSALS = 2**21  # at most, against the clock: a round cannot be cut short


class Pacer:
    """Sizes launches from the measured speed. Its answers are the same on every rank."""

    def __init__(
        self, budget: Budget, stepper: Stepper, ranks: Ranks, state_size: int, kept_seconds: float
    ) -> None:
        self._budget, self._stepper, self._ranks = budget, stepper, ranks
        self._state_size, self._kept = state_size, kept_seconds
        self.reset(0)

    def reset(self, chains: int) -> None:
        """Forget the measured speed, because a new population of `chains` has started."""
        self._chains = chains
        self.pace = 0.0  # steps a second in the latest launch; 0 when unknown

    def expect_slower(self) -> None:
        """Shorten the next launch, since hot chains are slower than the cold ones just timed."""
        self.pace /= 16

    @property
    def deadline(self) -> float:
        """The time by which the search must end, so as to leave time to make the result."""
        if (seconds := self._budget.seconds) is None:
            return math.inf
        closing = self._kept + costs.closing(self._state_size, self._chains / self._ranks.size)
        return seconds - min(closing, seconds / 2)

    def steps_within(self, seconds: float) -> int:
        """Return how many steps to put in a launch that should last at most `seconds`."""
        if not self.pace:
            mine = len(self._ranks.share(self._chains))
            return self._ranks.broadcast(self._stepper.cautious_steps(mine))
        return max(1, int(self.pace * min(seconds, LAUNCH_SECONDS)))

    def longest_round(self, timed: bool) -> int:
        """Return the most steps in a round, which is fewer if the round must end by a deadline.

        With a budget in steps the answer does not depend on the clock or the device.
        """
        steps = self._stepper.longest_round
        if timed and self._budget.steps is None:
            return min(steps, self.steps_within(LAUNCH_SECONDS))
        return max(1, min(steps, ROUND_PROPOSALS // self._chains)) if timed else steps
