"""The checkpointer decides when a run is saved, and whether a saved one may be resumed."""

import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

from torchopt.annealing.checkpoint.file import read_tree, write_tree
from torchopt.annealing.checkpoint.identity import Identity, changed_value
from torchopt.annealing.driver import Driver
from torchopt.annealing.resumable import State
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath, exclusive, prepare_to_write
from torchopt.runtime.progress import notice
from torchopt.runtime.ranks import Ranks

DEFAULT_INTERVAL = 30.0  # seconds
DEFAULT_SHARE = 0.01  # of the run's time, at most: slow saves stretch the default interval


class Checkpointer:
    """Saves and resumes a run. Rank 0 alone uses the file, so ranks need no shared disk."""

    def __init__(
        self, path: FilePath, every: float | None, ignored: Any, call: Identity, ranks: Ranks
    ) -> None:
        if every is not None and not (isinstance(every, Real) and every >= 0):
            raise InputError(f"checkpoint_every must be 0 seconds or more, not {every!r}")
        self.ignored = [ignored] if isinstance(ignored, str) else ignored
        if not (isinstance(self.ignored, Collection) and {*map(type, self.ignored)} <= {str}):
            raise InputError(f"checkpoint_ignore must be a list of names, not {ignored!r}")
        self.path, self.every, self.call, self.ranks = Path(path), every, call, ranks
        self._failing = False
        self._due = DEFAULT_INTERVAL if every is None else every

    @contextmanager
    def opened(self) -> Iterator[State | None]:
        """Lock the file against other runs, and yield the saved run, or None if there is none."""

        def read() -> State | None:
            self.path.resolve().parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(exclusive(self.path, "another run is using this checkpoint"))
            prepare_to_write(self.path)
            saved = read_tree(self.path) if self.path.exists() else None
            self._refuse(saved and self.call.difference(saved, self.ignored))
            return saved

        with ExitStack() as held:
            yield self.ranks.on_leader(read)

    def resume(self, driver: Driver, saved: State) -> None:
        """Restore `driver` from the `saved` run, or refuse if the user's function has changed."""
        run = driver.progress
        if self.call.has_code:
            self._refuse(run.ranks.broadcast(changed_value(driver, saved)))
        run.restore(saved)
        driver.restore(saved)
        saved.clear()  # it may be as large as the run
        self._due += run.elapsed
        if run.ranks.leads:
            notice(f"resuming {self.path} at step {run.step:,}, after {run.elapsed:.3g} s")

    def save_if_due(self, driver: Driver) -> None:
        """Save the run if the interval since the last save has passed."""
        if driver.progress.elapsed >= self._due:
            self.save(driver)

    def save(self, driver: Driver) -> None:
        """Write the run to the file. If that fails, the run goes on and the old file stays."""
        run, started = driver.progress, time.perf_counter()
        shared, own = run.state(), driver.capture()
        tree = own | shared | {"run": own.get("run", {}) | shared["run"]}
        if run.ranks.leads:
            try:
                write_tree(self.path, tree | self.call.state())
                self._failing = False
            except OSError as error:
                if not self._failing:
                    notice(f"could not save {self.path} ({error.strerror}); the run goes on")
                self._failing = True
        cost = run.ranks.broadcast(time.perf_counter() - started)
        interval = max(DEFAULT_INTERVAL, cost / DEFAULT_SHARE) if self.every is None else self.every
        self._due = run.elapsed + cost + interval

    def _refuse(self, difference: str | None) -> None:
        if difference:
            raise InputError(
                f"the checkpoint {difference}; repeat the call that made it, or name another file",
                self.path,
            )
