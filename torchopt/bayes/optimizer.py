"""Ask and tell."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import torch

from torchopt.bayes.constraints import Linear
from torchopt.bayes.fantasies import draw_fantasies
from torchopt.bayes.journal import Journal
from torchopt.bayes.knowledge import Knowledge
from torchopt.bayes.planner import Planner, Request, SpaceExhaustedError
from torchopt.bayes.running import Inline, evaluate
from torchopt.bayes.sheets.runs import read_trials, trials_of_rows
from torchopt.bayes.space import Point, Space, as_points, spanning
from torchopt.bayes.surrogate import Assumptions
from torchopt.bayes.trials import Event, Ledger, Trial, as_deviation
from torchopt.bayes.two_step import REWARDS, TwoStep
from torchopt.formats.tables import Table, read_table
from torchopt.runtime.devices import Device, resolve_device
from torchopt.runtime.errors import InputError, choose, whole_number
from torchopt.runtime.files import FilePath
from torchopt.runtime.progress import notice, progress_bar
from torchopt.runtime.seeds import resolve_seed

if TYPE_CHECKING:
    from botorch.models import SingleTaskGP
    from matplotlib.figure import Figure
    from pandas import DataFrame

logger = logging.getLogger("torchopt")


class Estimate(NamedTuple):
    """A predicted outcome and its interval: numbers for one point, arrays for a table of them."""

    mean: Any
    low: Any
    high: Any


class Recommendation(NamedTuple):
    point: Point
    mean: float
    low: float
    high: float


class BayesOptimizer:
    """Optimises a costly function of named parameters.

    `space` maps each name to a (low, high) pair, a range, a list of choices, or a `Real`, `Integer`
    or `Categorical`; `candidates` limits the search to the rows of a table. `budget` counts every
    trial, told or asked, and its last one uses one-step EI. `noise` is a standard deviation if
    known; it is inferred otherwise, and "unknown" also allows a point to be repeated.
    `lengthscale` (in shares of a range) and `signal` (a deviation) are fitted unless given.
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        *,
        direction: str = "minimize",
        budget: int | None = None,
        criterion: str = "two_step_ei",
        seed: int | None = None,
        constraints: Iterable[Linear] = (),
        candidates: Any = None,
        noise: float | str | None = None,
        storage: FilePath | None = None,
        initial: int | None = None,
        reward: str = "total",
        num_fantasies: int = 32,
        kernel: str = "matern52",
        lengthscale: float | Mapping[str, float] | None = None,
        signal: float | None = None,
        device: Device = "auto",
    ) -> None:
        rows = None if candidates is None else as_points(candidates)
        if space is None:
            space = {} if rows is None else spanning(rows)
        self.space = Space(space, constraints)
        self.direction, self.criterion = direction, criterion
        self.sign = choose("direction", direction, {"minimize": -1.0, "maximize": 1.0})
        self._looks_ahead = choose("criterion", criterion, {"two_step_ei": True, "ei": False})
        self.budget = None if budget is None else whole_number("budget", budget, 0)
        self.initial = whole_number("initial", self._design() if initial is None else initial, 0)
        self.device = resolve_device(device)
        self._noise = None if noise in (None, "unknown") else as_deviation(noise)
        self._is_noisy = noise == "unknown" or bool(self._noise)
        self.two_step = TwoStep(
            draw_fantasies(num_fantasies, device=self.device), choose("reward", reward, REWARDS)
        )
        assumptions = Assumptions.of(self.space, kernel, lengthscale, signal, self.device)
        self._assumptions = replace(assumptions, is_pool=rows is not None)
        rows = None if rows is None else [self.space.check(row) for row in rows]
        self.planner = Planner(self.space, rows, self.device)

        self.seed = resolve_seed(seed)
        self._ledger, self._mutex = Ledger(self.space), threading.RLock()
        self._knowledge: tuple[int, Knowledge] | None = None
        self._journal: Journal | None = None
        if storage is not None:
            self._journal = Journal(storage, self.space, direction, self.seed)
            self.seed = self._journal.seed if seed is None else self.seed
        with self._current():
            pass  # a damaged file is reported now

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_mutex"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _mutex=threading.RLock())

    def __repr__(self) -> str:
        statuses = [trial.status for trial in self.trials]
        counts = ", ".join(f"{statuses.count(s)} {s}" for s in ("done", "failed", "pending"))
        best = f"; best {self.best.value:.6g} at {self.best.point}" if "done" in statuses else ""
        return f"<BayesOptimizer to {self.direction}: {counts}{best}>"

    @overload
    def ask(self) -> Point: ...
    @overload
    def ask(self, n: int) -> list[Point]: ...
    def ask(self, n: int | None = None) -> Point | list[Point]:
        """The next point, or a list of `n` to run together; fewer if the space runs out."""
        if n is None:
            return self._ask()
        points: list[Point] = []
        try:
            while len(points) < whole_number("n", n, 0):
                points.append(self._ask())
        except SpaceExhaustedError:
            if not points:
                raise
            notice(f"the space is exhausted: only {len(points)} of {n} points were left")
        return points

    def tell(self, point: Mapping[str, Any], value: Any, *, noise: float | None = None) -> None:
        """Record an outcome. None, NaN, an infinity or an exception marks a failure."""
        trial = Trial.of(self.space.check(point), value, noise)
        self._record([trial])
        if trial.status == "failed":
            logger.warning("torchopt: the evaluation at %s failed: %s", trial.point, trial.error)

    def tell_table(self, table: Any, value: str = "value", *, noise: str | None = None) -> None:
        """Record all the rows of a DataFrame, a list of dicts or a CSV file, or else none.

        `value` and `noise` name columns. Other columns that are not parameters are ignored, but
        for a `status` such as `history` has. In a file, an empty outcome is pending.
        """
        if isinstance(table, str | os.PathLike):
            table = read_table(table, header=True)
        if isinstance(table, Table):
            trials = read_trials(table, self.space, value, noise)
        else:
            trials = trials_of_rows(as_points(table), self.space, value, noise)
        # Pending rows go last, or a finished replicate would be taken for their answer.
        self._record(sorted(trials, key=lambda trial: trial.status == "pending"))

    def cancel(self, point: Mapping[str, Any]) -> None:
        """Forget a pending point that will not be run."""
        with self._current() as ledger:
            if ledger.find_pending(point := self.space.check(point)) is None:
                raise InputError(f"the point {point} is not pending")
            self._write([{"event": "cancel", "point": point}])

    def run(
        self,
        function: Callable[..., Any],
        evaluations: int | None = None,
        *,
        executor: Executor | None = None,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> Trial:
        """Call `function(**point)` to the end of the budget, or `evaluations` times.

        Pending points come first. With an executor, `workers` calls are in flight at a time; by
        default, as many as it has workers.
        """
        if evaluations is None and self.budget is None:
            raise InputError("run needs a limit: give the optimiser a budget, or pass evaluations")
        executor = executor or Inline()
        workers = getattr(executor, "_max_workers", os.cpu_count()) if workers is None else workers
        outcomes: list[Any] = []

        def record(point: Point, outcome: Any) -> None:
            self.tell(point, outcome)
            outcomes.append(outcome)
            if self._ledger.having("done"):
                update(len(outcomes) / total, f"best {self.best.value:.6g}")
            elif len(outcomes) == max(min(self.initial, total), 1):
                if errors := [error for error in outcomes if isinstance(error, Exception)]:
                    raise errors[0]
                raise InputError(f"the whole initial design failed: the function gave {outcome}")

        with self._journal.running() if self._journal else nullcontext():
            pending = self.pending
            if evaluations is None:
                total = max((self.budget or 0) - self._ledger.finished, len(pending))
            else:
                total = whole_number("evaluations", evaluations, 0)
            with progress_bar("optimising", progress) as update:
                points = self._queue(pending, total)
                evaluate(function, points, record, executor, whole_number("workers", workers, 1))
        return self.best

    @property
    def trials(self) -> list[Trial]:
        """Every trial, in the order in which it was first asked or told."""
        with self._current() as ledger:
            return [replace(trial, point=dict(trial.point)) for trial in ledger.trials]

    @property
    def pending(self) -> list[Point]:
        with self._current() as ledger:
            return [dict(trial.point) for trial in ledger.having("pending")]

    @property
    def best(self) -> Trial:
        """The best observation. With noise it flatters itself: see `recommend`."""
        with self._current() as ledger:
            if not (done := ledger.having("done")):
                raise InputError("there is no best point yet: no evaluation has succeeded")
        best = max(done, key=lambda trial: self.sign * trial.value)
        return replace(best, point=dict(best.point))

    @property
    def history(self) -> DataFrame:
        """A row for each trial: its parameters, value, status, known noise and error."""
        from pandas import DataFrame, RangeIndex

        fields = ("value", "status", "noise", "error")
        rows = [[*t.point.values(), *(getattr(t, name) for name in fields)] for t in self.trials]
        columns = [*self.space.parameters, *map(self.space.unused_name, fields)]
        return DataFrame(rows, RangeIndex(1, len(rows) + 1, name="evaluation"), columns)

    def recommend(self, level: float = 0.95) -> Recommendation:
        """The evaluated point with the best posterior mean, and its predicted outcome."""
        knowledge, point = self.knowledge, self.best.point
        if knowledge.surrogate is not None:
            point = dict(knowledge.trials[knowledge.leader(knowledge.surrogate.posterior)[0]].point)
        return Recommendation(point, *self.predict(point, level))

    def predict(self, points: Any, level: float = 0.95) -> Estimate:
        """The mean outcome at a point or at a table's rows, and an interval for it (not for a run).

        Until two points have given different outcomes, the interval is unbounded.
        """
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, not {level}")
        is_one = hasattr(points, "keys") and not hasattr(points, "columns")
        rows = [self.space.check(points)] if is_one else map(self.space.pick, as_points(points))
        estimate = self.knowledge.predict(self.space.encode(list(rows)).to(self.device), level)
        return Estimate(*(float(t) if is_one else t.cpu().numpy() for t in estimate))

    def plot(self, kind: str = "convergence") -> Figure:
        """Draw "convergence", "posterior", "effects", "validation" or "model" (the last two)."""
        from torchopt.plots.bayes import PLOTS

        return choose("plot", kind, PLOTS)(self)

    @property
    def model(self) -> SingleTaskGP:
        """The kriging as a BoTorch model: on the unit cube, of warped outcomes, to be maximised."""
        from torchopt.bayes.models import as_botorch

        return as_botorch(self.knowledge.fitted().posterior)

    @property
    def knowledge(self) -> Knowledge:
        with self._current() as ledger, torch.inference_mode(False):
            if self._knowledge is None or self._knowledge[0] != ledger.finished:
                finished = [trial for trial in ledger.trials if trial.status != "pending"]
                fresh = Knowledge(
                    self.space, finished, self.sign, self._assumptions, ledger.earlier_fit()
                )
                self._knowledge = ledger.finished, fresh
            return self._knowledge[1]

    def _ask(self) -> Point:
        with self._current() as ledger, torch.inference_mode(False):
            number, knowledge = len(ledger.trials), self.knowledge
            is_last = self.budget is not None and number + 1 >= self.budget
            request = Request(
                number,
                knowledge,
                pending=self.space.encode(self.pending).to(self.device),
                criterion=self.two_step if self._looks_ahead and not is_last else None,
                is_initial=number < self.initial,
                is_noisy=self._is_noisy,
            )
            event: Event = {"event": "ask", "point": self.planner.propose(request, self.seed)}
            if not request.is_initial and knowledge.surrogate is not None:
                event["fit"] = knowledge.surrogate.hyperparameters.round(decimals=2).tolist()
            self._write([event])
            return dict(event["point"])

    def _queue(self, pending: list[Point], total: int) -> Iterator[Point]:
        yield from pending[:total]
        try:
            for _ in range(total - len(pending)):
                yield self._ask()
        except SpaceExhaustedError as error:
            notice(str(error))

    def _record(self, trials: Sequence[Trial]) -> None:
        self._write([trial.as_event(self._noise) for trial in trials])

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

    def _design(self) -> int:
        """The default number of points before the model takes over."""
        size = min(max(2 * len(self.space.columns) + 1, 5), 10)
        return size if self.budget is None else min(size, max(self.budget // 2, 2))
