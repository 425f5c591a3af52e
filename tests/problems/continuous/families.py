"""Random constrained problems with known optima. Run this file to try many more than the tests do.

python -m tests.problems.continuous.families [COUNT [FIRST_SEED]]
"""

import itertools
import math
import sys
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linprog

import torchopt as to


class Case(NamedTuple):
    """A problem, its optimum, the error allowed, and the evaluations that it may take."""

    problem: to.Continuous
    optimum: float
    tolerance: float
    evaluations: int


def in_any_units(random, f, bounds, constraints, optimum, tolerance, evaluations, **options):
    """Scale the function and each constraint at random, and minimise or maximise."""
    maximize = bool(random.integers(2))
    unit = 10 ** random.uniform(-6, 6) * (-1 if maximize else 1)
    scaled = {
        name: lambda x, g=g, factor=10 ** random.uniform(-6, 6): factor * g(x)  # noqa: B008
        for name, g in constraints.items()
    }
    options = {"batched": False, "maximize": maximize, "constraints": scaled} | options
    problem = to.Continuous(lambda x: unit * f(x), bounds, **options)
    return Case(problem, unit * optimum, abs(unit) * tolerance, evaluations)


def linear(random):
    """A linear programme of up to 40 variables, whose optimum is a corner."""
    size = random.integers(2, 41)
    rows, cost = random.normal(size=(2 * size, size)), random.normal(size=size)
    limits = rows @ random.uniform(-3, 3, size) + random.uniform(0.1, 1, len(rows))
    constraints = {
        "even": lambda x: rows[::2] @ x - limits[::2],
        "odd": lambda x: rows[1::2] @ x - limits[1::2],
    }
    optimum = linprog(cost, rows, limits, bounds=(-5, 5)).fun
    return in_any_units(random, cost.dot, [(-5, 5)] * size, constraints, optimum, 1e-5, 300 * size)


def ball(random):
    """A slope over a small ball, in PyTorch."""
    size, radius = random.integers(2, 31), random.uniform(0.1, 2)
    slope, centre = torch.from_numpy(random.uniform(-2, 2, (2, size)))
    constraints = {"ball": lambda x: (x - centre).square().sum(1) - radius**2}
    optimum, bounds = float(slope @ centre - radius * slope.norm()), [(-5, 5)] * size
    return in_any_units(
        random, lambda x: x @ slope, bounds, constraints, optimum, 1e-5, 1500, batched=True
    )


def equalities(random):
    """The nearest point on up to three planes, each written as the manual says."""
    size = random.integers(4, 16)
    rows, centre = random.normal(size=(random.integers(1, 4), size)), random.uniform(-1, 1, size)
    totals = rows @ random.uniform(-1, 1, size)
    constraints = {
        str(k): lambda x, k=k: abs(rows[k] @ x - totals[k]) - 1e-6 for k in range(len(rows))
    }
    optimum = np.sum(np.linalg.lstsq(rows, totals - rows @ centre)[0] ** 2)
    return in_any_units(
        random,
        lambda x: np.sum((x - centre) ** 2),
        [(-9, 9)] * size,
        constraints,
        optimum,
        1e-3,
        5000,
    )


def guarded(random):
    """An entropy that raises an error unless the variables are in order and their sum is small."""
    size = random.integers(2, 9)
    weights = random.uniform(0.5, 2, size)

    def gaps(x):
        return np.diff(x, prepend=0)

    def f(x):
        if x[-1] > 1:
            raise ArithmeticError
        return -sum(w * math.log(gap) for w, gap in zip(weights, gaps(x), strict=True))

    constraints = {"order": lambda x: 1e-9 - gaps(x), "last": lambda x: x[-1] - 1}
    optimum = -weights @ np.log(weights / weights.sum())
    return in_any_units(random, f, [(0, 3)] * size, constraints, optimum, 1e-3, 5000)


def whole_numbers(random):
    """Integers under an equality of whole or decimal weights, against every possible point."""
    size, decimals = 6, bool(random.integers(2))
    weights, cost = random.integers(5, 100, size), random.integers(5, 60, size)
    total, bend = weights @ random.integers(0, 8, size), random.choice([0, 3])
    unit, slack = (0.1, 1e-9) if decimals else (1, 0)

    def f(x):
        return x @ cost + bend * ((x - 3) ** 2).sum(-1)

    every = np.indices([8] * size).reshape(size, -1).T
    constraints = {"total": lambda x: abs(unit * weights @ x - unit * total) - slack}
    optimum = f(every[every @ weights == total]).min()
    return in_any_units(
        random, f, [(0, 7)] * size, constraints, optimum, 0.5, 5000, integrality=True
    )


def mixed(random):
    """Machines that are each off, or on between two loads, and that must meet a demand exactly."""
    size = 4
    fixed, rate, most = random.uniform(1, 9, (3, size))
    demand = random.uniform(0.3, 0.8) * most.sum()
    constraints = {
        "loads": lambda x: (
            np.r_[x[size:] - most * x[:size], 0.2 * most * x[:size] - x[size:]] - 1e-9
        ),
        "demand": lambda x: abs(x[size:].sum() - demand) - 1e-6,
    }
    plans = [
        (on, linprog(rate, A_eq=[[1] * size], b_eq=[demand], bounds=np.outer(most * on, [0.2, 1])))
        for on in itertools.product((0, 1), repeat=size)
    ]
    optimum = min(fixed @ on + plan.fun for on, plan in plans if plan.success)
    bounds, whole = [(0, 1)] * size + [(0, 9)] * size, [1] * size + [0] * size
    f = np.r_[fixed, rate].dot
    return in_any_units(random, f, bounds, constraints, optimum, 1e-3, 5000, integrality=whole)


FAMILIES = {f.__name__: f for f in (linear, ball, equalities, guarded, whole_numbers, mixed)}


def solve(name, seed):
    """Return the result on a family's problem, and whether it is feasible and at the optimum."""
    problem, optimum, tolerance, evaluations = FAMILIES[name](np.random.default_rng(seed))
    target = optimum + problem.sign * tolerance
    result = to.anneal(problem, evaluations=evaluations, target=target, seed=seed, device="cpu")
    return result, result.feasible and abs(result.value - optimum) <= 1.001 * tolerance


def main(count=200, first_seed=100):
    for name in FAMILIES:
        runs = {seed: solve(name, seed) for seed in range(first_seed, first_seed + count)}
        usual = np.median([result.evaluations for result, _ in runs.values()])
        misses = [seed for seed, (_, is_solved) in runs.items() if not is_solved]
        print(f"{name}: a median of {usual:.0f} evaluations; missed {misses}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
