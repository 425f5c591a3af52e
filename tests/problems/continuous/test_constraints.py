"""These tests check searches under constraints, on known problems and on random families."""

import math
import os

import numpy as np
import pytest
import torch

import torchopt as to
from tests.problems.continuous import families
from torchopt.problems.continuous.components import constrained, highs

REPEATABLE = {"seed": 0, "device": "cpu"}


@pytest.mark.parametrize("family", families.FAMILIES)
@pytest.mark.parametrize("seed", range(6))
def test_a_random_problem_is_solved_in_any_units(family, seed):
    assert families.solve(family, seed)[1]


@pytest.mark.parametrize(("most", "evaluations", "gap"), [(100, 3000, 1e-6), (99, 25_000, 1)])
def test_either_solver_reaches_a_corner_in_many_variables(most, evaluations, gap, monkeypatch):
    monkeypatch.setattr(constrained, "MOST_UNTIMED", most)
    size = 100
    chain = {"floor": lambda x: -30 - x - np.roll(x, 1)}
    problem = to.Continuous(np.sum, [(-50, 50)] * size, constraints=chain, batched=False)
    result = to.anneal(problem, evaluations=evaluations, target=-15 * size + gap, **REPEATABLE)
    assert result.details["components"]["local descent"]["best"] <= -15 * size + gap


def test_integers_under_an_equality_reach_the_optimum():
    size = np.array([53, 17, 88, 41, 29, 74, 95, 36, 62, 23])
    price = np.array([31, 44, 12, 57, 9, 48, 26, 39, 15, 52])
    exact = {"exact": lambda x: abs(size @ x - 4817)}
    problem = to.Continuous(
        price.dot, [(0, 20)] * 10, integrality=True, constraints=exact, batched=False
    )
    assert to.anneal(problem, evaluations=500, **REPEATABLE).value == 1060


def test_only_the_debugging_line_of_highs_is_removed_from_standard_output(monkeypatch, capfd):
    monkeypatch.setattr(highs, "milp", lambda text: os.write(1, text))
    highs.quiet_milp(b"HighsMipSolverData::transformNewIntegerFeasibleSolution\nmine\n")
    os.write(1, b"later\n")
    assert capfd.readouterr().out == "mine\nlater\n"


def logarithm(x):
    return x[0] - x[1] - math.log(x[0] - x[1]) + (x[1] - 0.5) ** 2


def root(x):
    return x[0] - x[1] + 2 - 2 * float(x[0] - x[1]) ** 0.5 + (x[1] - 0.5) ** 2


def cholesky(x):
    gap = x[:, 0] - x[:, 1]
    return (
        gap - 2 * torch.linalg.cholesky(gap[:, None, None]).log().flatten() + (x[:, 1] - 0.5) ** 2
    )


@pytest.mark.parametrize("f", [logarithm, root, cholesky])
@pytest.mark.parametrize("strategy", [None, "independent"])
def test_the_function_may_fail_where_a_constraint_is_broken(f, strategy, tmp_path):
    order = {"order": lambda x: x[..., 1] - x[..., 0] + 1e-3}
    problem = to.Continuous(f, [(0, 3)] * 2, constraints=order, batched=f is cholesky)
    options = {"strategy": strategy, "checkpoint": tmp_path / "run"} | REPEATABLE
    assert to.anneal(problem, evaluations=600, **options).value == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("batched", [True, False])
def test_an_error_at_a_feasible_point_reaches_the_caller(batched):
    def f(x):
        if (x[..., 0] < 0.001).any():
            raise KeyError("mine")
        return x[..., 0]

    half = {"half": lambda x: x[..., 0] - 0.5}
    with pytest.raises(KeyError, match="mine"):
        to.anneal(to.Continuous(f, [(0, 1)], constraints=half, batched=batched), **REPEATABLE)


def test_a_function_that_fails_everywhere_names_the_broken_constraint():
    never = {"never": lambda x: 1 + x[0]}
    problem = to.Continuous(lambda x: math.log(-1), [(0, 1)], constraints=never, batched=False)
    with pytest.raises(to.InputError, match=r"f failed .* breaks the constraint 'never'"):
        to.anneal(problem, evaluations=200, **REPEATABLE)


def test_constraints_are_met_at_their_corner(device):
    constraints = {"ball": lambda x: x.square().sum(1) - 1, "floor": lambda x: -0.1 - x[:, :2]}
    problem = to.Continuous(lambda x: x.sum(1), [(-2, 9)] * 10, constraints=constraints)
    result = to.anneal(problem, evaluations=2000, seed=0, device=device)
    assert result.feasible
    assert result.value == pytest.approx(-0.2 - math.sqrt(8 * 0.98), abs=1e-8)


def test_an_integer_and_the_constraints_that_bind_it_move_together():
    def cost(x):  # of a pressure vessel, with plates in sixteenths of an inch
        shell, head, radius, length = x[0] / 16, x[1] / 16, x[2], x[3]
        material = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
        return material + shell**2 * (3.1661 * length + 19.84 * radius)

    constraints = {
        "plates": lambda x: np.array([0.0193, 0.00954]) * x[2] - x[:2] / 16,
        "volume": lambda x: 1296000 - np.pi * x[2] ** 2 * (x[3] + 4 / 3 * x[2]),
    }
    bounds, integrality = [(1, 99)] * 2 + [(10, 200)] * 2, [1, 1, 0, 0]
    problem = to.Continuous(
        cost, bounds, integrality=integrality, constraints=constraints, batched=False
    )
    result = to.anneal(problem, evaluations=20_000, target=6059.7144, **REPEATABLE)
    assert result.value == pytest.approx(6059.7143, abs=1e-3)


def test_true_is_a_violation_and_the_least_is_returned_when_nothing_is_feasible():
    def solve(g):
        problem = to.Continuous(sum, [(0, 1)] * 2, constraints={"g": g}, batched=False)
        return to.anneal(problem, evaluations=2000, **REPEATABLE)

    assert solve(lambda x: x < 0.25).value == pytest.approx(0.5, abs=1e-6)
    result = solve(lambda x: 3 - sum(x))
    assert (result.feasible, result.violations, result.value) == (False, {"g": 1.0}, 2.0)
