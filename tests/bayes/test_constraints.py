"""Constraint functions, sparse mixtures, and uniform points within constraints."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from tests.bayes.examples import SQUARE, stream
from torchopt import BayesOptimizer, InputError
from torchopt.bayes import Conditional, Linear, Mixture, Ordinal, Real
from torchopt.bayes.space import Space
from torchopt.bayes.space.region import Region

SIX = dict.fromkeys("abcdef", (0, 1))


def sample(space, constraints, count=1000, device="cpu", **held):
    region = Region(Space(space, constraints), torch.device(device), held=held)
    return pd.DataFrame(region.space.decode_rows(region.sample(count, stream()), held))


@pytest.mark.parametrize(
    ("constraint", "law"),
    [
        (Mixture(SIX), stats.beta(1, 5)),
        (Linear(dict.fromkeys(SIX, 1), 0.999, 1), stats.beta(1, 5)),
        (Linear(dict.fromkeys(SIX, 1), high=1), stats.beta(1, 6)),
        (lambda a, b: a + b - 1, stats.beta(1, 2)),
    ],
    ids=["simplex", "slab", "corner", "function"],
)
def test_samples_are_uniform_within_a_constraint(constraint, law, device):
    table = sample(SIX, [constraint], device=device)
    assert stats.kstest(table["a"], law.cdf).statistic < 0.07
    assert (table.min(axis=1) < 1e-9).mean() < 0.01


def test_samples_stay_uniform_in_the_logarithm_under_a_constraint():
    table = sample(
        dict.fromkeys("ab", Real(1e-6, 1, log=True)), [Linear({"a": 1, "b": 1}, high=0.01)]
    )
    assert stats.kstest(np.log10(table["a"]), stats.uniform(-6, 4).cdf).statistic < 0.07


def test_the_initial_design_of_a_mixture_is_uniform():
    table = pd.DataFrame(BayesOptimizer(SIX, constraints=[Mixture(SIX)], seed=0).ask(64))
    assert stats.kstest(table.to_numpy().ravel(), stats.beta(1, 5).cdf).statistic < 0.07
    assert table.min(axis=None) > 1e-9


@pytest.mark.parametrize("share", [(0, 1), Real(0, 1, step=0.05)])
def test_a_sparse_mixture_finds_the_ingredients_that_matter(share, device):
    best = dict.fromkeys(SIX, 0) | {"b": 0.3, "e": 0.7}
    constraints = [Mixture(SIX, at_most=2)]
    optimizer = BayesOptimizer(
        dict.fromkeys(SIX, share), constraints=constraints, budget=18, seed=0, device=device
    )
    found = optimizer.run(lambda **point: math.dist(point.values(), best.values()) ** 2)
    table = optimizer.history[list(SIX)]
    assert (table != 0).sum(axis=1).max() == 2
    assert table.sum(axis=1).tolist() == pytest.approx([1] * 18)
    assert found.point == pytest.approx(best, abs=0.06)


def test_required_and_held_ingredients_count_towards_at_most():
    table = sample(SIX | {"a": (0.1, 0.5)}, [Mixture(SIX, at_most=3)], 200, b=0.2)
    assert ((table[list("cdef")] > 0).sum(axis=1) == 1).all()
    assert (table[list("cdef")] > 0).mean().between(0.1, 0.4).all()


@pytest.mark.parametrize("step", [None, 0.01])
def test_an_optimum_on_a_curved_constraint_is_found_from_inside(step, device):
    space = dict.fromkeys("xyz", Real(0, 1, step=step))
    optimizer = BayesOptimizer(
        space,
        constraints=[lambda x, y, z: x * x + y * y + z * z - 0.36],
        direction="maximize",
        budget=14,
        seed=0,
        device=device,
    )
    best = optimizer.run(lambda x, y, z: x + 2 * y + 2 * z)
    assert optimizer.history.eval("x * x + y * y + z * z - 0.36").max() <= 0
    assert best.value > 1.8 - (0.025 if step else 1e-5)


def test_a_function_is_given_plain_values_of_every_kind_of_parameter():
    def boils(solvent, heat, stirs, grade, dose=0.0):
        assert (type(heat), type(stirs), type(grade)) == (float, int, str)
        return heat + 50 * dose - {"ether": 35, "water": 100}[solvent]

    space = {
        "solvent": ["ether", "water"],
        "heat": Real(10, 200, log=True),
        "stirs": range(5),
        "grade": Ordinal(["low", "high"]),
        "dose": Conditional((0, 1), when={"solvent": "water"}),
    }
    optimizer = BayesOptimizer(space, constraints=[boils], direction="maximize", budget=8, seed=0)
    assert optimizer.run(lambda heat, **_: heat).value > 80
    assert all(boils(**trial.point) <= 0 for trial in optimizer.trials)


def test_a_tiny_region_is_found_and_a_mixture_keeps_its_sum_in_it():
    def distance(a, b, **_):
        return math.hypot(a - 0.2, b - 0.3) - 0.003

    table = sample(SIX, [Mixture(SIX), distance], 100)
    assert max(distance(**row) for row in table.to_dict("records")) <= 0
    assert table.sum(axis=1).tolist() == pytest.approx([1] * 100)
    assert table["a"].nunique() > 50


@pytest.mark.parametrize("limit", [Linear({"x": 1, "y": 1}, high=1), lambda x, y: x + y - 1])
def test_a_run_that_breaks_a_constraint_is_recommended_only_if_that_is_rounding(limit):
    optimizer = BayesOptimizer(SQUARE, constraints=[limit], direction="maximize", noise=0)
    for x, y in (0.1, 0.2), (0.6, 0.1), (0.34, 0.67), (0.9, 0.8):
        optimizer.tell({"x": x, "y": y}, x + y)
    assert optimizer.recommend().point == {"x": 0.34, "y": 0.67}


def test_a_function_filters_candidates():
    pool = [{"x": x, "y": y} for x in range(4) for y in range(4)]
    points = BayesOptimizer(candidates=pool, constraints=[lambda x, y: 6 - x * y]).ask(3)
    assert sorted(tuple(point.values()) for point in points) == [(2, 3), (3, 2), (3, 3)]


def test_an_integer_program_finds_a_point_that_rounding_misses():
    """Each equation has one solution, which one draw in 97 rounds to."""
    space = {f"{digit}{i}": range(97) for i in range(4) for digit in "ab"}
    constraints = [Linear({f"a{i}": 1, f"b{i}": 97}, 4000 + i, 4000 + i) for i in range(4)]
    point = BayesOptimizer(space, constraints=constraints).ask()
    assert [(point[f"b{i}"], point[f"a{i}"]) for i in range(4)] == [(41, 23 + i) for i in range(4)]


@pytest.mark.parametrize(
    ("space", "constraint", "message"),
    [
        (SQUARE, lambda x, y: x * y <= 4, "gave True; it must give a number"),
        (SQUARE, lambda x: math.nan, "gave NaN at"),
        (SQUARE, lambda x: None, "must be one number"),
        (SQUARE, lambda point: 0, "'point'; expected one of x, y"),
        (SQUARE, lambda x: 2 - x, "no point of the space satisfies: <lambda> <= 0"),
        (SQUARE, "x + y <= 1", "Linear, Mixture or a function"),
        (SQUARE | {"z": Conditional((0, 1), {"x": (0, 0.5)})}, lambda z: z, "a default"),
        (dict.fromkeys("xy", (0.1, 1)), Mixture(["x", "y"], at_most=1), "start above 0"),
        (dict.fromkeys("xy", (-1, 1)), Mixture(["x", "y"], at_most=1), "below 0"),
        (dict.fromkeys("xy", (0, 0.6)), Mixture(["x", "y"], at_most=1), "at most 1 above 0"),
    ],
)
def test_a_bad_constraint_is_refused_at_once(space, constraint, message):
    with pytest.raises(InputError, match=message):
        BayesOptimizer(space, constraints=[constraint])
