"""These tests check what the components find, what it costs, and when they stop."""

import math
import signal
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
    assert result.details["components"]["CMA-ES"]["evaluations"] > 0.9 * result.evaluations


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


def test_basin_hopping_finds_the_best_cluster():
    problem = to.Continuous(cluster, [(-2, 2)] * 57)
    result = to.anneal(problem, steps=2000, chains=16, target=-72.6597, seed=1, device="cpu")
    best = {name: part["best"] for name, part in result.details["components"].items()}
    assert result.value <= -72.6597
    assert best["basin hopping"] < -72.6 < best["CMA-ES"] - 1
    counts = {name: part["evaluations"] for name, part in result.details["components"].items()}
    assert counts["basin hopping"] > 2 * counts["CMA-ES"]  # the leader gets the larger share


def test_the_chains_temperatures_are_not_misled_by_overlapping_atoms():
    problem = to.Continuous(cluster, [(-2, 2)] * 57)
    result = to.anneal(problem, steps=100, chains=64, strategy="independent", **REPEATABLE)
    assert result.schedule.end < 0.08 < 0.4 < result.schedule.start < 20


def test_a_named_strategy_anneals_chains_and_then_descends():
    problem = to.Continuous(lambda x: rastrigin(x - 3.7), [(-5, 5)] * 3)
    result = to.anneal(problem, steps=400, chains=32, strategy="independent", **REPEATABLE)
    assert np.nanmin(result.history.temperature) < result.schedule.start / 100
    assert result.details["polished"]
    assert result.value < 1e-12


def test_with_no_budget_the_search_ends_once_it_has_long_stopped_gaining():
    result = to.anneal(to.Continuous(bowl, [(-1, 1)] * 2), **REPEATABLE)
    assert (result.stop_reason, result.strategy) == ("converged", "portfolio")
    assert result.value < 1e-20


def test_the_result_holds_several_minima():
    def himmelblau(x):
        return (x[:, 0] ** 2 + x[:, 1] - 11) ** 2 + (x[:, 0] + x[:, 1] ** 2 - 7) ** 2

    result = to.anneal(to.Continuous(himmelblau, [(-5, 5)] * 2), evaluations=8000, **REPEATABLE)
    assert len(result.solutions[result.values < 1e-3].round().unique(dim=0)) == 4


@pytest.mark.filterwarnings("ignore:the chains have not mixed")
@pytest.mark.parametrize(
    "strategy", [None, "independent", "batch", to.strategies.Tempering(exact=True)]
)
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


@pytest.fixture
def now(monkeypatch):
    """A list that holds the time, which only the test advances."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now.append(now.pop() + 1e-6) or now[0])
    return now


SLOW_RUNS = [{}, {"evaluations": 100_000}, {"evaluations": 100_000, "strategy": "independent"}]


@pytest.mark.parametrize("options", SLOW_RUNS)
@pytest.mark.parametrize("constraints", [None, {"sum": sum}])
def test_a_function_that_becomes_slow_ends_on_time(now, options, constraints):
    def slow(x):
        now[0] += 1.0 if now[0] > 0.05 else 0.01
        return rosen(x)

    problem = to.Continuous(slow, [(-3, 3)] * 40, constraints=constraints, batched=False)
    to.anneal(problem, seconds=100, **options | REPEATABLE)
    assert 90 < now[0] <= 102.5


@pytest.mark.parametrize("options", SLOW_RUNS[1:])
@pytest.mark.parametrize("moment", [20, 300])
def test_ctrl_c_acts_within_one_call_of_a_slow_function(now, options, moment):
    def slow(x):
        now[0] += 1.0
        if int(now[0]) == moment:
            signal.raise_signal(signal.SIGINT)
        return rosen(x)

    problem = to.Continuous(slow, [(-3, 3)] * 40, batched=False)
    assert to.anneal(problem, **options | REPEATABLE).stop_reason == "interrupted"
    assert int(now[0]) == moment + 1  # the result evaluates its point


@pytest.mark.parametrize("infinity", [math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize("strategy", [None, "independent"])
def test_no_infinite_value_is_ever_the_best(infinity, maximize, strategy):
    sign = 1 if maximize else -1

    def f(x):
        return (sign * x.prod(1)).where(x.sum(1) <= 1, infinity)

    problem = to.Continuous(f, [(0, 1)] * 2, maximize=maximize)
    result = to.anneal(problem, steps=100, chains=16, strategy=strategy, **REPEATABLE)
    assert result.value == pytest.approx(sign * 0.25, abs=2e-3)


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
@pytest.mark.parametrize("strategy", [None, "independent"])
def test_an_allowed_simplex_or_order_is_found(allowed, strategy):
    problem = to.Continuous(lambda x: bowl(x).where(allowed(x), math.inf), [(0, 1)] * 15)
    result = to.anneal(problem, evaluations=300, strategy=strategy, **REPEATABLE)
    assert allowed(result.solution[None])


def test_an_allowed_region_that_is_never_found_is_refused_with_the_remedies():
    problem = to.Continuous(lambda x: bowl(x).where(bowl(x) < 1e-9, math.inf), [(0, 1)] * 9)
    with pytest.raises(to.InputError, match=r"constraints=.*initial="):
        to.anneal(problem, evaluations=200, **REPEATABLE)
    assert to.anneal(problem, evaluations=200, initial=[0.3] * 9, **REPEATABLE).value == 0


def test_a_function_that_a_callback_changes_is_followed():
    centre = torch.zeros(2)

    def shift(record):
        centre.fill_(0.5 * (record.steps > 50))

    problem = to.Continuous(lambda x: bowl(x - centre), [(-1, 1)] * 2)
    result = to.anneal(problem, steps=150, chains=16, callback=shift, **REPEATABLE)
    assert result.solution.tolist() == pytest.approx([0.8, 0.8])
