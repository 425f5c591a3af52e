"""The half of an optimiser that keeps its trials, and needs no model."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torchopt.bayes.space import Point, Space, as_points
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.space.labels import Labels
from torchopt.bayes.space.parameters import as_finite
from torchopt.bayes.trials.journal import Journal
from torchopt.bayes.trials.ledger import Event, Ledger, Trial, read_noise
from torchopt.bayes.trials.runs import read_rows
from torchopt.bayes.trials.tables import as_table, trials_of_rows
from torchopt.formats.tables import Table, read_table
from torchopt.runtime.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

logger = logging.getLogger("torchopt")

UNMET = "no trial has met the limits with all its outcomes measured"


class Logbook:
    """Records results and reads them back. `noise` is that of a result that states none."""

    def __init__(self, space: Space, goal: Goal, labels: Labels, noise: Any) -> None:
        if goal.is_named and (both := goal.outcomes.keys() & space.parameters):
            raise InputError(f"{min(both)!r} cannot be both a parameter and an outcome")
        self.space, self.goal, self.labels = space, goal, labels
        self._noise = read_noise(goal, noise)
        self._ledger, self._mutex = Ledger(space, goal), threading.RLock()
        self._journal: Journal | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_mutex"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _mutex=threading.RLock())

    def tell(
        self,
        point: Mapping[str, Any],
        value: Any,
        *,
        noise: float | Mapping[str, float] | None = None,
        notes: Any = None,
        duration: float | None = None,
    ) -> None:
        """Record an outcome, or a dict of named ones, which may lack some.

        None, NaN, an infinity or an exception marks a failure. The `duration`, in seconds, is by
        default the time since the point was asked for.
        """
        trial = Trial.of(self.goal, self._checked(point), value, noise, notes)
        with self._current() as ledger:
            if duration is not None:
                duration = as_finite(duration, "duration")
            elif (index := ledger.find_pending(trial.point)) is not None and ledger.waiting[index]:
                duration = round(time.time() - (ledger.waiting[index] or 0), 3)
            self._record([replace(trial, duration=duration)])
        if trial.status == "failed":
            logger.warning("torchopt: the evaluation at %s failed: %s", trial.point, trial.error)

    def tell_table(
        self, table: Any, value: str = "value", *, noise: str | Mapping[str, str] | None = None
    ) -> None:
        """Record all the rows of a DataFrame, a list of dicts or a CSV or .xlsx file, or else none.

        `value` and `noise` name columns; named outcomes are in the columns of their own names.
        Others are ignored, but for `status` and `notes`. In a file, an empty outcome is pending.
        """
        self.tell_trials(self.read_trials(table, value, noise))

    def read_trials(
        self, table: Any, value: str = "value", noise: str | Mapping[str, str] | None = None
    ) -> list[Trial]:
        """The trial of each row that `tell_table` would record."""
        values = {name: value if name == "value" else name for name in self.goal.outcomes}
        first = self.goal.objectives[0].name
        if isinstance(noise, str) and len(values) > 1:
            raise InputError(f"say whose noise {noise!r} holds: noise={{outcome: column}}")
        noises = {first: noise} if isinstance(noise, str) else noise or {}
        if isinstance(table, str | os.PathLike):
            table = read_table(table, header=values[first])
        if isinstance(table, Table):
            rows, blame = read_rows(table, self.space, values, noises), table.error
        else:
            rows, blame = [dict(self.labels.complete(row)) for row in as_points(table)], None
        return trials_of_rows(rows, self.space, self.goal, values, noises, blame)

    def tell_trials(self, trials: Iterable[Trial]) -> None:
        """Record trials as they are, such as another optimiser's, all of them or none."""
        checked = []
        for trial in trials:
            point = self._checked(trial.point)
            if trial.status == "done":
                told = trial.outcomes or trial.value
                done = Trial.of(self.goal, point, told, trial.noise, trial.notes)
                trial = replace(done, duration=trial.duration)
            checked.append(replace(trial, point=point))
        # Pending ones go last, or a finished replicate would be taken for their answer.
        self._record(sorted(checked, key=lambda trial: trial.status == "pending"))

    def cancel(self, point: Mapping[str, Any]) -> None:
        """Forget a pending point that will not be run."""
        with self._current() as ledger:
            if ledger.find_pending(point := self._checked(point)) is None:
                raise InputError(f"the point {point} is not pending")
            self._write([{"event": "cancel", "point": point}])

    @property
    def trials(self) -> list[Trial]:
        """Every trial, in the order in which it was first asked or told."""
        with self._current() as ledger:
            return [self._shown(trial) for trial in ledger.trials]

    @property
    def pending(self) -> list[Point]:
        with self._current() as ledger:
            return [self.labels.add(trial.point) for trial in ledger.having("pending")]

    @property
    def best(self) -> Trial:
        """The best trial that meets the limits. With noise it flatters itself: see `recommend`."""
        if len(self.goal.objectives) > 1:
            raise InputError("with several objectives no one trial is the best; see pareto")
        return self._shown(self._leader())

    @property
    def pareto(self) -> DataFrame:
        """The rows of `history` that meet the limits and that no other beats in every objective."""
        with self._current():
            columns = [*self._names(), *map(self.space.unused_name, self.goal.outcomes)]
            return self.history.iloc[self._front()][columns]

    @property
    def history(self) -> DataFrame:
        """A row for each trial: its parameters, outcomes, status, known noise, error and notes.

        Durations are only in `trials`, so that the same seed gives the same table.
        """
        return as_table(self.trials, self._names(), self.space, self.goal)

    def _checked(self, point: Mapping[str, Any]) -> Point:
        return self.space.check(self.labels.complete(point))

    def _shown(self, trial: Trial) -> Trial:
        return replace(trial, point=self.labels.add(trial.point), outcomes=dict(trial.outcomes))

    def _names(self) -> list[str]:
        return [*filter(None, [self.labels.column]), *self.space.parameters]

    def _front(self) -> list[int]:
        with self._current() as ledger:
            return self.goal.front([trial.outcomes for trial in ledger.trials])

    def _leader(self) -> Trial:
        if not (front := self._front()):
            cause = UNMET if self._ledger.having("done") else "no evaluation has succeeded"
            raise InputError(f"there is no best point yet: {cause}")
        return self._ledger.trials[front[0]]

    def _progress(self, with_point: bool = False) -> str:
        if len(self.goal.objectives) > 1:
            return f"{len(self._front())} on the Pareto front"
        if not self._front():
            return "no best yet"
        return f"best {self.best.value:.6g}" + f" at {self.best.point}" * with_point

    def _record(self, trials: Sequence[Trial]) -> None:
        self._write([trial.as_event(self.goal, self._noise) for trial in trials])

    def _write(self, events: Sequence[Event]) -> None:
        with self._current() as ledger:
            if self._journal is not None:
                self._journal.append(events)
            for event in events:
                ledger.apply(event)

    @contextmanager
    def _current(self) -> Iterator[Ledger]:
        """The ledger, up to date, with other threads and processes kept out."""
        journal = self._journal
        with self._mutex, journal.locked(self._ledger.apply) if journal else nullcontext():
            yield self._ledger
