"""An optimiser's problem, as its storage keeps it."""

from typing import Any

from torchopt.bayes.space import Point, Space
from torchopt.bayes.space.description import build_parameter, describe_parameters, parse_constraint
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.trials.journal import Journal, read_stored
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath


def open_journal(
    path: FilePath, space: Space, goal: Goal, pool: list[Point] | None, label: str | None, seed: int
) -> Journal:
    parameters = describe_parameters(space)
    for name, fields in parameters.items():
        for choice in fields.get("choices", ()):
            if not isinstance(choice, str | int | float | None):
                raise InputError(
                    f"parameter {name!r}: with storage, choices must be text, numbers or None, "
                    f"not {choice!r}"
                )
    retired = {name: f.pop("retired") for name, f in parameters.items() if "retired" in f}
    problem = goal.describe() | {"space": parameters, "constraints": [*map(str, space.constraints)]}
    settings = {"retired": retired, "candidates": pool, "label": label}
    return Journal(path, problem, {key: each for key, each in settings.items() if each}, seed)


def stored_problem(path: FilePath) -> dict[str, Any]:
    """The arguments that make the optimiser whose storage is at `path`."""
    header, settings = read_stored(path)
    try:
        for name, retired in settings.get("retired", {}).items():
            header["space"][name]["retired"] = retired
        space = {name: build_parameter(name, fields) for name, fields in header["space"].items()}
        return {
            "space": space,
            "constraints": [parse_constraint(text, [*space]) for text in header["constraints"]],
            "direction": header["direction"],
            "require": header.get("require"),
            "candidates": settings.get("candidates"),
            "label": settings.get("label"),
        }
    except (KeyError, InputError) as error:
        raise InputError(f"the header is damaged: {error}", path, 1) from None
