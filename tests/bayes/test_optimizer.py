import copy
import math

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.models import SingleTaskGP
from gpytorch.kernels import MaternKernel, RQKernel
from scipy.spatial.distance import pdist

from tests.bayes.examples import BRANIN_BOX, BRANIN_MINIMUM, SQUARE, bowl, branin, uniform
from torchopt import BayesOptimizer, InputError
from torchopt.bayes import Real


def told(count=8, function=branin, space=BRANIN_BOX, **options):
    """Return an optimiser that has seen `function` at random points of `space`."""
    optimizer = BayesOptimizer(space, **{"seed": 0} | options)
    for row in uniform(count, len(space)).tolist():
        point = {n: a + (b - a) * u for (n, (a, b)), u in zip(space.items(), row, strict=True)}
        optimizer.tell(point, function(**point))
    return optimizer


def array(points):
    return np.array([list(point.values()) for point in points])


@pytest.mark.parametrize("criterion", ["lookahead", "ei"])
def test_branin_is_solved(criterion, device):
    optimizer = BayesOptimizer(BRANIN_BOX, budget=35, criterion=criterion, seed=1, device=device)
    best = optimizer.run(branin)
    assert best.value == branin(**best.point) == optimizer.history["value"].min()
    assert best.value - BRANIN_MINIMUM < 1e-3
    assert len(optimizer.history) == 35


def test_maximising_mirrors_minimising():
    assert told(function=lambda x, y: -branin(x, y), direction="maximize").ask() == told().ask()


def test_only_the_last_evaluation_of_a_budget_uses_ei():
    def ask(budget):
        return told(criterion="two_step_ei", budget=budget).ask()

    assert ask(10) == ask(None) != ask(9) == told(criterion="ei").ask()


def test_the_start_fills_the_space():
    points = array(BayesOptimizer(SQUARE, seed=3).ask(16))
    assert len(np.unique((4 * points).astype(int), axis=0)) == 16


def test_global_state_is_neither_used_nor_touched():
    expected, state = told().ask(), torch.get_rng_state()
    with torch.inference_mode():
        assert told().ask() == expected
    assert torch.equal(state, torch.get_rng_state())


def test_a_copy_goes_its_own_way():
    optimizer = told()
    assert copy.deepcopy(optimizer).ask() == optimizer.ask()
    assert len(optimizer.pending) == 1


def test_pending_points_are_different_and_useful():
    optimizer = told(12, bowl, SQUARE)
    points = [optimizer.ask(), optimizer.ask(), *optimizer.ask(2)]
    assert pdist(array(points)).min() > 0.1
    assert np.median([bowl(**point) for point in points]) < optimizer.history["value"].median()


def test_results_come_in_any_order_and_may_be_rounded():
    optimizer = BayesOptimizer(SQUARE, seed=0)
    first, second, third = optimizer.ask(3)
    optimizer.tell(third, np.float32(3))
    optimizer.tell({name: round(value, 2) for name, value in first.items()}, torch.tensor([1.0]))
    assert optimizer.pending == [second]
    optimizer.cancel(second)
    assert optimizer.history["value"].tolist() == [1, 3]


def test_a_history_can_be_told_in_bulk(tmp_path):
    source = told(6)
    source.tell({"x": 1, "y": 1}, math.nan)
    source.ask()
    source.history.to_csv(tmp_path / "runs.csv")
    for table in (source.history, source.history.to_dict("list"), tmp_path / "runs.csv"):
        other = BayesOptimizer(BRANIN_BOX)
        other.tell_table(table)
        columns = ["x", "y", "value", "status"]
        pd.testing.assert_frame_equal(other.history[columns], source.history[columns])


def test_a_bad_table_records_nothing():
    optimizer = BayesOptimizer(SQUARE)
    with pytest.raises(InputError, match=r"row 2.*'y'"):
        optimizer.tell_table([{"x": 0, "y": 0, "value": 1}, {"x": 0, "value": 1}])
    assert not optimizer.trials


