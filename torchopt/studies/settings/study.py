"""A study's settings, from Python or from a TOML file."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from botorch.acquisition import AcquisitionFunction, AnalyticAcquisitionFunction
from torch.nn import Module

from torchopt.bayes.acquisitions.builtin import MAX_THREE_STEP_POINTS, three_step_ei
from torchopt.bayes.acquisitions.criterion import Criterion, flag, name_of
from torchopt.bayes.models.kernels import KERNELS
from torchopt.bayes.search import design_size
from torchopt.formats.settings import build, read_settings
from torchopt.runtime.errors import InputError, choose, whole_number
from torchopt.runtime.files import FilePath
from torchopt.studies.objectives.functions import Function, Objective
from torchopt.studies.objectives.paths import Paths, lengthscales
from torchopt.studies.settings.user_code import resolved

T = TypeVar("T")
MAX_BUDGET = 1000


@dataclass
class Model:
    """What the criteria believe about the objective.

    By default it is the paths' true kernel, and on a function the optimiser's own fitted model.

    Args:
        kernel: "matern12", "matern32", "matern52" or "rbf".
        lengthscale: One for all dimensions, or a list with one for each. It is never fitted.
        refit: Whether the hyperparameters are fitted before every batch, as on a function.
        name: A function of your own that replaces all of this. It takes one replicate's points X
            [n, d] in the unit cube and values Y [n, 1], of which larger is better, and returns a
            fitted BoTorch model with a Gaussian posterior.
    """

    kernel: str | None = None
    lengthscale: float | Sequence[float] | None = None
    refit: bool | None = None
    name: Callable[..., Any] | None = None


class Study:
    """The settings of a paired comparison of criteria, which `run_study` carries out.

    Args:
        criteria: What to compare; the first is the baseline. Each is the name of a built-in
            criterion, a function from a `Step` to scores, a BoTorch acquisition class, or a
            `Criterion` that holds one of these with its options.
        replicates: How many times each criterion runs.
        budget: The evaluations of each run, the first points included; 1,000 at most.
        seed: Decides every draw.
        paths: The objectives, if they are sample paths.
        function: The objective, if it is one function.
        model: What the criteria believe: a `Model`, or a function from (X, Y) to a BoTorch model.
        initial_points: How many points come before the first choice. By default it is one on
            paths, and with a function or a model of your own as many as the optimiser takes.
        batch: How many points are chosen before their results are seen.

    Example:
        >>> from torchopt.studies import Paths, Study
        >>> study = Study(["ei", "lookahead"], replicates=100, budget=10, paths=Paths(), batch=3)
        >>> study.criteria
        [<Criterion ei>, <Criterion lookahead>]
    """

    def __init__(
        self,
        criteria: Sequence[str | Callable[..., Any] | Criterion],
        replicates: int,
        budget: int,
        seed: int = 0,
        paths: Paths | None = None,
        function: Function | None = None,
        model: Model | Callable[..., Any] | None = None,
        initial_points: int | None = None,
        batch: int = 1,
    ) -> None:
        self.criteria = _criteria(criteria)
        self.replicates = whole_number("replicates", replicates, 1, 10**9)
        self.budget = whole_number("budget", budget, 1, MAX_BUDGET)
        self.batch = whole_number("batch", batch, 1, MAX_BUDGET)
        self.seed = whole_number("seed", seed, 0, 2**64 - 1)
        self.objective = _objective(paths, function)
        model = model if isinstance(model, Model) else Model(name=model)
        self.model = _with_defaults(model, self.objective) if model.name is None else _own(model)
        self.has_own_start = initial_points is not None
        if initial_points is None:
            usual = min(design_size(self.objective.dimensions, self.budget), self.budget)
            initial_points = 1 if paths and not self.model.name else usual
        fewest = min(2, self.budget) if paths and self.model.name else 1  # to fit a model to
        self.initial_points = whole_number("initial_points", initial_points, fewest, self.budget)
        if paths:
            self._check_size(paths)
        for criterion in self.criteria:
            self._check_criterion(criterion, paths)

    @classmethod
    def read(cls, path: FilePath) -> "Study":
        """Read a study from a TOML file, whose keys are the arguments of `Study`.

        Args:
            path: The file. Python files that it names, as "mine.py:name", are run from beside it.

        Returns:
            The study.
        """
        folder = Path(path).parent

        def make(settings: dict[str, Any]) -> "Study":
            if isinstance(settings.get("model"), str):
                settings["model"] = {"name": settings["model"]}
            for name, kind in {"paths": Paths, "function": Function, "model": Model}.items():
                if name in settings:
                    settings[name] = _build(kind, f"key in [{name}]", settings[name], folder)
            if isinstance(settings.get("criteria"), list):
                tables = [c if isinstance(c, dict) else {"name": c} for c in settings["criteria"]]
                settings["criteria"] = [
                    _build(Criterion, "key of a criterion", table, folder) for table in tables
                ]
            return build(cls, "key", settings)

        return read_settings(path, make)

    def code(self) -> dict[str, Any]:
        """Return the user's own functions and their options, by name."""
        mine = [criterion for criterion in self.criteria if not criterion.is_built_in]
        own: dict[str, Any] = {each.label: (each.function, each.options) for each in mine}
        if isinstance(self.objective, Objective) and self.objective.code:
            own[f"the function {self.objective.name}"] = self.objective.code
        if self.model.name:
            own["the model"] = self.model.name
        return own

    def describe(self) -> dict[str, Any]:
        """Return the settings that the results depend on, with the defaults filled in."""
        model = {key: getattr(self.model, key) for key in ("kernel", "lengthscale", "refit")}
        if self.model.name:
            model["name"] = name_of(self.model.name)
        return {
            "criteria": [_described(criterion) for criterion in self.criteria],
            "replicates": self.replicates,
            "budget": self.budget,
            "initial_points": self.initial_points,
            "seed": self.seed,
            "paths" if isinstance(self.objective, Paths) else "function": self.objective.describe(),
            "model": model,
        } | ({"batch": self.batch} if self.batch > 1 else {})

    def _check_size(self, paths: Paths) -> None:
        points = f"the paths' {paths.points} points"
        if self.initial_points > paths.points:
            raise InputError(f"initial_points is more than {points}")
        if self.budget > paths.points and not paths.noise:
            raise InputError(f"a budget of {self.budget} is more than {points}")

    def _check_criterion(self, criterion: Criterion, paths: Paths | None) -> None:
        kind: Any = criterion.function
        if kind is three_step_ei and not (paths and paths.points <= MAX_THREE_STEP_POINTS):
            raise InputError(f"three_step_ei needs paths of {MAX_THREE_STEP_POINTS} points at most")
        if criterion.is_class and not issubclass(kind, AcquisitionFunction):
            raise InputError(f"{criterion.name} is a class, but not a BoTorch acquisition function")
        if criterion.is_class and issubclass(kind, AnalyticAcquisitionFunction) and self.batch > 1:
            raise InputError(
                f"{criterion.name} cannot choose a batch; use a Monte Carlo class, such as "
                "qLogExpectedImprovement"
            )


