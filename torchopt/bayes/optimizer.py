"""The optimiser that users hold: it checks their arguments and shows them the results."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

import torch

from torchopt.bayes.acquisitions.criterion import Criterion, optimizers_criterion
from torchopt.bayes.campaign import UNMET, Campaign, SpaceExhaustedError
from torchopt.bayes.models import Assumptions, choose_device
from torchopt.bayes.problem import read_problem
from torchopt.bayes.results import Estimate, Recommendation
from torchopt.bayes.search import design_size
from torchopt.bayes.space import Constraint, Point, as_points
from torchopt.bayes.space.goal import Direction
from torchopt.bayes.space.parameters import as_finite
from torchopt.bayes.trials.history import as_table
from torchopt.bayes.trials.running import evaluate
from torchopt.bayes.trials.storage import open_store
from torchopt.bayes.trials.store import TrialStore
from torchopt.bayes.trials.tables import TrialReader
from torchopt.bayes.trials.trial import Trial, read_noise
from torchopt.formats.tables import read_table
from torchopt.runtime.devices import Device
from torchopt.runtime.errors import InputError, choose, whole_number
from torchopt.runtime.files import FilePath
from torchopt.runtime.progress import notice, progress_bar
from torchopt.runtime.seeds import resolve_seed

if TYPE_CHECKING:
    from botorch.models.model import Model
    from matplotlib.figure import Figure
    from pandas import DataFrame

logger = logging.getLogger("torchopt")


class BayesOptimizer:
    """Optimises a costly function of named parameters in few evaluations.

    It fits a Gaussian process to the results so far, and proposes the points that promise most.
    Call `ask` and `tell` yourself, or let `run` call a function.

    Args:
        space: Each parameter by name, as a `(low, high)` pair, a `range`, a list of choices, or a
            `Real`, `Integer`, `Ordinal`, `Categorical` or `Conditional`. If it is left out, it
            comes from `candidates`, or from an existing `storage` file.
        direction: "minimize" (the default) or "maximize". For named outcomes, a dict that gives
            each objective one of these words or a target value.
        require: Limits on outcomes, each as `(low, high)` with None for an open end.
        budget: The number of trials in all, whether asked or told. The search plans for it.
        criterion: "lookahead", "widened_ei", "two_step_ei", "ei", or a study's criterion function.
            The property of this name says which is in use.
        seed: The root of every random draw. By default it is fresh, or the one in `storage`.
        constraints: Constraints on the parameters: `Linear`, `Mixture`, or functions that take
            parameters by name and return a number that is at most 0 where a point is allowed.
        candidates: A DataFrame or a list of dicts, whose rows are the only points to propose, each
            at most once. An outcome that it lists for every row, such as a price, is not modelled.
        label: A column of `candidates` that names the rows. It comes with each point.
        noise: The standard deviation of a result if it is known, or a dict of them by outcome. By
            default it is inferred; "unknown" also allows a point to be proposed again.
        storage: A file that records every `ask` and `tell`, and from which the campaign resumes.
        initial: The number of trials before the model takes over. By default it is twice the
            number of parameters plus one, from 5 to 10, and at most half the budget.
        reward: What two-step EI counts: "total", "fixed_incumbent" or "second_step".
        num_fantasies: The number of imagined outcomes over which a look-ahead averages.
        kernel: "matern52", "matern32", "matern12" or "rbf".
        lengthscale: The kernel's length scale as a share of each range, or a dict for some
            parameters. By default it is fitted.
        signal: The prior's standard deviation, in the outcome's units. By default it is fitted.
        model: A function from `(X, Y)` to a fitted BoTorch model, to use in place of ours. With
            known noise, it must also take the variances as `Yvar`.
        max_observations: The most trials that a model sees: a random sample, and the most
            promising. It keeps a campaign of thousands of trials quick.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Example:
        >>> opt = to.BayesOptimizer({"x": (0, 1)}, budget=8, seed=0)
        >>> point = opt.ask()
        >>> opt.tell(point, (point["x"] - 0.3) ** 2)
        >>> best = opt.run(lambda x: (x - 0.3) ** 2)
        >>> round(best.point["x"], 1), len(opt.history)
        (0.3, 8)
    """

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
        constraints: Iterable[Constraint] = (),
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
        problem = space, constraints, candidates, label, direction, require
        region, goal = read_problem(*problem, storage, choose_device(device, 0))
        if budget is not None:
            budget = whole_number("budget", budget, 0)
        if initial is None:
            initial = design_size(len(region.space.columns), budget)
        if max_observations is not None:
            max_observations = whole_number("max_observations", max_observations, 10)
        is_unknown = isinstance(noise, str) and noise == "unknown"
        noises = {} if is_unknown else read_noise(goal, noise)
        is_pool = region.candidates is not None
        self._campaign = campaign = Campaign(
            region,
            goal,
            TrialStore(region.space, goal),
            optimizers_criterion(criterion, goal, budget, reward, num_fantasies),
            Assumptions.of(region.space, kernel, lengthscale, signal, model, is_pool, bool(noises)),
            budget,
            initial=whole_number("initial", initial, 0),
            seed=resolve_seed(seed),
            noise=noises,
            is_noisy=is_unknown or any(noises.values()),
            max_observations=max_observations,
            given_device=device,
        )
        if storage is not None:  # last, so that a bad argument leaves no file behind
            campaign.store, first_seed = open_store(storage, region, goal, campaign.seed)
            campaign.seed = first_seed if seed is None else campaign.seed
        self._about: str | None = None

    def __repr__(self) -> str:
        statuses: list[str] = [trial.status for trial in self._campaign.trials]
        shown = ["done", "failed", "lost", "pending"]
        if "lost" not in statuses:
            shown.remove("lost")
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in shown)
        aim = self._campaign.goal.describe()["direction"]
        return f"<BayesOptimizer to {aim} by {self.criterion}: {counts}; {self._progress(True)}>"

    @overload
    def ask(
        self, *, fixed: Mapping[str, Any] | None = None, shared: Iterable[str] | None = None
    ) -> Point: ...
    @overload
    def ask(
        self, n: int, *, fixed: Mapping[str, Any] | None = None, shared: Iterable[str] | None = None
    ) -> list[Point]: ...
    def ask(
        self,
        n: int | None = None,
        *,
        fixed: Mapping[str, Any] | None = None,
        shared: Iterable[str] | None = None,
    ) -> Point | list[Point]:
        """Propose the next point, or a batch of points to run together.

        A point is pending until you tell its result, and the search looks elsewhere meanwhile.

        Args:
            n: The size of the batch.
            fixed: Values that you cannot choose this time, such as today's humidity. The other
                parameters are chosen to suit them.
            shared: Parameters that must have one value for the whole batch, such as the
                temperature of an oven. The optimiser chooses that value.

        Returns:
            A dict with a value for each parameter or, with `n`, a list of them. The list is
            shorter than `n` if the space runs out of points.

        Raises:
            SpaceExhaustedError: If every point has been tried or is pending.

        Example:
            >>> space = {"oven": range(100, 200), "humidity": (20, 80), "dose": (0, 1)}
            >>> opt = to.BayesOptimizer(space, seed=0)
            >>> batch = opt.ask(4, fixed={"humidity": 40}, shared=["oven"])
            >>> {point["humidity"] for point in batch}, len({point["oven"] for point in batch})
            ({40.0}, 1)
        """
        count, points = 1 if n is None else whole_number("n", n, 0), []
        fixed, shared = {} if fixed is None else fixed, () if shared is None else shared
        try:
            for point in self._campaign.ask(count, fixed, shared):
                points.append(self._labelled(point))
        except SpaceExhaustedError:
            if not points:
                raise
            notice(f"the space is exhausted: only {len(points)} of {n} points were left")
        return points[0] if n is None else points

    def tell(
        self,
        point: Mapping[str, Any],
        value: Any,
        *,
        noise: float | Mapping[str, float] | None = None,
        notes: Any = None,
        duration: float | None = None,
    ) -> None:
        """Record the result of one run.

        Args:
            point: The parameters as they were run. A rounded value still answers its pending
                point, and a point that was never asked for is welcome.
            value: The outcome, or a dict of named outcomes, which may lack some. None, NaN, an
                infinity or an exception marks a failure, which the search then avoids. The word
                "lost" marks an accident that says nothing about the point; told for a point
                that has failed, it corrects that record.
            noise: The standard deviation of this result, or a dict of them by outcome.
            notes: Anything to keep with the trial. With `storage`, it must fit in JSON.
            duration: The seconds that the run took; by default, the time since it was asked for.
        """
        store = self._campaign.store
        trial = self._campaign.finish(self._checked(point), value, noise, notes)
        with store.writing():
            if trial.status == "lost" and store.mark_as_lost(trial.point):
                return
            if duration is None:
                duration = store.seconds_pending(trial.point)
            else:
                duration = as_finite(duration, "duration")
            store.add([replace(trial, duration=duration)])
        if trial.status == "failed":
            logger.warning("torchopt: the evaluation at %s failed: %s", trial.point, trial.error)

    def tell_table(
        self, table: Any, value: str = "value", *, noise: str | Mapping[str, str] | None = None
    ) -> None:
        """Record every row of a table, or none of them if one cannot be read.

        A row that was told before counts again, as a replicate. A result that stands far apart from
        the others is recorded too, and is logged with its row in case it is a typo.

        Args:
            table: A DataFrame, a list of dicts, or the path of a CSV or .xlsx file. Columns other
                than parameters, outcomes, `status` and `notes` are ignored. In a file, an empty
                outcome is pending, and "failed" or "lost" may stand in its place.
            value: The column of the outcome. Named outcomes are in the columns of their own names.
            noise: A column of standard deviations, or a dict of such columns by outcome.
        """
        campaign = self._campaign
        values = {name: value if name == "value" else name for name in campaign.measured}
        if isinstance(noise, str) and len(values) > 1:
            raise InputError(f"say whose noise {noise!r} holds: noise={{outcome: column}}")
        noises = dict.fromkeys(values, noise) if isinstance(noise, str) else noise or {}
        known = list(campaign.region.known)
        reader = TrialReader(campaign.space, campaign.goal, values, noises, known)
        if isinstance(table, str | os.PathLike):
            runs = reader.read_file(read_table(table, header=next(iter(values.values()))))
        else:
            runs = reader.read_dicts([dict(self._unlabelled(row)) for row in as_points(table)])
        self.tell_trials(runs.trials)
        for warning in runs.warnings:
            logger.warning("torchopt: %s", warning)

    def tell_trials(self, trials: Iterable[Trial]) -> None:
        """Record trials as they are, all of them or none.

        Args:
            trials: Trials such as another optimiser's `trials`.
        """
        checked = []
        for trial in trials:
            point = self._checked(trial.point)
            if trial.status == "done":
                told = trial.outcomes or trial.value
                done = self._campaign.finish(point, told, trial.noise, trial.notes)
                trial = replace(done, duration=trial.duration)
            checked.append(replace(trial, point=point))
        with self._campaign.store.writing():
            self._campaign.store.add(checked)

    def cancel(self, point: Mapping[str, Any]) -> None:
        """Forget a pending point that will not be run.

        Args:
            point: The point as `ask` gave it, or rounded.
        """
        with self._campaign.store.writing():
            self._campaign.store.cancel(self._checked(point))

    def run(
        self,
        function: Callable[..., Any],
        evaluations: int | None = None,
        *,
        executor: Executor | None = None,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        """Ask, call a function and tell its result, again and again. Pending points come first.

        Args:
            function: It is called as `function(**point)`, and returns what `tell` takes. If it
                raises an exception, the trial fails and the run goes on.
            evaluations: The number of calls; by default, what is left of the budget.
            executor: A `concurrent.futures` executor to make the calls. It is kept busy.
            workers: The number of calls in flight at a time: in threads, or else in `executor`.
            progress: Whether to show a progress bar; by default, only on a terminal.

        Returns:
            `best`, or `pareto` with several objectives, or None if no trial has met the limits.
        """
        campaign = self._campaign
        if evaluations is None and campaign.budget is None:
            raise InputError("run needs a limit: give the optimiser a budget, or pass evaluations")
        results: list[Any] = []

        def record(point: Point, result: Any, seconds: float) -> None:
            self.tell(point, result, duration=seconds)
            results.append(result)
            if campaign.store.with_status("done"):
                update(len(results) / total, self._progress())
            elif len(results) == max(min(campaign.initial, total), 1):
                raise _first_error(results)

        with campaign.store.running():
            pending = self.pending
            if evaluations is None:
                total = max((campaign.budget or 0) - campaign.store.finished, len(pending))
            else:
                total = whole_number("evaluations", evaluations, 0)
            with progress_bar(f"optimising by {self.criterion}", progress) as update:
                evaluate(function, self._queue(pending, total), record, executor, workers)
        if len(campaign.goal.objectives) > 1:
            return self.pareto
        if campaign.store.with_status("done") and not campaign.front():
            return notice(UNMET)
        return self.best

    @property
    def seed(self) -> int:
        """The seed, which gives the same points again for the same results on one machine."""
        return self._campaign.seed

    @property
    def criterion(self) -> str:
        """A few words that say how points are chosen, such as "the look-ahead"."""
        return self._campaign.criterion.describe(self._campaign.goal)

    @property
    def trials(self) -> list[Trial]:
        """Every trial, in the order in which it was first asked or told."""
        return [self._shown(trial) for trial in self._campaign.trials]

    @property
    def pending(self) -> list[Point]:
        """The points that have been asked for and not yet told."""
        return [self._labelled(t.point) for t in self._campaign.trials if t.status == "pending"]

    @property
    def history(self) -> DataFrame:
        """A row for each trial, with its parameters, outcomes, status, noise, error and notes.

        Durations are only in `trials`, so that the same seed gives the same table.
        """
        return as_table(self.trials, self._names(), self._campaign.goal)

    @property
    def best(self) -> Trial:
        """The best trial that meets the limits. With noise it was partly luck: see `recommend`."""
        if len(self._campaign.goal.objectives) > 1:
            raise InputError("with several objectives no one trial is the best; see pareto")
        return self._shown(self._campaign.best())

    @property
    def pareto(self) -> DataFrame:
        """The rows of `history` that meet the limits and that no other beats in every objective."""
        width = len(self._names()) + len(self._campaign.goal.outcomes)
        with self._campaign.store.reading():
            return self.history.iloc[self._campaign.front(), :width]

    def recommend(self, level: float = 0.95) -> Recommendation:
        """Choose the evaluated point that the model predicts to be best.

        It lies within the bounds and the constraints, and is predicted to meet any limits. With
        several objectives, call it through `about` to say which one counts.

        Args:
            level: The probability that the interval holds the mean outcome.

        Returns:
            `(point, mean, low, high)`. Its `chance` is the probability of meeting the limits.
        """
        if len(self._campaign.goal.objectives) > 1 and self._about is None:
            raise InputError("with several objectives, see pareto, or about(name).recommend()")
        found = self._campaign.recommend(self._outcome, _checked_level(level))
        return Recommendation(self._labelled(found.point), *found[1:], chance=found.chance)

    def predict(self, points: Any, level: float = 0.95) -> Any:
        """Predict the mean outcome, with an interval for that mean rather than for one run.

        Args:
            points: One point, or a DataFrame or a list of dicts with one in each row.
            level: The probability that the interval holds the mean outcome.

        Returns:
            `(mean, low, high)`: numbers for one point, and arrays for a table. Named outcomes give
            a dict of these. Until two points have given different outcomes, the interval is
            unbounded.
        """
        campaign = self._campaign
        if campaign.goal.is_named and self._about is None:
            return {
                name: self.about(name).predict(points, level) for name in campaign.goal.outcomes
            }
        is_one = hasattr(points, "keys") and not hasattr(points, "columns")
        if is_one:
            rows = [self._checked(points)]
        else:
            rows = [campaign.space.pick(self._unlabelled(row)) for row in as_points(points)]
        estimate = campaign.predict(self._outcome, rows, _checked_level(level))
        return Estimate(*(float(t) if is_one else t.cpu().numpy() for t in estimate))

    def about(self, outcome: str) -> BayesOptimizer:
        """Select one of several outcomes, for the methods that describe only one.

        Args:
            outcome: Its name.

        Returns:
            This optimiser, with `predict`, `recommend`, `model` and `plot` on that outcome.
        """
        view = copy(self)
        view._about = choose("outcome", outcome, self._campaign.goal.outcomes).name
        return view

    def plot(self, kind: str = "convergence") -> Figure:
        """Draw the campaign or its model.

        Args:
            kind: "convergence" for the best value so far; "effects" for the prediction as each
                parameter moves; "validation" for each result beside its prediction from the
                others; "model" for both of those; "posterior" for the model and the criteria over
                one or two parameters; or "pareto" for the trade-offs between outcomes.

        Returns:
            A Matplotlib figure, which `savefig` writes to a file.
        """
        from torchopt.plots.bayes import PLOTS

        return choose("plot", kind, PLOTS)(self._campaign, self._outcome)

    @property
    def model(self) -> Model:
        """The BoTorch model on the unit cube, larger being better: yours, or a copy of ours."""
        return self._campaign.models()[self._outcome].botorch_model()

    @property
    def _outcome(self) -> str:
        return self._campaign.goal.objectives[0].name if self._about is None else self._about

    def _labelled(self, point: Point) -> Point:
        candidates = self._campaign.region.candidates
        return dict(point) if candidates is None else candidates.with_label(point)

    def _unlabelled(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        candidates = self._campaign.region.candidates
        return row if candidates is None else candidates.without_label(row)

    def _checked(self, point: Mapping[str, Any]) -> Point:
        return self._campaign.space.check(self._unlabelled(point))

    def _shown(self, trial: Trial) -> Trial:
        return replace(trial, point=self._labelled(trial.point), outcomes=dict(trial.outcomes))

    def _names(self) -> list[str]:
        """Return the columns of a point in a table: any label, then the parameters."""
        return [*self._labelled(dict.fromkeys(self._campaign.space.parameters))]

    def _progress(self, with_point: bool = False) -> str:
        front = self._campaign.front()
        if len(self._campaign.goal.objectives) > 1:
            return f"{len(front)} on the Pareto front"
        if not front:
            return "no best yet"
        best = self._shown(self._campaign.trials[front[0]])
        return f"best {best.value:.6g}" + (f" at {best.point}" if with_point else "")

    def _queue(self, pending: list[Point], total: int) -> Iterator[Point]:
        """Yield the pending points, then ask for others as they are needed."""
        yield from pending[:total]
        try:
            for _ in range(total - len(pending)):
                yield self.ask()
        except SpaceExhaustedError as error:
            notice(str(error))


def _checked_level(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, not {level}")
    return level


def _first_error(results: list[Any]) -> Exception:
    """Return the error to raise when every one of the first `results` is a failure."""
    errors = (result for result in results if isinstance(result, Exception))
    cause = f"the whole initial design failed: the function gave {results[-1]}"
    return next(errors, InputError(cause))
