"""The count and the cost of a function's evaluations, and how many the next call may make."""

import math
import time
from collections.abc import Callable

CALL_SECONDS = 5e-4  # a call this long hides the cost of preparing it
LONGEST_CALL = 0.05  # seconds; the budget and the target are checked between calls


class Meter:
    def __init__(self, most_rows: int) -> None:
        self.count, self.limit = 0, math.inf
        self.expected = math.inf  # about how many the whole budget holds
        self.batch, self.most_rows = 1, most_rows  # that make good use of a call, and that fit
        self.is_timed = False  # whether the clock may steer the search
        self.row_seconds, self.fastest_call = 0.0, math.inf
        self.end_at(lambda: math.inf)

    def end_at(self, seconds_left: Callable[[], float]) -> None:
        self._seconds_left, self._deadline = seconds_left, time.perf_counter() + seconds_left()

    @property
    def is_spent(self) -> bool:
        if (now := time.perf_counter()) >= self._deadline:  # compiling may have put it off
            self._deadline = now + self._seconds_left()
        return self.count >= self.limit or now >= self._deadline

    def next_rows(self) -> float:
        rows = self.limit - self.count
        if self._deadline == math.inf or not self.row_seconds:
            return rows
        seconds = min(LONGEST_CALL, self._deadline - time.perf_counter())
        return min(rows, max(max(seconds, 1.5 * self.fastest_call) / self.row_seconds, 1))

    def time(self, rows: int, seconds: float) -> None:
        """Make batches large enough to hide the fixed cost of a call, be it ours or the user's."""
        seconds = max(seconds, 1e-7)  # some clocks are coarse
        self.fastest_call = min(self.fastest_call, seconds)
        if 2 * rows >= self.batch or seconds < rows * self.row_seconds:
            self.row_seconds = seconds / rows
            if self.is_timed:
                wanted = max(CALL_SECONDS, 2 * self.fastest_call) / self.row_seconds
                self.batch = int(min(max(wanted, self.batch / 2), self.most_rows))
