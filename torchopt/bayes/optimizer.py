"""Ask and tell."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import nullcontext
from copy import copy, deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import torch
from torch import Tensor

from torchopt.bayes.criteria.criterion import Criterion, optimizers_criterion
from torchopt.bayes.criteria.draws import Draws
from torchopt.bayes.criteria.step import Iteration
from torchopt.bayes.models.state import SurrogateState
from torchopt.bayes.models.surrogate import Assumptions
from torchopt.bayes.outcomes.models import OutcomeModels
from torchopt.bayes.proposal import SpaceExhaustedError, design_size, propose
from torchopt.bayes.space import Linear, Point, Space, as_points, spanning
from torchopt.bayes.space.goal import Direction, Goal
from torchopt.bayes.space.labels import Labels
from torchopt.bayes.space.region import Region
from torchopt.bayes.trials.journal import is_started
from torchopt.bayes.trials.ledger import Event, Trial
from torchopt.bayes.trials.logbook import UNMET, Logbook
from torchopt.bayes.trials.running import evaluate
from torchopt.bayes.trials.storage import open_journal, stored_problem
from torchopt.runtime.devices import Device, resolve_device
from torchopt.runtime.errors import InputError, choose, whole_number
from torchopt.runtime.files import FilePath
from torchopt.runtime.progress import notice, progress_bar
from torchopt.runtime.seeds import resolve_seed

if TYPE_CHECKING:
    from botorch.models.model import Model
    from matplotlib.figure import Figure

_IMPROVEMENTS = ("ei", "two_step_ei", "lookahead")  # for which hypervolume improvement can stand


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


class BayesOptimizer(Logbook):
    """Optimises a costly function of named parameters.

    `space` maps each name to a (low, high) pair, a range, a list of choices, or a parameter such as
    `Real` or `Conditional`; an existing `storage` file supplies it if it is left out.
    `candidates` limits the search to the rows of a table, which a `label` column may name.
    `direction` is "minimize" (the default) or "maximize", or a dict that gives each outcome one of
    these or a target value; `require` maps outcomes to (low, high) limits. `budget` counts every
    trial, told or asked, and its last one uses one-step EI. `noise` is a standard deviation if
    known; it is inferred otherwise, and "unknown" also allows a point to be repeated.
    `lengthscale` (in shares of a range) and `signal` (a deviation) are fitted unless given.
    `model(X, Y)` builds a BoTorch model of your own, and `criterion` may be a study's function.
    With `max_observations`, a model sees only that many trials, most of them the promising ones.
    """

    _is_view = False

    @torch.inference_mode(False)
    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        *,
        direction: Direction | None = None,
        require: Mapping[str, tuple[float | None, float | None]] | None = None,
        budget: int | None = None,
        criterion: str | Callable[..., Any] | Criterion | None = None,
        seed: int | None = None,
        constraints: Iterable[Linear] = (),
        candidates: Any = None,
        label: str | None = None,
        noise: float | str | Mapping[str, float] | None = None,
        storage: FilePath | None = None,
        initial: int | None = None,
        reward: str = "total",
        num_fantasies: int = 32,
        kernel: str = "matern52",
        lengthscale: float | Mapping[str, float] | None = None,
        signal: float | None = None,
        model: Callable[..., Model] | None = None,
        max_observations: int | None = None,
        device: Device = "auto",
    ) -> None:
        if space is None and candidates is None and storage is not None and is_started(storage):
            stored = stored_problem(storage)
            space, candidates, label = stored["space"], stored["candidates"], stored["label"]
            constraints = constraints or stored["constraints"]
            direction, require = direction or stored["direction"], require or stored["require"]
        rows = None
        if candidates is not None:
            rows = as_points(candidates, with_index=space is not None or label is not None)
        if space is None:
            unlabelled = [{n: v for n, v in row.items() if n != label} for row in rows or ()]
            space = {} if rows is None else spanning(unlabelled)
        self.direction = "minimize" if direction is None else direction
        is_unknown = isinstance(noise, str) and noise == "unknown"
        checked, goal = Space(space, constraints), Goal(self.direction, require)
        super().__init__(checked, goal, Labels(checked, rows, label), None if is_unknown else noise)
        self.outcome = self.goal.objectives[0]  # the one that is modelled in plots
        self.criterion = optimizers_criterion(criterion, budget, reward, num_fantasies)
        self.budget = None if budget is None else whole_number("budget", budget, 0)
        usual = design_size(len(self.space.columns), self.budget)
        self.initial = whole_number("initial", usual if initial is None else initial, 0)
        self.device = resolve_device(device)
        if self.goal.uses_hypervolume and self.criterion.name not in _IMPROVEMENTS:
            raise InputError(f"criterion {self.criterion.name} needs one outcome to raise or lower")
        self._is_noisy = is_unknown or any(self._noise.values())
        is_pool = rows is not None
        self._assumptions = Assumptions.of(self.space, kernel, lengthscale, signal, model, is_pool)
        rows = None if rows is None else [self.space.pick(row) for row in rows]
        most = max_observations
        self._most = math.inf if most is None else whole_number("max_observations", most, 10)
        self.region = Region(self.space, self.device, rows)

        self.seed = resolve_seed(seed)
        self._models: tuple[int, OutcomeModels] | None = None
        if storage is not None:
            pool = rows and [self.labels.add(row) for row in rows]
            self._journal = open_journal(storage, self.space, self.goal, pool, label, self.seed)
            self.seed = self._journal.seed if seed is None else self.seed
        with self._current():
            pass  # a damaged file is reported now

    def __repr__(self) -> str:
        statuses = [trial.status for trial in self.trials]
        counts = ", ".join(f"{statuses.count(s)} {s}" for s in ("done", "failed", "pending"))
        return f"<BayesOptimizer to {self.direction}: {counts}; {self._progress(True)}>"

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

    def run(
        self,
        function: Callable[..., Any],
        evaluations: int | None = None,
        *,
        executor: Executor | None = None,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        """Call `function(**point)` to the end of the budget, or `evaluations` times.

        Returns `best`: None if no trial has met the limits, and `pareto` for several objectives.
        Pending points come first. `workers` calls are in flight at a time: in threads, or else in
        `executor`, which by default is kept full.
        """
        if evaluations is None and self.budget is None:
            raise InputError("run needs a limit: give the optimiser a budget, or pass evaluations")
        outcomes: list[Any] = []
        starts: dict[int, float] = {}

        def started(point: Point) -> Point:
            starts[id(point)] = time.perf_counter()
            return point

        def record(point: Point, outcome: Any) -> None:
            self.tell(point, outcome, duration=time.perf_counter() - starts.pop(id(point)))
            outcomes.append(outcome)
            if self._ledger.having("done"):
                update(len(outcomes) / total, self._progress())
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
                points = map(started, self._queue(pending, total))
                evaluate(function, points, record, executor, workers)
        if len(self.goal.objectives) > 1:
            return self.pareto
        if self._ledger.having("done") and not self._front():
            return notice(UNMET)
        return self.best

    def recommend(self, level: float = 0.95) -> Recommendation:
        """The evaluated point with the best posterior mean, and its predicted outcome.

        It has met any limits. With several objectives, `about` says which one counts.
        """
        if len(self.goal.objectives) > 1 and not self._is_view:
            raise InputError("with several objectives, see pareto, or about(name).recommend()")
        point, (seen, state) = self._leader().point, self.observations()
        if state.has_model and (points := [t.point for t in seen if self.goal.is_met(t.outcomes)]):
            units, (posterior, warp, _) = self.space.encode(points).to(self.device), state.surrogate
            means = self.outcome.sign * warp.undo(posterior.marginals(units)[0])
            inside = self.region.spans(units)
            scores = self.outcome.utility(means).where(inside | ~inside.any(), -math.inf)
            point = points[int(scores.argmax())]
        estimate = self.about(self.outcome.name).predict(point, level)
        return Recommendation(self.labels.add(point), *estimate)

    def predict(self, points: Any, level: float = 0.95) -> Any:
        """The mean outcome at a point or at a table's rows, and an interval for it (not for a run).

        Named outcomes give a dict of such estimates. Until two points have given different
        outcomes, the interval is unbounded.
        """
        if self.goal.is_named and not self._is_view:
            return {name: self.about(name).predict(points, level) for name in self.goal.outcomes}
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, not {level}")
        is_one = hasattr(points, "keys") and not hasattr(points, "columns")
        if is_one:
            rows = [self._checked(points)]
        else:
            rows = [self.space.pick(self.labels.complete(row)) for row in as_points(points)]
        estimate = self.estimate(self.space.encode(rows).to(self.device), level)
        return Estimate(*(float(t) if is_one else t.cpu().numpy() for t in estimate))

    def about(self, outcome: str) -> BayesOptimizer:
        """This optimiser, with `predict`, `recommend`, `model` and the plots on one outcome."""
        self.models()  # so that the two share their fits
        view = copy(self)
        view.outcome, view._is_view = choose("outcome", outcome, self.goal.outcomes), True
        view._mutex = self._mutex
        return view

    def estimate(self, units: Tensor, level: float) -> Estimate:
        """`predict` at points [m, d] of the unit cube, as tensors."""
        state = self.observations()[1]
        if (len(state.y) or self.goal.is_named) and not state.has_model:
            mean = (self.outcome.sign * state.y.mean()).repeat(len(units))
            return Estimate(mean, mean - math.inf, mean + math.inf)
        return self.signed(*state.ensemble.predict(units, level))

    def signed(self, mean: Tensor, worst: Tensor, best: Tensor) -> Estimate:
        """An estimate in which larger is better, in the user's own direction."""
        is_raised = self.outcome.sign > 0
        return Estimate(mean, worst, best) if is_raised else Estimate(-mean, -best, -worst)

    def plot(self, kind: str = "convergence") -> Figure:
        """Draw "convergence", "posterior", "effects", "validation", "model" or "pareto"."""
        from torchopt.plots.bayes import PLOTS

        draw, name = choose("plot", kind, PLOTS), self.outcome.name
        return draw(self.about(name), name if self.goal.is_named else "outcome")

    @property
    def model(self) -> Model:
        """A copy of the BoTorch model: on the unit cube, of warped outcomes, to be maximised."""
        return deepcopy(self.observations()[1].surrogate.posterior.model).requires_grad_()

    @property
    def has_model(self) -> bool:
        """Whether two points have given different outcomes."""
        return self.observations()[1].has_model

    def observations(self) -> tuple[list[Trial], SurrogateState]:
        """The trials that the outcome's model sees, and what they say."""
        models = self.models()
        return models.seen[self.outcome.name], models.states[self.outcome.name]

    def models(self) -> OutcomeModels:
        with self._current() as ledger, torch.inference_mode(False):
            if self._models is None or self._models[0] != ledger.finished:
                given = ledger.trials, self._assumptions, ledger.earlier_fit(), self._most
                self._models = ledger.finished, OutcomeModels(self.region, self.goal, *given)
            return self._models[1]

    def iteration(self) -> Iteration:
        """The next evaluation."""
        with self._current() as ledger:
            draws = Draws(self.seed, range(1), self.device)
            return Iteration(len(ledger.trials) + 1, self.budget, draws)

    def next_point(self, iteration: Iteration) -> Point:
        """The point that `ask` would give at `iteration`. Nothing is recorded."""
        with self._current() as ledger, torch.inference_mode(False):
            models, criterion, search = self.models(), None, None
            if iteration.evaluation > self.initial:
                criterion = self.criterion
                search = models.search(criterion, ledger.having("pending"), iteration)
            settings = criterion, iteration, self._is_noisy, search
            return propose(self.region, models.overall(), ledger.trials, *settings)

    def _ask(self) -> Point:
        with self._current(), torch.inference_mode(False):
            point = self.next_point(iteration := self.iteration())
            event: Event = {"event": "ask", "point": point, "time": round(time.time(), 3)}
            if iteration.evaluation > self.initial and (starts := self.models().next_starts()):
                event["fit"] = starts
            self._write([event])
            return self.labels.add(point)

    def _queue(self, pending: list[Point], total: int) -> Iterator[Point]:
        yield from pending[:total]
        try:
            for _ in range(total - len(pending)):
                yield self._ask()
        except SpaceExhaustedError as error:
            notice(str(error))
