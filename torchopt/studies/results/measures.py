"""The measures of how good each search was, as arrays [replicates, criteria, budget]."""

from typing import NamedTuple

import numpy as np

from torchopt.runtime.errors import InputError


class Measure(NamedTuple):
    """How a measure is named in figures, and how it is compared."""

    title: str
    better: int  # the sign of a change for the better
    is_outcome: bool = False  # so it depends on a criterion knowing when to stop


MEASURES = {
    "regret": Measure("simple regret", -1, is_outcome=True),
    "regret_if_last": Measure("regret, had the budget ended here", -1),
    "distance": Measure("distance to the optimiser", -1, is_outcome=True),
    "ei_ratio": Measure("EI of the choice / largest EI", 1),
    "seconds": Measure("seconds a choice", -1),
    "model_seconds": Measure("seconds a model update", -1),
}


def measure(record: dict[str, np.ndarray], is_one_function: bool) -> dict[str, np.ndarray]:
    """Return each of `MEASURES` from the record of the chunks."""
    values, points = record["value"], record["point"]
    maximum, maximizers = record["maximum"], record["maximizers"]
    if np.isnan(values).all():
        raise InputError("the function never returned a finite value")
    if is_one_function:
        # Published optima are rounded, and a user may give none.
        found = np.fmax(np.nanmax(values), np.nanmax(record["value_if_last"], initial=-np.inf))
        maximum = np.fmax(maximum, found)
        winner = points[np.unravel_index(np.nanargmax(values), values.shape)]
        maximizers = np.where(np.isnan(maximizers), winner, maximizers)

    best = np.fmax.accumulate(values, -1)
    before = np.concatenate([np.full_like(best[..., :1], np.nan), best[..., :-1]], -1)
    is_new_best = (values == best) & (best != before)
    leader = np.maximum.accumulate(is_new_best * np.arange(values.shape[-1]), -1)
    if_last = np.fmax(before, record["value_if_last"])
    if "leader" in record:
        leader = record["leader"]
        best = np.where(leader < 0, np.nan, np.take_along_axis(values, leader, -1))
        if_last = best.copy()
    distances = np.full_like(values, np.inf)
    for maximizer in maximizers.swapaxes(0, 1):
        distances = np.fmin(distances, np.linalg.norm(points - maximizer[:, None, None], axis=-1))

    top = maximum[:, None, None]
    if_last[..., :-1][record["reads_budget"]] = np.nan
    return {
        "regret": top - best,
        "regret_if_last": top - if_last,
        "distance": np.where(np.isnan(best), np.nan, np.take_along_axis(distances, leader, -1)),
    } | {name: record[name] for name in ("ei_ratio", "seconds", "model_seconds")}
