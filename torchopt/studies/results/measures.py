"""The measures of how good each search was, as arrays [replicates, criteria, budget]."""

from typing import NamedTuple

import numpy as np

from torchopt.runtime.errors import InputError


class Measure(NamedTuple):
    """How a measure is named in figures, and how it is compared."""

    title: str
    better: int  # the sign of a change for the better
    is_outcome: bool = False  # such a measure depends on whether the criterion knows the budget


MEASURES = {
    "regret": Measure("simple regret", -1, is_outcome=True),
    "regret_if_last": Measure("regret, had the budget ended here", -1),
    "distance": Measure("distance to the optimiser", -1, is_outcome=True),
    "ei_ratio": Measure("EI of the choice / largest EI", 1),
    "seconds": Measure("seconds a choice", -1),
    "model_seconds": Measure("seconds a model update", -1),
}


def measure(record: dict[str, np.ndarray], is_one_function: bool) -> dict[str, np.ndarray]:
    """Compute each of `MEASURES` from what the replicates recorded."""
    values, points = record["value"], record["point"]
    if np.isnan(values).all():
        raise InputError("the function never returned a finite value")
    maximum, maximizers = record["maximum"], record["maximizers"]
    if is_one_function:
        # Published optima are rounded, and a user may give none.
        found = np.fmax(np.nanmax(values), np.nanmax(record["value_if_last"], initial=-np.inf))
        maximum = np.fmax(maximum, found)
        winner = points[np.unravel_index(np.nanargmax(values), values.shape)]
        maximizers = np.where(np.isnan(maximizers), winner, maximizers)

    leader, best, if_last = _best_so_far(record)
    if_last[..., :-1][record["reads_budget"]] = np.nan
    distances = np.full_like(values, np.inf)
    for maximizer in maximizers.swapaxes(0, 1):
        distances = np.fmin(distances, np.linalg.norm(points - maximizer[:, None, None], axis=-1))
    return {
        "regret": maximum[:, None, None] - best,
        "regret_if_last": maximum[:, None, None] - if_last,
        "distance": np.where(np.isnan(best), np.nan, np.take_along_axis(distances, leader, -1)),
    } | {name: record[name] for name in ("ei_ratio", "seconds", "model_seconds")}


def _best_so_far(record: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, after each evaluation, the index and the true value of the one that would be chosen.

    The third array is that value had the budget ended there, and EI made the last choice.
    """
    values = record["value"]
    if "leader" in record:  # with noise, the model chooses
        leader = record["leader"]
        best = np.where(leader < 0, np.nan, np.take_along_axis(values, leader, -1))
        return leader, best, best.copy()
    best = np.fmax.accumulate(values, -1)
    before = np.concatenate([np.full_like(best[..., :1], np.nan), best[..., :-1]], -1)
    is_new_best = (values == best) & (best != before)
    leader = np.maximum.accumulate(is_new_best * np.arange(values.shape[-1]), -1)
    return leader, best, np.fmax(before, record["value_if_last"])
