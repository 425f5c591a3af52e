"""What the components find, what it costs, and when they stop."""

import math
import time

import numpy as np
import pytest
import torch
from scipy.optimize import rosen

import torchopt as to
from tests.annealing.tensor.examples import rastrigin
from tests.problems.continuous.test_problem import bowl, turned

REPEATABLE = {"seed": 0, "device": "cpu"}


class Counted:
    def __init__(self, f, batched=True):
        self.f, self.batched, self.values = f, batched, []

    def __call__(self, x):
        value = self.f(x)
        self.values += value.tolist() if self.batched else [value]
        return value


def ellipsoid(size):
    return turned(lambda x: (x * torch.logspace(0, 3, size)).square().sum(1), size)


def cluster(x):
    atoms = x.view(len(x), -1, 3)
    first, second = torch.triu_indices(atoms.shape[1], atoms.shape[1], 1)
    sixths = (atoms[:, first] - atoms[:, second]).square().sum(-1) ** -3
    return 4 * (sixths * sixths - sixths).sum(1)


def test_cma_es_follows_a_valley_in_few_evaluations():
    problem = to.Continuous(ellipsoid(10), [(-5, 5)] * 10, polish=False)
    result = to.anneal(problem, evaluations=7000, target=1e-8, **REPEATABLE)
    assert result.details["components"]["CMA-ES"]["best"] <= 1e-8


def test_autograd_follows_a_valley_in_many_dimensions(device):
    size = 50
    scales = torch.logspace(0, 3, size, device=device)
    valley = turned(lambda x: (x * scales).square().sum(1), size, device)
    problem = to.Continuous(valley, [(-5, 5)] * size)
    result = to.anneal(problem, evaluations=2000, target=1e-8, seed=0, device=device)
    assert result.stop_reason == "target"


def test_differences_follow_a_numpy_function_with_arguments():
    problem = to.Continuous(
        lambda x, shift: rosen(x - shift), [(-3, 3)] * 3, batched=False, args=(0.5,)
    )
    result = to.anneal(problem, evaluations=800, target=1e-10, **REPEATABLE)
    assert result.details["components"]["local descent"]["best"] <= 1e-10
    assert result.solution.tolist() == pytest.approx([1.5] * 3, abs=1e-4)


def test_coordinate_search_settles_variables_that_do_not_interact():
    problem = to.Continuous(lambda x: rastrigin(x - 3.7), [(-5, 5)] * 20)
    result = to.anneal(problem, evaluations=20_000, target=1e-8, **REPEATABLE)
    assert result.stop_reason == "target"
    assert result.details["components"]["CMA-ES"]["best"] > 1


def test_basin_hopping_finds_a_cluster_at_temperatures_that_overlaps_do_not_mislead():
    problem = to.Continuous(cluster, [(-2, 2)] * 57)
    result = to.anneal(problem, steps=2000, chains=16, target=-72.6597, **REPEATABLE)
    best = {name: part["best"] for name, part in result.details["components"].items()}
    assert result.value <= -72.6597
    assert best["basin hopping"] < min(best["CMA-ES"], best["annealed chains"]) - 1
    assert result.schedule.end < 0.08 < 0.4 < result.schedule.start < 20


def test_the_result_holds_several_minima():
    def himmelblau(x):
        return (x[:, 0] ** 2 + x[:, 1] - 11) ** 2 + (x[:, 0] + x[:, 1] ** 2 - 7) ** 2

    result = to.anneal(to.Continuous(himmelblau, [(-5, 5)] * 2), evaluations=8000, **REPEATABLE)
    assert len(result.solutions[result.values < 1e-3].round().unique(dim=0)) == 4


@pytest.mark.filterwarnings("ignore:the chains have not mixed")
@pytest.mark.parametrize("strategy", ["independent", "batch", to.strategies.Tempering(exact=True)])
@pytest.mark.parametrize("initial", [None, [[1.0, 1.0, 1.0]] * 3])
def test_every_evaluation_is_counted_and_none_is_over_the_budget(strategy, initial):
    f = Counted(rastrigin)
    options = {"strategy": strategy, "initial": initial} | REPEATABLE
    result = to.anneal(to.Continuous(f, [(-5, 5)] * 3), evaluations=700, **options)
    assert 650 < result.evaluations == len(f.values) <= 700
    assert result.stop_reason == "evaluations"


