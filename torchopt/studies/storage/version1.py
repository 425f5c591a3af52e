"""Describing a study as a folder of format 1 did, so that such a folder can be resumed."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from torchopt.studies.objectives.functions import Objective
from torchopt.studies.settings.study import Study


def settings_in_version_1(study: Study) -> dict[str, Any]:
    """Return a study's settings with format 1's fingerprints and its default `initial_points`."""
    settings = study.describe()
    for criterion, described in zip(study.criteria, settings["criteria"], strict=True):
        if not criterion.is_built_in:
            described["fingerprint"] = _fingerprint(criterion.function)
    if isinstance(objective := study.objective, Objective):
        settings["function"]["fingerprint"] = objective.code and _fingerprint(objective.code)
        if not study.has_own_start:
            settings["initial_points"] = min(2 * objective.dimensions + 1, (study.budget + 1) // 2)
    return settings


def _fingerprint(function: Callable) -> str:
    """Return a digest of the source, and of the constants and functions that it uses."""
    return hashlib.sha256(repr(list(_ingredients(function, []))).encode()).hexdigest()[:16]


def _ingredients(value: Any, visited: list[Any]) -> Iterator[Any]:
    if isinstance(value, bool | int | float | str | None):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _ingredients(item, visited)
    elif isinstance(value, partial):
        yield from _ingredients((value.func, value.args, *value.keywords.items()), visited)
    elif hasattr(value, "tolist") and not inspect.isclass(value):
        yield value.tolist()
    elif inspect.isfunction(value) and value not in visited:
        if visited and value.__module__ != visited[0].__module__:
            return  # a library's
        visited.append(value)
        with suppress(OSError):  # typed at a prompt
            yield inspect.getsource(value)
        used = inspect.getclosurevars(value)
        reached = sorted({**used.globals, **used.nonlocals}.items())
        yield from _ingredients((value.__defaults__, *reached), visited)
