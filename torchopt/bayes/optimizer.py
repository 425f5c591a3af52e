"""Ask and tell."""

from __future__ import annotations

import logging
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import torch
from torch import Tensor

from torchopt.bayes.criteria.criterion import Criterion, optimizers_criterion
from torchopt.bayes.criteria.draws import Draws
from torchopt.bayes.criteria.step import Iteration
from torchopt.bayes.models.state import SurrogateState
from torchopt.bayes.models.surrogate import Assumptions
from torchopt.bayes.proposal import SpaceExhaustedError, design_size, observe, propose
from torchopt.bayes.sheets.runs import read_trials, trials_of_rows
from torchopt.bayes.space import Linear, Point, Space, as_points, spanning
from torchopt.bayes.space.region import Region
from torchopt.bayes.trials.journal import Journal
from torchopt.bayes.trials.ledger import Event, Ledger, Trial, as_deviation
from torchopt.bayes.trials.running import evaluate
from torchopt.formats.tables import Table, read_table
from torchopt.runtime.devices import Device, resolve_device
from torchopt.runtime.errors import InputError, choose, whole_number
from torchopt.runtime.files import FilePath
from torchopt.runtime.progress import notice, progress_bar
from torchopt.runtime.seeds import resolve_seed

if TYPE_CHECKING:
    from botorch.models.model import Model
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
    `model(X, Y)` builds a BoTorch model of your own, and `criterion` may be a study's function.
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        *,
        direction: str = "minimize",
        budget: int | None = None,
        criterion: str | Callable[..., Any] | Criterion | None = None,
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
        model: Callable[..., Model] | None = None,
        device: Device = "auto",
    ) -> None:
        rows = None if candidates is None else as_points(candidates, space is not None)
        if space is None:
            space = {} if rows is None else spanning(rows)
        self.space = Space(space, constraints)
        self.direction = direction
        self.sign = choose("direction", direction, {"minimize": -1.0, "maximize": 1.0})
        self.criterion = optimizers_criterion(criterion, budget, reward, num_fantasies)
        self.budget = None if budget is None else whole_number("budget", budget, 0)
        usual = design_size(len(self.space.columns), self.budget)
        self.initial = whole_number("initial", usual if initial is None else initial, 0)
        self.device = resolve_device(device)
        self._noise = None if noise in (None, "unknown") else as_deviation(noise)
        self._is_noisy = noise == "unknown" or bool(self._noise)
        is_pool = rows is not None
        self._assumptions = Assumptions.of(self.space, kernel, lengthscale, signal, model, is_pool)
        rows = None if rows is None else [self.space.pick(row) for row in rows]
        self.region = Region(self.space, self.device, rows)

        self.seed = resolve_seed(seed)
        self._ledger, self._mutex = Ledger(self.space), threading.RLock()
        self._observed: tuple[int, list[Trial], SurrogateState] | None = None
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

        Pending points come first. `workers` calls are in flight at a time: in threads, or else in
        `executor`, which by default is kept full.
        """
        if evaluations is None and self.budget is None:
            raise InputError("run needs a limit: give the optimiser a budget, or pass evaluations")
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
                evaluate(function, points, record, executor, workers)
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
        (trials, state), point = self.observations(), self.best.point
        if state.has_model:
            point = dict(trials[int(state.leader()[1])].point)
        return Recommendation(point, *self.predict(point, level))

    def predict(self, points: Any, level: float = 0.95) -> Estimate:
        """The mean outcome at a point or at a table's rows, and an interval for it (not for a run).

        Until two points have given different outcomes, the interval is unbounded.
        """
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, not {level}")
        is_one = hasattr(points, "keys") and not hasattr(points, "columns")
        rows = [self.space.check(points)] if is_one else map(self.space.pick, as_points(points))
        estimate = self.estimate(self.space.encode(list(rows)).to(self.device), level)
        return Estimate(*(float(t) if is_one else t.cpu().numpy() for t in estimate))

    def estimate(self, units: Tensor, level: float) -> Estimate:
        """`predict` at points [m, d] of the unit cube, as tensors."""
        state = self.observations()[1]
        if len(state.y) and not state.has_model:
            mean = (self.sign * state.y.mean()).repeat(len(units))
            return Estimate(mean, mean - math.inf, mean + math.inf)
        return self.signed(*state.ensemble.predict(units, level))

    def signed(self, mean: Tensor, worst: Tensor, best: Tensor) -> Estimate:
        """An estimate in which larger is better, in the user's own direction."""
        return Estimate(mean, worst, best) if self.sign > 0 else Estimate(-mean, -best, -worst)

    def plot(self, kind: str = "convergence") -> Figure:
        """Draw "convergence", "posterior", "effects", "validation" or "model" (the last two)."""
        from torchopt.plots.bayes import PLOTS

        return choose("plot", kind, PLOTS)(self)

    @property
    def model(self) -> Model:
        """A copy of the BoTorch model: on the unit cube, of warped outcomes, to be maximised."""
        return deepcopy(self.observations()[1].surrogate.posterior.model).requires_grad_()

    @property
    def has_model(self) -> bool:
        """Whether two points have given different outcomes."""
        return self.observations()[1].has_model

    def observations(self) -> tuple[list[Trial], SurrogateState]:
        """The trials that the model sees, and what they say."""
        with self._current() as ledger, torch.inference_mode(False):
            if self._observed is None or self._observed[0] != ledger.finished:
                start = ledger.earlier_fit()
                found = observe(self.region, ledger.trials, self.sign, self._assumptions, start)
                self._observed = ledger.finished, *found
            return self._observed[1:]

    def iteration(self) -> Iteration:
        """The next evaluation."""
        with self._current() as ledger:
            draws = Draws(self.seed, range(1), self.device)
            return Iteration(len(ledger.trials) + 1, self.budget, draws)

    def _ask(self) -> Point:
        with self._current() as ledger, torch.inference_mode(False):
            state, iteration = self.observations()[1], self.iteration()
            criterion = self.criterion if iteration.evaluation > self.initial else None
            point = propose(self.region, state, ledger.trials, criterion, iteration, self._is_noisy)
            event: Event = {"event": "ask", "point": point}
            if criterion and state.has_model and (start := state.next_start()) is not None:
                event["fit"] = start.tolist()
            self._write([event])
            return dict(point)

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
