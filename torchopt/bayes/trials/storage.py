"""What a storage file says about its campaign: a header that cannot change, and settings that can.

The header has the seed, the goal, the parameters and the constraints. A constraint function cannot
be stored, so the header has its values at a few points, by which it is recognised.
"""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from torchopt.bayes.space import Constraint, Linear, Point, Space
from torchopt.bayes.space.description import (
    build_constraint,
    build_parameter,
    describe_constraint,
    describe_parameters,
)
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.space.region import Region
from torchopt.bayes.trials.event_file import EventFile, encode
from torchopt.bayes.trials.old_formats import add_types, parse_constraint
from torchopt.bayes.trials.store import TrialStore
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath

FORMAT, VERSION = "torchopt-bayes", 3
_PROBES = 8  # points at which the constraint functions' values are stored
_START_ANEW = "to change that, start a new file and pass the old trials to tell_trials"


def open_store(path: FilePath, region: Region, goal: Goal, seed: int) -> tuple[TrialStore, int]:
    """Open or start the storage of a campaign, and return it with the seed that it started with."""
    file, space = EventFile(path), region.space
    problem, settings = _describe(region, goal)
    event = {"event": "settings", "settings": settings}
    if not file.is_started:
        first = {"format": FORMAT, "version": VERSION, "seed": seed} | problem
        file.start([first | _probe_functions(region), *([event] if settings else [])])
    header, stored_settings = _read(file)
    if header["version"] < 3:
        problem["constraints"] = [*map(str, space.constraints)]
    for key, ours in json.loads(encode(problem)).items():
        if header.get(key) != ours:
            cause = f"the file was made with {key} {header.get(key)}, not {ours}"
            raise InputError(f"{cause}; {_START_ANEW}", file.path)
    _check_functions(file, header, space)
    is_changed = stored_settings != json.loads(encode(settings))
    return TrialStore(space, goal, file, [event] if is_changed else []), int(header["seed"])


def stored_problem(path: FilePath, given: Constraint | Iterable[Constraint]) -> dict[str, Any]:
    """Return the arguments that describe a stored campaign, with the `given` constraints.

    Constraint functions are added to the stored constraints. Linear ones take their place.
    """
    header, settings = _read(EventFile(path))
    constraints = list(given) if isinstance(given, Iterable) else [given]
    try:
        for name, retired in settings.get("retired", {}).items():
            header["space"][name]["retired"] = retired
        space = {name: build_parameter(name, fields) for name, fields in header["space"].items()}
        if not any(isinstance(constraint, Linear) for constraint in constraints):
            constraints += [
                parse_constraint(each, [*space])
                if isinstance(each, str)
                else build_constraint(each)
                for each in header["constraints"]
            ]
        return {
            "space": space,
            "constraints": constraints,
            "direction": header["direction"],
            "require": header.get("require"),
            "candidates": settings.get("candidates"),
            "label": settings.get("label"),
        }
    except (KeyError, InputError) as error:
        raise InputError(f"the header cannot be read: {error}", path, 1) from None


def _read(file: EventFile) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a file's header and its latest settings."""
    header = file.header()
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise InputError("this is not an optimiser's storage; choose another name", file.path)
    if header.get("version") not in range(1, VERSION + 1):
        cause = f"the file has version {header.get('version')}, and torchopt reads 1 to {VERSION}"
        raise InputError(cause, file.path)
    if header["version"] == 1:
        add_types(header.get("space", {}))
    return header, (file.latest("settings") or {}).get("settings", {})


def _describe(region: Region, goal: Goal) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what the header says of the problem, and the settings that may change later."""
    parameters = describe_parameters(region.space)
    for name, fields in parameters.items():
        for choice in fields.get("choices", ()):
            if not isinstance(choice, str | int | float | None):
                raise InputError(
                    f"parameter {name!r}: with storage, choices must be text, numbers or None, "
                    f"not {choice!r}"
                )
    retired = {name: f.pop("retired") for name, f in parameters.items() if "retired" in f}
    settings: dict[str, Any] = {"retired": retired}
    if (candidates := region.candidates) is not None:
        settings |= {"candidates": candidates.describe(), "label": candidates.label}
    constraints = [*map(describe_constraint, region.space.constraints)]
    problem = goal.describe() | {"space": parameters, "constraints": constraints}
    return problem, {key: each for key, each in settings.items() if each}


def _probe_functions(region: Region) -> dict[str, Any]:
    """Return the header's record of any constraint functions: their values at a few points."""
    if not (functions := region.space.functions):
        return {}
    points = [*map(region.decode, region.sample(_PROBES, torch.Generator().manual_seed(0)))]
    names, values = [*map(str, functions)], _values(region.space, points)
    return {"functions": {"names": names, "points": points, "values": values}}


def _check_functions(file: EventFile, header: dict[str, Any], space: Space) -> None:
    """Refuse to go on with fewer, more or other constraint functions than the campaign had."""
    stored = header.get("functions", {"names": []})
    count, names = len(stored["names"]), ", ".join(stored["names"])
    if len(space.functions) < count:
        raise InputError(
            f"this campaign has constraint functions ({names}), which a file cannot hold; "
            "pass them again in constraints=",
            file.path,
        )
    if len(space.functions) > count:
        cause = f"the file was made with {count} constraint functions, not {len(space.functions)}"
        raise InputError(f"{cause}; {_START_ANEW}", file.path)
    if count and not np.allclose(_values(space, stored["points"]), stored["values"], 1e-6, 0):
        cause = f"the constraint functions differ from those that the file was made with ({names})"
        raise InputError(f"{cause}; {_START_ANEW}", file.path)


def _values(space: Space, points: list[Point]) -> list[list[float]]:
    """Return each function's values, sorted so that the order of the functions does not matter."""
    return sorted([function(point) for point in points] for function in space.functions)