def test_differences_are_left_out_when_the_budget_holds_few():
    problem = to.Continuous(lambda x: np.square(x.numpy()).sum(1), [(-1, 2)] * 300)
    parts = to.anneal(problem, evaluations=400, **REPEATABLE).details["components"]
    assert parts["local descent"]["evaluations"] + parts["basin hopping"]["evaluations"] == 1


def test_too_few_evaluations_are_refused():
    with pytest.raises(to.InputError, match="evaluations=10 are too few"):
        to.anneal(to.Continuous(bowl, [(0, 1)]), evaluations=10)


def test_a_target_stops_the_search_within_one_batch():
    f = Counted(rosen, batched=False)
    problem = to.Continuous(f, [(-3, 3)] * 4, batched=False)
    result = to.anneal(problem, steps=10**6, chains=16, target=1e-3, **REPEATABLE)
    assert result.evaluations == len(f.values) <= np.argmax(np.array(f.values) <= 1e-3) + 18


def test_a_slow_function_ends_on_time(monkeypatch):
    now = [0.0]

    def slow(x):
        now[0] += 1.0
        return rosen(x)

    monkeypatch.setattr(time, "perf_counter", lambda: now.append(now.pop() + 1e-6) or now[0])
    problem = to.Continuous(slow, [(-3, 3)] * 40, batched=False)
    to.anneal(problem, seconds=100, **REPEATABLE)
    assert 90 < now[0] <= 100.5


@pytest.mark.parametrize("batched", [True, False])
def test_integers_are_whole_at_every_call_and_the_best_are_found(batched):
    centre = np.array([2.4, -3.6, 0.7, 0.123, -1.5])

    def f(x):
        assert (x[..., :3] % 1 == 0).all()
        gaps = x - (torch.from_numpy(centre) if batched else centre)
        return (gaps**2).sum(-1) + (gaps[..., 0] - gaps[..., 3]) ** 2

    bounds = [(-9, 9), (-9.5, 9), (0, 1), (-9, 9), (-9, 9)]
    problem = to.Continuous(f, bounds, integrality=[1, 1, 1, 0, 0], batched=batched)
    result = to.anneal(problem, evaluations=2500, **REPEATABLE)
    assert result.solution.tolist() == pytest.approx([2, -4, 1, -0.077, -1.5], abs=1e-6)


def test_a_tiny_ball_outside_which_all_is_infinite_is_searched():
    def f(x):
        return x.sum(1).where(x.square().sum(1) <= 1, math.inf)

    result = to.anneal(to.Continuous(f, [(-2, 2)] * 10), evaluations=6000, **REPEATABLE)
    assert result.value == pytest.approx(-math.sqrt(10), abs=1e-3)


@pytest.mark.parametrize("allowed", [lambda x: x.sum(1) <= 1, lambda x: (x.diff() < 0).all(1)])
def test_a_simplex_and_an_order_are_found(allowed):
    problem = to.Continuous(lambda x: bowl(x).where(allowed(x), math.inf), [(0, 1)] * 15)
    assert allowed(to.anneal(problem, evaluations=300, **REPEATABLE).solution[None])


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


def test_a_function_that_a_callback_changes_is_followed():
    centre = torch.zeros(2)

    def shift(record):
        centre.fill_(0.5 * (record.steps > 50))

    problem = to.Continuous(lambda x: bowl(x - centre), [(-1, 1)] * 2)
    result = to.anneal(problem, steps=150, chains=16, callback=shift, **REPEATABLE)
    assert result.solution.tolist() == pytest.approx([0.8, 0.8])


def test_a_resumed_search_with_constraints_and_integers_ends_as_if_left_alone(tmp_path):
    constraints = {"sum": lambda x: 1.5 - x.sum(1)}
    problem = to.Continuous(
        rastrigin, [(-5, 5)] * 3, integrality=[1, 0, 0], constraints=constraints
    )
    options = {"evaluations": 1500, "checkpoint": tmp_path / "run"} | REPEATABLE
    to.anneal(problem, callback=lambda record: record.steps > 150, **options)
    resumed, whole = (
        to.anneal(problem, **options),
        to.anneal(problem, **options | {"checkpoint": None}),
    )
    assert resumed.solutions.equal(whole.solutions)
    assert resumed.evaluations == whole.evaluations