@pytest.mark.parametrize("noise", [None, 0.05])
def test_with_noise_the_recommendation_ignores_a_lucky_run(noise):
    rng = np.random.default_rng(0)
    optimizer = told(60, lambda x, y: bowl(x, y) + 0.05 * rng.normal(), SQUARE, noise=noise)
    optimizer.tell({"x": 0.6, "y": 0.7}, optimizer.best.value - 0.01)
    point, _, low, high = optimizer.recommend()
    assert optimizer.best.point == {"x": 0.6, "y": 0.7}
    assert bowl(**point) < 0.03
    assert low < bowl(**point) < high < low + 0.12


def test_intervals_hold_the_truth_when_few_points_cannot_prove_their_noise():
    rng, held = np.random.default_rng(0), []
    for count in [10, 14, 20] * 6:
        table = pd.DataFrame(rng.random((count + 30, 2)), columns=["x", "y"])
        truth = bowl(table["x"], table["y"])
        optimizer = BayesOptimizer(SQUARE)
        optimizer.tell_table(table.assign(value=truth + 0.03 * rng.normal(size=len(table)))[:count])
        (_, low, high), best = optimizer.predict(table), optimizer.recommend()
        inside = (low < truth) & (truth < high)
        held.append(
            [best.low < bowl(**best.point) < best.high, inside[:count].mean(), inside.mean()]
        )
        assert np.median(high - low) < np.ptp(truth)
    assert (np.mean(held, 0) >= 0.88).all()


def test_without_noise_a_converged_search_is_sure_of_its_best_point():
    optimizer = BayesOptimizer(SQUARE, criterion="ei", budget=18, seed=0)
    best, (point, _, low, high) = optimizer.run(bowl), optimizer.recommend()
    assert point == best.point
    assert low <= best.value <= high < low + 1e-3


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_predictions_are_in_the_users_units(direction):
    optimizer = told(40, direction=direction)
    table = told(140).history[40:]
    mean, low, high = optimizer.predict(table)
    assert np.median(abs(mean - table["value"])) < 1
    assert np.mean((low < table["value"]) & (table["value"] < high)) > 0.85
    assert optimizer.predict(optimizer.best.point).mean == pytest.approx(optimizer.best.value, 0.01)


def test_given_hyperparameters_reach_the_botorch_model():
    optimizer = told(kernel="matern32", lengthscale={"x": 0.2}, signal=50.0)
    kernel = optimizer.model.covar_module.base_kernel
    assert (kernel.nu, kernel.lengthscale[0, 0].item()) == pytest.approx((1.5, 0.2))
    far = optimizer.predict({"x": 1e4, "y": 0})
    assert far.high - far.low == pytest.approx(2 * 1.96 * 50, rel=1e-3)


def test_the_choice_comes_from_gpytorchs_kernel(monkeypatch):
    expected, forward = told().ask(), MaternKernel.forward
    monkeypatch.setattr(MaternKernel, "forward", lambda *a, **k: forward(*a, **k) ** 8)
    assert told().ask() != pytest.approx(expected, abs=0.01)


def test_a_model_of_ones_own_is_built_on_the_cube_and_believed():
    def build(X, Y):
        seen.append((X, Y))
        return SingleTaskGP(X, Y, covar_module=RQKernel().double())

    seen, optimizer = [], told(model=build, criterion="ei")
    point, (X, Y) = optimizer.ask(), seen[0]
    assert torch.allclose(X, uniform(8, 2))
    assert (-Y[:, 0]).tolist() == optimizer.history["value"].tolist()[:8]
    unit, model = optimizer._campaign.space.encode([point]), build(X, Y)
    assert optimizer.predict(point).mean == pytest.approx(-model.posterior(unit).mean.item())
    log_ei = LogExpectedImprovement(model, model.posterior(X).mean.max())
    assert log_ei(unit[None]) > log_ei(uniform(2000, 1, 2)).max() - 1e-3


@pytest.mark.parametrize("space", [SQUARE, dict.fromkeys("xy", Real(0, 1, step=0.02))])
@pytest.mark.parametrize("convert", [torch.Tensor.clone, torch.Tensor.numpy])
def test_a_studys_criterion_chooses_and_knows_what_is_left(space, convert):
    def mine(step):
        target = step.remaining / 10
        return convert(-(step.points - target).square().sum(-1))

    optimizer = BayesOptimizer(space, criterion=mine, budget=12, seed=0)
    optimizer.tell_table(told(8, bowl, SQUARE).history)
    assert array(optimizer.ask(2)) == pytest.approx(np.array([[0.4] * 2, [0.3] * 2]), abs=0.005)
    with pytest.raises(InputError, match="needs a budget"):
        told(criterion=mine).ask()


