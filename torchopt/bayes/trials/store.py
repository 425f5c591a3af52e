"""An optimiser's trials, in memory and in step with its storage file if it has one.

Every change is an event, which is written before it is applied. Replaying the file's events
therefore gives the same trials.
"""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from torchopt.bayes.space import Point, Space
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.trials.event_file import Event, EventFile
from torchopt.bayes.trials.trial import Trial, finished_trial
from torchopt.runtime.errors import InputError


class TrialStore:
    """Records trials. Read its attributes while `reading`, and change them while `writing`.

    Args:
        space: The parameters of the trials' points.
        goal: Their outcomes.
        file: Where the events are kept, if anywhere.
        unsaved: Events that are to be written before the first change.

    Attributes:
        trials: Every trial, in the order in which it was first asked or told.
        revision: A count that rises whenever the finished trials change.
    """

    def __init__(
        self, space: Space, goal: Goal, file: EventFile | None = None, unsaved: Sequence[Event] = ()
    ) -> None:
        self._space, self._goal, self._file, self._unsaved = space, goal, file, unsaved
        self.trials: list[Trial] = []
        self.revision = 0
        self._asked_at: dict[int, float | None] = {}  # for each pending trial, under its index
        self._fits: dict[int, Any] = {}  # warm starts, under the number of trials that they saw
        self._mutex = threading.RLock()
        with self.reading():
            pass  # a damaged file is reported now

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_mutex"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _mutex=threading.RLock())

    @contextmanager
    def reading(self) -> Iterator[list[Trial]]:
        """Yield the trials, up to date, and keep other threads out."""
        with self._mutex:
            if self._file is not None:
                self._file.read_new(self._apply)
            yield self.trials

    @contextmanager
    def writing(self) -> Iterator[list[Trial]]:
        """Yield the trials, up to date, and keep other threads and processes out."""
        with self._mutex, self._file.locked() if self._file else nullcontext(), self.reading():
            yield self.trials

    def running(self) -> AbstractContextManager[None]:
        """Claim the file for one `run`, since a second would repeat the first's pending points."""
        refusal = "another run is using this file; to share it, use ask and tell"
        return self._file.claimed(refusal) if self._file else nullcontext()

    @property
    def finished(self) -> int:
        """The number of trials that are not pending."""
        return len(self.trials) - len(self._asked_at)

    def with_status(self, status: str) -> list[Trial]:
        """Return the trials with the given status."""
        return [trial for trial in self.trials if trial.status == status]

    def earlier_fit(self) -> dict[str, Any]:
        """Return the hyperparameters from which to start fitting the trials that are finished now.

        They come from a fit to fewer trials, so they are the same after the file is reopened.
        """
        fit = self._fits.get(max((n for n in self._fits if n < self.finished), default=-1))
        return fit if isinstance(fit, dict) else {"value": fit}  # a list, in format 1

    def seconds_pending(self, point: Point) -> float | None:
        """Return how long ago the point was asked for, if that is known."""
        index = self._find_pending(point)
        asked_at = None if index is None else self._asked_at[index]
        return None if asked_at is None else round(time.time() - asked_at, 3)

    def add_pending(self, point: Point, fit: Any = None) -> None:
        """Record that a point was asked for, with the warm start that its models left."""
        event = {"event": "ask", "point": point, "time": round(time.time(), 3)}
        self._write([event | {"fit": fit} if fit else event])

    def add(self, trials: Sequence[Trial]) -> None:
        """Record all the trials or none. A finished one answers the pending one at its point."""
        # Pending ones go last, or a finished replicate would be taken for their answer.
        ordered = sorted(trials, key=lambda trial: trial.status == "pending")
        self._write([self._event_of(trial) for trial in ordered])

    def cancel(self, point: Point) -> None:
        """Forget the pending trial at a point."""
        if self._find_pending(point) is None:
            raise InputError(f"the point {point} is not pending")
        self._write([{"event": "cancel", "point": point}])

    def mark_as_lost(self, point: Point) -> bool:
        """Mark the failed trial at a point as lost, and return whether there was one to mark."""
        if self._find_pending(point) is not None or self._find_failed(point) is None:
            return False
        self._write([{"event": "lost", "point": point}])
        return True

    def _write(self, events: Sequence[Event]) -> None:
        if self._file is not None:
            self._file.append([*self._unsaved, *events])
            self._unsaved = ()
        for event in events:
            self._apply(event)

    def _event_of(self, trial: Trial) -> Event:
        if trial.status == "pending":
            return {"event": "ask", "point": trial.point}
        event: Event = {"event": "tell", "point": trial.point}
        if trial.status == "done":
            value = trial.outcomes if self._goal.is_named else trial.value
            event |= {"value": value, "noise": trial.noise}
        else:
            event |= {"value": "lost" if trial.status == "lost" else None, "error": trial.error}
        extras = {"notes": trial.notes, "duration": trial.duration}
        return event | {name: each for name, each in extras.items() if each is not None}

    def _apply(self, event: Event) -> None:
        if event["event"] == "settings":  # they were read when the file was opened
            return
        point = self._space.check(event["point"])
        match event["event"]:
            case "ask":
                if "fit" in event:
                    fits = self._fits | {self.finished: event["fit"]}
                    self._fits = dict(sorted(fits.items())[-2:])
                self._asked_at[len(self.trials)] = event.get("time")
                self.trials.append(Trial(point))
            case "tell":
                self._finish(point, event)
            case "cancel":
                if (index := self._find_pending(point)) is not None:
                    del self.trials[index], self._asked_at[index]
                    self._asked_at = {i - (i > index): t for i, t in self._asked_at.items()}
            case "lost":
                if (index := self._find_failed(point)) is not None:
                    self.trials[index] = replace(self.trials[index], status="lost")
                    self.revision += 1
            case other:
                raise InputError(f"there is no event called {other!r}")

    def _finish(self, point: Point, event: Event) -> None:
        trial = finished_trial(self._goal, point, event["value"], event.get("noise"))
        extras: dict[str, Any] = {name: event.get(name) for name in ("error", "notes", "duration")}
        trial = replace(trial, **extras)
        if (index := self._find_pending(point)) is None:
            self.trials.append(trial)
        else:
            del self._asked_at[index]
            self.trials[index] = trial
        self.revision += 1

    def _find_pending(self, point: Point) -> int | None:
        """Return the index of the nearest pending trial that `point` equals, within rounding."""
        gaps = ((self._space.rounding(point, self.trials[i].point), i) for i in self._asked_at)
        gap, index = min(gaps, default=(math.inf, 0))
        return index if gap < math.inf else None

    def _find_failed(self, point: Point) -> int | None:
        """Return the index of the last failed trial that `point` equals, within rounding."""
        failed = [i for i, trial in enumerate(self.trials) if trial.status == "failed"]
        gaps = ((self._space.rounding(point, self.trials[i].point), -i) for i in failed)
        gap, index = min(gaps, default=(math.inf, 0))
        return -index if gap < math.inf else None
