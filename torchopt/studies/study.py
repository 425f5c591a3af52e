"""A study's settings, from Python or from a TOML file."""

import tomllib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from torchopt.bayes.kernels import KERNELS
from torchopt.formats.text import read_text
from torchopt.runtime.errors import InputError, choose
from torchopt.runtime.files import FilePath
from torchopt.studies.checks import check_keys, flag, lengthscales, whole
from torchopt.studies.criteria import Criterion
from torchopt.studies.functions import Function, Objective
from torchopt.studies.improvement import MAX_THREE_STEP_POINTS, three_step_ei
from torchopt.studies.paths import Paths
from torchopt.studies.user_code import load_function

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
    by default one on paths, and 2 d + 1 (or half the budget, if less) on a function.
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
        self.replicates = whole("replicates", replicates, 1, 10**9)
        self.budget = whole("budget", budget, 1, MAX_BUDGET)
        self.seed = whole("seed", seed, 0, 2**64 - 1)
        self.objective: Paths | Objective
        if isinstance(paths, Paths) and function is None:
            self.objective, usual_start = paths, 1
        elif isinstance(function, Function) and paths is None:
            self.objective = Objective(function)
            usual_start = min(2 * self.objective.dimensions + 1, (self.budget + 1) // 2)
        else:
            raise InputError("a study needs one objective: either paths or a function")
        start = usual_start if initial_points is None else initial_points
        self.initial_points = whole("initial_points", start, 1, self.budget)
        self.model = _completed(model or Model(), self.objective)

        if paths is not None and self.budget > paths.points:
            raise InputError(f"a budget of {budget} is more than the paths' {paths.points} points")
        is_small = paths is not None and paths.points <= MAX_THREE_STEP_POINTS
        if not is_small and any(c.function is three_step_ei for c in self.criteria):
            raise InputError(f"three_step_ei needs paths of {MAX_THREE_STEP_POINTS} points at most")

    @classmethod
    def read(cls, path: FilePath) -> "Study":
        """The study in a TOML file. Python files that it names are run, from beside it."""
        text, folder = read_text(path), Path(path).parent
        try:
            settings = tomllib.loads(text)
            for name, kind in {"paths": Paths, "function": Function, "model": Model}.items():
                if name in settings:
                    settings[name] = _build(kind, f"key in [{name}]", settings[name], folder)
            if isinstance(settings.get("criteria"), list):
                tables = [c if isinstance(c, dict) else {"name": c} for c in settings["criteria"]]
                settings["criteria"] = [
                    _build(Criterion, "key of a criterion", table, folder) for table in tables
                ]
            return _build(cls, "key", settings, folder)
        except (InputError, tomllib.TOMLDecodeError) as error:
            raise InputError(str(error), path) from None

    def describe(self) -> dict[str, Any]:
        """Everything that the results depend on, with the defaults filled in."""
        return {
            "criteria": [criterion.describe() for criterion in self.criteria],
            "replicates": self.replicates,
            "budget": self.budget,
            "initial_points": self.initial_points,
            "seed": self.seed,
            "paths" if isinstance(self.objective, Paths) else "function": self.objective.describe(),
            "model": asdict(self.model),
        }


def _build(kind: Callable[..., T], what: str, table: Any, folder: Path) -> T:
    if not isinstance(table, Mapping):
        raise InputError(f"expected a table with each {what} on a line, not {table!r}")
    check_keys(what, table, kind)
    if isinstance(name := table.get("name"), str) and ":" in name:
        table = {**table, "name": load_function(name, folder)}
    return kind(**table)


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
