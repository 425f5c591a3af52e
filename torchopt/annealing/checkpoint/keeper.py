"""When a run is saved, and whether a saved one may be resumed."""

import time
from numbers import Real
from pathlib import Path
from typing import Any

from torchopt.annealing.checkpoint.file import read_tree, write_tree
from torchopt.annealing.checkpoint.identity import difference
from torchopt.annealing.checkpoint.state import capture, restore
from torchopt.annealing.run import Run
from torchopt.annealing.strategies import Strategy
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath, prepare_to_write
from torchopt.runtime.progress import notice
from torchopt.runtime.ranks import Ranks

DEFAULT_INTERVAL = 30.0  # seconds
DEFAULT_SHARE = 0.01  # of the run's time, at most: slow saves stretch the default interval


class Checkpoint:
    """Rank 0 alone reads and writes the file, so the ranks need no shared disk."""

    def __init__(
        self, path: FilePath, every: float | None, call: dict[str, Any], ranks: Ranks
    ) -> None:
        if every is not None and not (isinstance(every, Real) and every >= 0):
            raise InputError(f"checkpoint_every must be 0 seconds or more, not {every!r}")
        self.path, self.every, self.call = Path(path), every, call
        self._failing = False
        self.saved = ranks.on_leader(self._open)
        self._due = DEFAULT_INTERVAL if every is None else every

    def _open(self) -> dict[str, Any] | None:
        saved = read_tree(self.path) if self.path.exists() else None
        if saved:
            # A seed or a number of chains that the call leaves open is the checkpoint's.
            chosen = {
                "seed": saved["seed"],
                "chains": saved["call"]["chains"] or saved["run"]["chains"],
            }
            call = self.call | {name: chosen[name] for name in chosen if self.call[name] is None}
            if found := difference(saved["call"] | chosen, call):
                raise InputError(
                    f"the checkpoint {found}; repeat the call that made it, or name another file",
                    self.path,
                )
        prepare_to_write(self.path)
        return saved

    def resume(self, run: Run, strategy: Strategy) -> None:
        assert self.saved is not None
        restore(run, strategy, self.saved)
        self.saved, self._due = None, self._due + run.elapsed
        if run.ranks.leads:
            notice(f"resuming {self.path} at step {run.step:,}, after {run.elapsed:.3g} s")

    def save_if_due(self, run: Run, strategy: Strategy) -> None:
        if run.elapsed >= self._due:
            self.save(run, strategy)

    def save(self, run: Run, strategy: Strategy) -> None:
        """A failure is reported, and costs neither the run nor the last good file."""
        started = time.perf_counter()
        tree = capture(run, strategy) | {"call": self.call}
        if run.ranks.leads:
            try:
                write_tree(self.path, tree)
                self._failing = False
            except OSError as error:
                if not self._failing:
                    notice(f"could not save {self.path} ({error.strerror}); the run goes on")
                self._failing = True
        cost = run.ranks.broadcast(time.perf_counter() - started)
        interval = max(DEFAULT_INTERVAL, cost / DEFAULT_SHARE) if self.every is None else self.every
        self._due = run.elapsed + cost + interval