@pytest.mark.parametrize(("gap", "change"), [(0, 0), (0, 5), (1e-12, 0), (1e-12, 5)])
def test_a_repeated_point_shows_noise_only_if_its_outcomes_differ(gap, change):
    optimizer = told(10)
    point, value = optimizer.best.point, optimizer.best.value
    for shift in (change, -change):
        optimizer.tell(point | {"x": point["x"] + gap}, value + shift)
    assert -5 <= optimizer.ask()["x"] <= 10
    mean, low, high = optimizer.predict(point)
    assert mean == pytest.approx(value, abs=1e-3 + change)
    assert (high - low > 1) == bool(change)


def test_constant_outcomes_lead_far_away():
    optimizer = told(8, lambda x, y: 3.0, SQUARE)
    seen = optimizer.history[["x", "y"]].to_numpy()
    assert np.linalg.norm(seen - array([optimizer.ask()]), axis=1).min() > 0.3


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_the_units_of_the_outcome_do_not_matter(scale, shift):
    other = told(function=lambda x, y: scale * branin(x, y) + shift)
    assert other.ask() == pytest.approx(told().ask(), abs=1e-4)


def test_the_units_of_the_inputs_do_not_matter():
    space = {"x": (-5e-9, 1e-8), "y": (1e9, 1e9 + 1.5e7)}
    point = told(function=lambda x, y: branin(x * 1e9, (y - 1e9) / 1e6), space=space).ask()
    assert [point["x"] * 1e9, (point["y"] - 1e9) / 1e6] == pytest.approx(
        array([told().ask()])[0], abs=1e-4
    )


@pytest.mark.parametrize("where", [(0.9, 0.1), (0.32, 0.58)])
def test_one_huge_outcome_does_not_hide_the_optimum(where):
    optimizer = BayesOptimizer(SQUARE, budget=20, seed=0)
    optimizer.tell(dict(zip("xy", where, strict=True)), 1e12)
    assert optimizer.run(bowl).value < 1e-5


def test_no_point_is_repeated_long_after_convergence():
    optimizer = BayesOptimizer({"x": (0, 1)}, budget=30, seed=0)
    optimizer.run(lambda x: x)
    assert optimizer.best.value == 0
    assert optimizer.history["x"].is_unique


def test_a_point_out_of_bounds_is_kept_as_data():
    optimizer = told(8, bowl, SQUARE)
    optimizer.tell({"x": 1.5, "y": -0.2}, -4.0)
    assert optimizer.predict({"x": 1.5, "y": -0.2}).mean == pytest.approx(-4, abs=0.5)
    assert all(0 <= value <= 1 for value in optimizer.ask().values())


def test_the_optimum_is_found_among_many_idle_dimensions():
    space = {f"x{i}": (0, 1) for i in range(100)}
    point = told(250, lambda x0, x1, **_: bowl(x0, x1), space).ask()
    assert bowl(point["x0"], point["x1"]) < 0.05


@pytest.mark.parametrize(
    ("point", "value", "message"),
    [
        ({"x": 0}, 1, "no value for 'y'"),
        ({"x": 0, "y": 0, "z": 0}, 1, "unknown parameter 'z'"),
        ({"x": 0, "y": math.nan}, 1, "'y' must be finite"),
        ({"x": 0, "y": 0}, "1.5", "outcome must be one number"),
        ({"x": 0, "y": 0}, [1, 2], "outcome must be one number"),
        ([0, 0], 1, "must be a dict"),
    ],
)
def test_bad_results_are_refused(point, value, message):
    with pytest.raises(InputError, match=message):
        BayesOptimizer(SQUARE).tell(point, value)


@pytest.mark.parametrize(
    "option",
    [
        {"direction": "maximise"},
        {"criterion": "ucb"},
        {"budget": -1},
        {"noise": -1.0},
        {"kernel": "matern"},
        {"lengthscale": 0},
        {"signal": -1},
        {"model": "gp"},
        {"model": SingleTaskGP, "kernel": "rbf"},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        BayesOptimizer(SQUARE, **option)
