"""Trials as the rows of a DataFrame."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from torchopt.bayes.space.goal import Goal
from torchopt.bayes.trials.trial import Trial, noise_of

if TYPE_CHECKING:
    from pandas import DataFrame


def as_table(trials: Sequence[Trial], names: Sequence[str], goal: Goal) -> "DataFrame":
    """Return a row for each trial: the `names` in its point, then its outcomes and its status."""
    from pandas import DataFrame, RangeIndex

    outcomes = {name: [t.outcomes.get(name, math.nan) for t in trials] for name in goal.outcomes}
    columns: dict[str, list[Any]] = {name: [t.point.get(name) for t in trials] for name in names}
    for name, cells in [*outcomes.items(), *_further_columns(trials, goal)]:
        while name in columns:  # a parameter may be called "value" or "status"
            name += "_"
        columns[name] = cells
    return DataFrame(columns, RangeIndex(1, len(trials) + 1, name="evaluation"))


def _further_columns(trials: Sequence[Trial], goal: Goal) -> Iterator[tuple[str, list[Any]]]:
    """Yield the names and the cells of the columns that follow the outcomes."""
    yield "status", [trial.status for trial in trials]
    for name in goal.outcomes:
        noises = [noise_of(trial, name) for trial in trials]
        if not goal.is_named:
            yield "noise", noises
        elif any(noise is not None for noise in noises):
            yield f"{name} noise", noises
    yield "error", [trial.error for trial in trials]
    if any(trial.notes is not None for trial in trials):
        yield "notes", [trial.notes for trial in trials]
