"""The meter counts and times a function's evaluations, and holds them to the budget."""

import math
import time
from collections.abc import Callable

CALL_SECONDS = 5e-4  # a call this long hides the cost of preparing it
LONGEST_CALL = 0.05  # seconds; a batch is split, so that the clock is read at least this often
GRACE = 0.02  # seconds in which a turn may end whole after Ctrl-C, so that a resume is exact


class Meter:
    """Counts evaluations, and says how many the next call may make.

    Attributes:
        count: The evaluations so far.
        limit: The count at which the search must pause.
        expected: About how many evaluations the whole budget holds.
        batch: The number of points that makes good use of one call.
        most_rows: The number of points that fit in one call.
        is_timed: Whether the clock may steer the search. If not, the run repeats exactly.
        row_seconds: The time that one point takes in a full batch.
        fastest_call: The shortest time that any call has taken.
    """

    def __init__(self, most_rows: int) -> None:
        self.count, self.limit, self.expected = 0, math.inf, math.inf
        self.batch, self.most_rows = 1, most_rows
        self.is_timed = False
        self.row_seconds, self.fastest_call = 0.0, math.inf
        self.watch(lambda: math.inf)

    def watch(self, seconds_left: Callable[[], float]) -> None:
        """Set the function that gives the time left. The search stops once that is 0 or less."""
        self.seconds_left = seconds_left
        self._unwatched_until = time.perf_counter() + min(seconds_left(), GRACE)

    def is_late(self) -> bool:
        """Return whether the time is spent. This is quick enough to ask before every point."""
        return time.perf_counter() >= self._unwatched_until and self.seconds_left() <= 0

    @property
    def is_spent(self) -> bool:
        return self.count >= self.limit or self.is_late()

    def next_rows(self, wanted: int) -> int:
        """Return how many of the `wanted` points the next call may evaluate."""
        rows = min(wanted, self.limit - self.count)
        if rows * self.row_seconds > CALL_SECONDS and (left := self.seconds_left()) < math.inf:
            seconds = max(min(LONGEST_CALL, left), 1.5 * self.fastest_call)
            rows = min(rows, max(seconds / self.row_seconds, 1))
        return int(rows)

    def time(self, rows: int, seconds: float) -> None:
        """Record a call's time, and size batches to hide the fixed cost of a call."""
        seconds = max(seconds, 1e-7)  # some clocks are coarse
        self.fastest_call = min(self.fastest_call, seconds)
        if 2 * rows >= self.batch or seconds < rows * self.row_seconds:
            self.row_seconds = seconds / rows
            if self.is_timed:
                wanted = max(CALL_SECONDS, 2 * self.fastest_call) / self.row_seconds
                self.batch = int(min(max(wanted, self.batch / 2), self.most_rows))
