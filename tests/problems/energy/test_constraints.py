"""Constraints, on whole families of random problems that brute force can solve."""

import itertools
import os

import numpy as np
import pytest
import torch

import torchopt as to
from torchopt.variables import Bits, Reals

ITEMS = 12
ALL = torch.tensor(list(itertools.product((0, 1), repeat=ITEMS)))
DRAWS = int(os.environ.get("FAMILY_DRAWS", 20))  # of each family
RUN = {"steps": 20_000, "chains": 4, "seed": 0, "device": "cpu"}


def profit(x, profits, *_):
    return (x * profits).sum(1)


def overload(x, profits, weights, capacities, *_):
    return (x[:, None] * weights).sum(2) - capacities


def mismatch(x, profits, weights, capacities, sizes, total, tolerance):
    return ((x * sizes).sum(1) - total).abs() - tolerance


def selection(*data):
    """Return a problem of one form, so that the whole family shares a kernel."""
    data = tuple(torch.tensor(part, dtype=torch.float64) for part in data)
    constraints = {"capacity": overload, "total": mismatch}
    return to.Energy(profit, Bits(ITEMS), constraints=constraints, args=data, maximize=True)


def drawn(family, seed):
    """Return whole-number data for which a hidden choice of items is feasible."""
    source = np.random.default_rng(seed)
    hidden, weights = source.integers(2, size=ITEMS), source.integers(1, 30, (3, ITEMS))
    profits, sizes = weights.sum(0) + source.integers(9, size=ITEMS), source.integers(1, 30, ITEMS)
    if family == "cover":
        profits, weights = -profits, -weights
    is_equality = family == "equality"
    slack = source.integers(20, size=3) * is_equality
    return (
        profits,
        weights,
        weights @ hidden + slack,
        sizes,
        sizes @ hidden,
        0 if is_equality else 1e4,
    )


def brute_force(problem):
    is_feasible = sum(problem.violations(ALL).values()) == 0
    return float(profit(ALL, *problem.args)[is_feasible].max()) if is_feasible.any() else None


def found(problem):
    result = to.anneal(problem, **RUN)
    assert result.engine == "fused"
    return result.value if result.feasible else None


@pytest.mark.parametrize("family", ["packing", "cover", "equality"])
def test_the_optimum_is_found_in_any_units(family):
    misses = []
    for seed in range(DRAWS):
        profits, weights, capacities, *equality = drawn(family, seed)
        # Powers of two change no rounding. Each row of the limits has a unit of its own.
        units = 2.0 ** np.random.default_rng(seed).integers(-20, 21, 5) ** (seed % 2)
        rows = units[1:4]
        problem = selection(
            profits * units[0],
            weights * rows[:, None],
            capacities * rows,
            *(part * units[4] for part in equality),
        )
        if found(problem) != brute_force(problem):
            misses.append(seed)
    assert not misses


@pytest.mark.parametrize("family", ["packing", "cover", "equality"])
def test_with_decimals_the_users_own_arithmetic_decides_what_is_feasible(family):
    misses = []
    for seed in range(DRAWS):
        profits, *limits = drawn(family, seed)
        problem = selection(profits, *(part / 10 for part in limits))
        if found(problem) != brute_force(problem):
            misses.append(seed)
    assert not misses


@pytest.mark.parametrize(("engine", "steps"), [("fused", 5000), ("tensor", 800)])
def test_a_weight_that_starts_far_too_low_rises_until_its_constraint_holds(engine, steps):
    """The heavy items set the first weight, at which the light ones are all worth taking."""
    weights = np.tile(np.append([1.0] * 9, [200.0] * 3), (3, 1))
    problem = selection(np.arange(20, 32), weights, [1.0] * 3, np.ones(ITEMS), 0, 1e4)
    options = {"steps": steps, "chains": 4, "schedule": 1.0, "engine": engine}
    result = to.anneal(problem, initial=[1] * 9 + [0] * 3, **RUN | options)
    assert (result.feasible, result.value) == (True, 28)


@pytest.mark.parametrize(("engine", "steps"), [("fused", 6000), ("tensor", 2000)])
def test_a_run_too_short_for_its_weights_to_settle_still_ends_feasible(engine, steps):
    costs = 1 + torch.rand(60, generator=torch.Generator().manual_seed(0)).double()
    constraints = {"least": lambda x: 0.5 - x}
    problem = to.Energy(lambda x: (x * costs).sum(1), Reals(60, 0, 1), constraints=constraints)
    options = {"steps": steps, "chains": 1, "engine": engine, "seed": 1}
    assert to.anneal(problem, **RUN | options).feasible
