"""A study's settings, from Python or from a TOML file."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from torchopt.bayes.acquisitions.builtin import MAX_THREE_STEP_POINTS, three_step_ei
from torchopt.bayes.acquisitions.criterion import Criterion, flag
from torchopt.bayes.models.kernels import KERNELS
from torchopt.bayes.search import design_size
from torchopt.formats.settings import build, read_settings
from torchopt.runtime.errors import InputError, choose, whole_number
from torchopt.runtime.files import FilePath
from torchopt.studies.objectives.functions import Function, Objective
from torchopt.studies.objectives.paths import Paths, lengthscales
from torchopt.studies.settings.user_code import load_function

T = TypeVar("T")
MAX_BUDGET = 1000


@dataclass
class Model:
    """What the criteria believe: by default the paths' true kernel, or a refitted Matérn 5/2.

    With `refit`, the hyperparameters are fitted before every choice, except a given `lengthscale`.
    """

    kernel: str | None = None
    lengthscale: float | Sequence[float] | None = None
    refit: bool | None = None


class Study:
    """`criteria`, each run `replicates` times for `budget` evaluations on `paths` or a `function`.

    The first criterion is the baseline. `initial_points` random points count against the budget:
    by default one on paths, and on a function as many as the optimiser takes.
    """

    def __init__(
        self,
        criteria: Sequence[str | Callable[..., Any] | Criterion],
        replicates: int,
        budget: int,
        seed: int = 0,
        paths: Paths | None = None,
        function: Function | None = None,
        model: Model | None = None,
        initial_points: int | None = None,
    ) -> None:
        self.criteria = _criteria(criteria)
        self.replicates = whole_number("replicates", replicates, 1, 10**9)
        self.budget = whole_number("budget", budget, 1, MAX_BUDGET)
        self.seed = whole_number("seed", seed, 0, 2**64 - 1)
        self.objective: Paths | Objective
        if isinstance(paths, Paths) and function is None:
            self.objective, usual_start = paths, 1
        elif isinstance(function, Function) and paths is None:
            self.objective = Objective(function)
            usual_start = min(design_size(self.objective.dimensions, self.budget), self.budget)
        else:
            raise InputError("a study needs one objective: either paths or a function")
        self.has_own_start = initial_points is not None
        start = initial_points if self.has_own_start else usual_start
        self.initial_points = whole_number("initial_points", start, 1, self.budget)
        if paths is not None and self.initial_points > paths.points:
            raise InputError(f"initial_points is more than the paths' {paths.points} points")
        self.model = _completed(model or Model(), self.objective)

        if paths is not None and not paths.noise and self.budget > paths.points:
            raise InputError(f"a budget of {budget} is more than the paths' {paths.points} points")
        is_small = paths is not None and paths.points <= MAX_THREE_STEP_POINTS
        if not is_small and any(c.function is three_step_ei for c in self.criteria):
            raise InputError(f"three_step_ei needs paths of {MAX_THREE_STEP_POINTS} points at most")

    @classmethod
    def read(cls, path: FilePath) -> "Study":
        """The study in a TOML file. Python files that it names are run, from beside it."""
        folder = Path(path).parent

        def make(settings: dict[str, Any]) -> "Study":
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
        """The user's own functions and their options, by name."""
        mine = [criterion for criterion in self.criteria if not criterion.is_built_in]
        own: dict[str, Any] = {each.label: (each.function, each.options) for each in mine}
        if isinstance(self.objective, Objective) and self.objective.code:
            own[f"the function {self.objective.name}"] = self.objective.code
        return own

    def describe(self) -> dict[str, Any]:
        """Everything but `code` that the results depend on, with the defaults filled in."""
        return {
            "criteria": [_described(criterion) for criterion in self.criteria],
            "replicates": self.replicates,
            "budget": self.budget,
            "initial_points": self.initial_points,
            "seed": self.seed,
            "paths" if isinstance(self.objective, Paths) else "function": self.objective.describe(),
            "model": asdict(self.model),
        }


def _build(kind: Callable[..., T], what: str, table: Any, folder: Path) -> T:
    if isinstance(table, dict) and isinstance(name := table.get("name"), str) and ":" in name:
        table = table | {"name": load_function(name, folder)}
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


def _completed(model: Model, objective: Paths | Objective) -> Model:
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
