"""Measure the time spent compiling, which is not charged to a budget."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event


class _CompileClock(event.Listener):
    """Counts the seconds for which some thread was compiling a kernel or loading one from disk."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth, self._since, self._total = 0, 0.0, 0.0

    def on_start(self, _: object) -> None:
        with self._lock:
            self._depth += 1
            if self._depth == 1:
                self._since = time.perf_counter()

    def on_end(self, _: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self._total += time.perf_counter() - self._since

    @contextmanager
    def running(self) -> Iterator[None]:
        """Count the block as compilation, for compilers other than Numba's."""
        self.on_start(None)
        try:
            yield
        finally:
            self.on_end(None)

    def seconds(self) -> float:
        with self._lock:
            return self._total + (time.perf_counter() - self._since if self._depth else 0.0)


compile_clock = _CompileClock()
event.register("numba:compiler_lock", compile_clock)
