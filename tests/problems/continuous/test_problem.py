import copy
import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import Bounds, rosen
from scipy.stats import chisquare, kstest, truncnorm
from torch import nn

import torchopt as to
from tests.annealing.tensor.examples import advance, couplings, open_chains, rastrigin
from torchopt.problems.continuous.components.gaussian import Gaussian

QUICK = {"steps": 60, "chains": 32, "seed": 0}


def bowl(x):
    return (x - 0.3).square().sum(1)


def turned(f, size, device="cpu"):
    rotation = torch.linalg.qr(couplings(size) + couplings(size, 1).T)[0].to(device)
    return lambda x: f((x - 1.5) @ rotation)


def test_a_rotated_rugged_function_is_solved(device):
    problem = to.Continuous(turned(rastrigin, 6, device), [(-5, 5)] * 6)
    result = to.anneal(problem, steps=300, chains=1024, target=1e-10, seed=0, device=device)
    assert result.value < 1e-9
    assert result.solution.tolist() == pytest.approx([1.5] * 6, abs=1e-5)


def test_scale_and_correlation_are_learnt_without_gradients():
    valley = turned(lambda x: (x * torch.logspace(0, 3, 6)).square().sum(1), 6)
    problem = to.Continuous(valley, [(-5, 5)] * 6, polish=False)
    result = to.anneal(problem, steps=200, chains=32, seed=0, device="cpu")
    assert result.value < 1e-12
    assert not result.details["polished"]


def test_cma_es_learns_only_a_diagonal_in_many_dimensions():
    problem = to.Continuous(bowl, [(-5, 5)] * 400, polish=False)
    result = to.anneal(problem, steps=100, chains=64, seed=0, device="cpu")
    assert result.details["components"]["CMA-ES"]["best"] < result.history.best[0] / 20
    assert Gaussian.around(np.zeros(400), np.ones(400), np.zeros(0, int), 20).factor.size == 400


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("strategy", [None, "independent", to.strategies.Independent(exact=True)])
def test_the_function_is_only_called_within_the_bounds(dtype, strategy):
    bounds = torch.tensor([(0.1, 0.7), (-0.3, 0.1), (0.5, 0.5), (-1e6, 1e6)], dtype=torch.float64)

    def slope(x):
        assert x.dtype == dtype
        assert ((x.double() >= bounds[:, 0]) & (x.double() <= bounds[:, 1])).all()
        return x[:, 0] - x[:, 1] + (x[:, 3] / 1e6) ** 2

    problem = to.Continuous(slope, bounds, dtype=dtype)
    result = to.anneal(problem, strategy=strategy, device="cpu", **QUICK)
    assert result.solution[:3].tolist() == pytest.approx([0.1, 0.1, 0.5], abs=1e-7)


@pytest.mark.parametrize(("unit", "height"), [(1e-9, 1e-20), (1e9, 1e20)])
def test_units_do_not_matter(unit, height):
    problem = to.Continuous(lambda x: height * bowl(x / unit), [(-unit, unit)] * 3)
    assert (to.anneal(problem, **QUICK).solution / unit).tolist() == pytest.approx([0.3] * 3)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_gradients_give_the_last_digits(mode, device):
    with mode():
        result = to.anneal(to.Continuous(bowl, [(-5, 5)] * 20), steps=5, seed=0, device=device)
    assert result.details["components"]["local descent"]["best"] < 1e-15
    assert result.value < 1e-15


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.square(x.numpy() - 0.3).sum(1),
        lambda x: bowl(x.detach()),
        lambda x: (x - 0.3).abs().mul(1e4).floor().sum(1),
        lambda x: bowl(x) + 0 * (x[:, 0] - 0.2).sqrt(),
    ],
)
def test_a_function_with_no_gradient_or_with_gaps_is_minimised(f):
    result = to.anneal(to.Continuous(f, [(-1, 1)] * 2), device="cpu", **QUICK)
    assert result.solution.tolist() == pytest.approx([0.3, 0.3], abs=1e-3)


def test_a_module_is_left_as_it_was(device):
    module = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 1))
    with torch.no_grad():
        module[2].weight.copy_(torch.tensor([[1.0, -2.0, 3.0]]))
    before = copy.deepcopy(module.state_dict())
    result = to.anneal(to.Continuous(module, [(-1, 1)] * 3, maximize=True), device=device, **QUICK)
    assert result.solution.tolist() == [1, -1, 1]
    assert module.training
    assert all(value.equal(before[name]) for name, value in module.state_dict().items())
    assert all(w.grad is None and w.requires_grad and w.is_cpu for w in module.parameters())
    assert result.value == pytest.approx(module.eval()(result.solution[None]).item())


def test_autocast_does_not_change_the_search():
    problem, options = to.Continuous(bowl, [(-1, 1)] * 3), QUICK | {"steps": 20, "device": "cpu"}
    with torch.autocast("cpu"):
        result = to.anneal(problem, **options)
    assert result.solutions.equal(to.anneal(problem, **options).solutions)


