"""Trials as the rows of a DataFrame."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torchopt.bayes.space import Space
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.trials.trial import Trial

if TYPE_CHECKING:
    from pandas import DataFrame


def as_table(
    trials: Sequence[Trial], names: Sequence[str], space: Space, goal: Goal
) -> "DataFrame":
    """Return a row for each trial: the `names` in its point, then its outcomes and its status."""
    from pandas import DataFrame, RangeIndex

    def field(name: str) -> str:
        is_outcome = goal.is_named and name in goal.outcomes
        return field(name + "_") if is_outcome else space.unused_name(name)

    columns: dict[str, list[Any]] = {name: [t.point.get(name) for t in trials] for name in names}
    each = {name: [trial.only(name) for trial in trials] for name in goal.outcomes}
    columns |= {space.unused_name(name): [t.value for t in each[name]] for name in each}
    columns[field("status")] = [trial.status for trial in trials]
    for name in each:
        noises = [trial.noise for trial in each[name]]
        if not goal.is_named or any(noise is not None for noise in noises):
            columns[field(f"{name} noise" if goal.is_named else "noise")] = noises
    columns[field("error")] = [trial.error for trial in trials]
    if any(trial.notes is not None for trial in trials):
        columns[field("notes")] = [trial.notes for trial in trials]
    return DataFrame(columns, RangeIndex(1, len(trials) + 1, name="evaluation"))
