"""Reading the problem that an optimiser is to solve, from its arguments or its storage file."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from torchopt.bayes.space import Constraint, Space, as_points, spanning
from torchopt.bayes.space.candidates import Candidates
from torchopt.bayes.space.goal import Direction, Goal
from torchopt.bayes.space.region import Region
from torchopt.bayes.trials.event_file import EventFile
from torchopt.bayes.trials.storage import stored_problem
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath


def read_problem(
    parameters: Mapping[str, Any] | None,
    constraints: Iterable[Constraint],
    candidates: Any,
    label: str | None,
    direction: Direction | None,
    require: Mapping[str, Any] | None,
    storage: FilePath | None,
    device: torch.device,
) -> tuple[Region, Goal]:
    """Check the arguments of `BayesOptimizer` that say what the problem is.

    Without parameters, the candidates' other columns are the parameters. Without candidates too,
    everything that is left out comes from the storage file.
    """
    is_bare = parameters is None and candidates is None
    if is_bare and storage is not None and EventFile(storage).is_started:
        stored = stored_problem(storage, constraints)
        parameters, constraints = stored["space"], stored["constraints"]
        candidates, label = stored["candidates"], stored["label"]
        direction, require = direction or stored["direction"], require or stored["require"]
    goal = Goal("minimize" if direction is None else direction, require)
    if candidates is None:
        if label is not None:
            cause = f"the label {label!r} must be a column of candidates, and there are none"
            raise InputError(cause)
        space = _space({} if parameters is None else parameters, constraints, goal)
        return Region(space, device), goal

    rows = as_points(candidates, with_index=parameters is not None or label is not None)
    if parameters is None:
        others = {label, *goal.outcomes} if goal.is_named else {label}
        parameters = spanning([{n: v for n, v in row.items() if n not in others} for row in rows])
    space = _space(parameters, constraints, goal)
    return Region(space, device, Candidates(rows, space, goal, label)), goal


def _space(parameters: Mapping[str, Any], constraints: Iterable[Constraint], goal: Goal) -> Space:
    """Make the space, and refuse a parameter that has the name of an outcome."""
    space = Space(parameters, constraints)
    if goal.is_named and (both := goal.outcomes.keys() & space.parameters.keys()):
        raise InputError(
            f"{min(both)!r} cannot be both a parameter and an outcome; "
            "to limit a parameter, narrow its range or give a constraint"
        )
    return space