def test_the_dtype_is_the_widest_that_the_function_takes():
    single = torch.eye(2)
    for f, dtype in [(bowl, torch.float64), (lambda x: bowl(x @ single), torch.float32)]:
        problem = to.Continuous(f, Bounds([0, 0], [1, 1]))
        assert problem.evaluate([0.3, 1.0]) == pytest.approx(0.49)
        assert to.anneal(problem, steps=1).solution.dtype == dtype


@pytest.mark.parametrize("chains", [1, 2, 11, 12, 13])
def test_any_number_of_chains_searches_from_one_start(chains):
    problem = to.Continuous(bowl, [(-1, 1)], polish=False)
    assert to.anneal(problem, steps=150, chains=chains, seed=0, initial=[-1.0]).value < 0.01


def test_the_best_point_ever_evaluated_is_returned():
    lowest = []

    def f(x):
        lowest.append(float(bowl(x).min()))
        return bowl(x)

    problem = to.Continuous(f, [(-1, 1)] * 8, polish=False)
    result = to.anneal(problem, steps=60, chains=40, seed=0, device="cpu")
    assert result.value == pytest.approx(min(lowest[1:]), rel=1e-12)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ((0, 1), r"one \(low, high\) pair for each dimension"),
        ([], "pair for each dimension"),
        ([(0, 1), (2, 1)], r"bounds\[1\] has its low, 2, above its high, 1"),
        ([(0, math.inf)], r"bounds\[0, 1\] is inf"),
        ([(None, 1)], r"bounds\[0, 0\] is NaN"),
        (pd.DataFrame({"max": [0], "min": [1]}), "its low, 1, above its high, 0"),
    ],
)
def test_bad_bounds_are_named(bounds, message):
    with pytest.raises(to.InputError, match=message):
        to.Continuous(bowl, bounds)


@pytest.mark.parametrize(("given", "message"), [([0, 2], r"\[0, 1\] is 2"), ([0], r"shape \[2\]")])
def test_a_bad_start_is_named(given, message):
    with pytest.raises(to.InputError, match=message):
        to.anneal(to.Continuous(bowl, [(0, 1)] * 2), initial=given)


ENDS = {"width": (0, 1), "count": (2, 9)}


@pytest.mark.parametrize(
    "bounds",
    [
        ENDS,
        pd.DataFrame(ENDS, index=["min", "max"]),
        pd.DataFrame(ENDS, index=["low", "High"]).T[["High", "low"]],
    ],
)
def test_labels_name_the_variables_and_align_other_arguments(bounds):
    integrality = pd.Series({"count": True, "width": False})
    problem = to.Continuous(lambda x: x[:, 0] - 2 * x[:, 1], bounds, integrality=integrality)
    assert problem.evaluate(pd.Series({"count": 3, "width": 0.5})) == -5.5
    assert problem.evaluate({"count": 3, "width": 0.5}) == -5.5
    assert to.anneal(problem, steps=20, chains=8, seed=0).labelled == {"width": 0, "count": 9}


def test_exact_moves_sample_integers_uniformly_and_count_them():
    problem = to.Continuous(lambda x: 0 * x[:, 0], [(0, 1), (-0.5, 4.7)], integrality=True)
    engine, population = open_chains(problem, 2000, exact=True)
    advance(engine, population, 48)
    cells = (population.states @ torch.tensor([5.0, 1.0]).double()).unique(return_counts=True)
    assert cells[0].tolist() == list(range(10))
    assert chisquare(cells[1]).pvalue > 1e-3
    assert problem.log_solution_count() == pytest.approx(math.log(10))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"integrality": [True, False, True]}, "for each of the 2 variables"),
        ({"integrality": [2, 0]}, "True or False"),
        ({"integrality": [False, True]}, r"bounds\[1\], from 0.2 to 0.8, hold no integer"),
    ],
)
def test_bad_integrality_is_named(options, message):
    with pytest.raises(to.InputError, match=message):
        to.Continuous(bowl, [(0, 1), (0.2, 0.8)], **options)


@pytest.mark.parametrize("f", [rosen, lambda x: x[0] ** 2 + math.sin(x[1]), lambda x: x @ x])
def test_a_function_of_one_point_gets_an_error_that_names_the_option(f):
    with pytest.raises(to.InputError, match="batched=False"):
        to.anneal(to.Continuous(f, [(-1, 1)] * 3), steps=1)


@pytest.mark.parametrize("exact", [True, False])
def test_only_exact_moves_sample_a_gaussian_cut_by_the_box(exact, device):
    problem = to.Continuous(lambda x: x.square().sum(1) / 2, [(-0.5, 4), (-20, 20)], polish=False)
    engine, population = open_chains(problem, 2000, device, exact)
    engine.adapting = True
    advance(engine, population, 64)
    engine.adapting, memory = False, copy.deepcopy(engine.memory)
    advance(engine, population, 160, first=64)
    assert all(memory[name].equal(engine.memory[name]) for name in memory if exact)
    columns = zip(population.states.cpu().T, problem.bounds, strict=True)
    fits = [kstest(column, truncnorm(*ends).cdf).pvalue > 1e-3 for column, ends in columns]
    assert all(fits) == exact
