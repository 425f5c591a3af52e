"""The statement of a problem: a region and a goal, from an optimiser's arguments or its file."""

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


def read_statement(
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
    outcomes = goal.outcomes.keys() if goal.is_named else set()
    rows = None
    if candidates is not None:
        rows = as_points(candidates, with_index=parameters is not None or label is not None)
    elif label is not None:
        raise InputError(f"the label {label!r} must be a column of candidates, and there are none")
    if parameters is None and rows is not None:
        others = {label, *outcomes}
        parameters = spanning([{n: v for n, v in row.items() if n not in others} for row in rows])
    space = Space({} if parameters is None else parameters, constraints)
    if both := outcomes & space.parameters.keys():
        raise InputError(
            f"{min(both)!r} cannot be both a parameter and an outcome; "
            "to limit a parameter, narrow its range or give a constraint"
        )
    return Region(
        space, device, None if rows is None else Candidates(rows, space, goal, label)
    ), goal