def _objective(paths: Paths | None, function: Function | None) -> Paths | Objective:
    if isinstance(paths, Paths) and function is None:
        return paths
    if isinstance(function, Function) and paths is None:
        return Objective(function)
    raise InputError("a study needs one objective: either paths or a function")


def _build(kind: Callable[..., T], what: str, table: Any, folder: Path) -> T:
    if isinstance(table, dict) and "name" in table:
        table = table | {"name": resolved(table["name"], folder)}
    return build(kind, what, table)


def _described(criterion: Criterion) -> dict[str, Any]:
    names = {key: getattr(criterion, key) for key in ("label", "name", "last_step_ei")}
    return names | json.loads(json.dumps(criterion.options, default=repr))


def _criteria(given: Any) -> list[Criterion]:
    if not isinstance(given, list | tuple) or not given:
        raise InputError(f'criteria must be a list such as ["ei", "two_step_ei"], not {given!r}')
    criteria = [each if isinstance(each, Criterion) else Criterion(each) for each in given]
    label, uses = Counter(criterion.label for criterion in criteria).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{uses} criteria are called {label!r}; give each a label of its own")
    return criteria


def _own(model: Model) -> Model:
    """Check the settings of a model that the user's own function builds."""
    if isinstance(model.name, Module) or not callable(model.name):
        kind = repr(model.name) if isinstance(model.name, str) else type(model.name).__name__
        raise InputError(f"model must be a function from (X, Y) to a BoTorch model, not {kind}")
    if (model.kernel, model.lengthscale) != (None, None) or model.refit is False:
        raise InputError("kernel, lengthscale and refit do not apply to a model of your own")
    return Model(refit=True, name=model.name)


def _with_defaults(model: Model, objective: Paths | Objective) -> Model:
    """Fill in what the settings leave out: on paths from their kernel, and otherwise by a fit."""
    on_paths = isinstance(objective, Paths)
    refit = flag("refit", not on_paths if model.refit is None else model.refit)
    if not (on_paths or refit):
        raise InputError("a function has no known kernel, so refit cannot be false")
    truth = objective if isinstance(objective, Paths) else Paths()
    kernel = truth.kernel if model.kernel is None else model.kernel
    choose("kernel", kernel, KERNELS)
    scale = truth.lengthscale if model.lengthscale is None and not refit else model.lengthscale
    scale = None if scale is None else lengthscales(scale, objective.dimensions)
    return Model(kernel, scale, refit)
