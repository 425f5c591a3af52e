"""Averages at several temperatures at once, by parallel tempering with exact moves."""

from dataclasses import replace
from typing import Any

import numpy as np

from torchopt.annealing.api import anneal
from torchopt.annealing.problem import Problem, require_problem
from torchopt.annealing.sampling.averages import Averages, Observables
from torchopt.annealing.strategies import Tempering
from torchopt.runtime.arrays import as_numbers
from torchopt.runtime.errors import InputError, whole_number

BURN_IN = 0.2  # of the run, by default


class _AnyLadder(Tempering):
    fewest_rungs, fewest_ladders = 1, 4


def average(
    problem: Problem,
    temperatures: Any,
    draws: int = 1000,
    *,
    observables: Observables | None = None,
    seconds: float | None = None,
    chains: int | None = None,
    burn_in: int | None = None,
    thin: int | None = None,
    **options: Any,
) -> Averages:
    """Estimate the mean value, the specific heat and each observable's mean, with error bars.

    Args:
        problem: The problem whose Gibbs measure is sampled.
        temperatures: One temperature or several, in any order.
        draws: How many to take from each chain.
        observables: Functions by name, each from solutions `[chains, ...]` to `[chains]`.
        seconds: The time to use, in place of a number of `draws` from each chain.
        chains: At each temperature. By default 32, or as many as suit `seconds`.
        burn_in: Proposals a chain to discard. By default, the first fifth of the run.
        thin: Proposals from one draw to the next. By default, about two sweeps.
        options: Those of `anneal`, such as `seed`, `device` and `checkpoint`.

    Returns:
        The averages, in the order of `temperatures`.
    """
    require_problem(problem)
    ladder = np.atleast_1d(as_numbers("temperatures", temperatures))
    thin, share = None if thin is None else whole_number("thin", thin, 1), BURN_IN
    if seconds is None:
        chains = 32 if chains is None else chains
        thin = thin or max(2 * problem.sweep_steps(), 32)
        drawing = whole_number("draws", draws, 1) * thin
        default = max(round(drawing * BURN_IN / (1 - BURN_IN) / thin), 1) * thin
        burn_in = default if burn_in is None else whole_number("burn_in", burn_in, 0)
        options["steps"], share = burn_in + drawing, burn_in / (burn_in + drawing)
    elif burn_in is not None:
        raise InputError("with seconds, the first fifth of the time is the burn-in; omit burn_in")
    strategy = _AnyLadder(None, ladder.tolist(), thin, share, True, observables)
    chains = None if chains is None else whole_number("chains", chains, 1) * len(ladder)
    result = anneal(problem, seconds=seconds, chains=chains, strategy=strategy, **options)
    if result.stop_reason == "interrupted" and "averages" not in result.details:
        raise KeyboardInterrupt
    if "averages" not in result.details:
        raise InputError("the run ended during its burn-in; give it longer")
    rungs = ladder.argsort(kind="stable").argsort()  # tempering sorts its temperatures
    return replace(result.details["averages"], temperatures=ladder.astype(float), _rungs=rungs)
