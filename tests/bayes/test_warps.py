"""Every finite outcome is data, whatever its size and its units."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch

from tests.bayes.examples import SQUARE, bowl, uniform
from torchopt import BayesOptimizer
from torchopt.bayes import diagnostics
from torchopt.bayes.models.warps import WarpOptions, candidate_warps

SEEDS = range(4)


def told(x, y, **options):
    optimizer = BayesOptimizer(SQUARE, seed=0, **options)
    optimizer.tell_table(pd.DataFrame(x, columns=["x", "y"]).assign(value=y))
    return optimizer


def plateau(seed):
    """Return runs on a nearly flat top, with a few far below it, in random units."""
    rng = np.random.default_rng(seed)
    x = rng.random((rng.integers(8, 20), 2))
    edge, flatness = np.sort(x[:, 0])[rng.integers(1, 4)], 10 ** rng.uniform(-7, -2)
    y = np.where(x[:, 0] < edge, 0.3 + x[:, 0] * 0.3, 1 - flatness * bowl(*x.T))
    return x, y, 10 ** rng.uniform(-9, 9), rng.uniform(-3, 3)


@pytest.mark.parametrize("seed", SEEDS)
def test_results_below_a_plateau_are_predicted_as_they_were_measured(seed):
    x, y, scale, shift = plateau(seed)
    optimizer = told(x, scale * (y + shift), direction="maximize")
    mean, low, high = (t / scale - shift for t in optimizer.predict(optimizer.history))
    assert mean == pytest.approx(y, abs=0.1)
    assert ((low - 1e-6 <= y) & (y <= high + 1e-6)).mean() > 0.8
    assert len(optimizer.model.train_targets) == len(y)
    assert len(diagnostics.cross_validate(optimizer._campaign, "value")[0]) == len(y)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_units_and_the_direction_of_a_plateau_do_not_change_the_next_point(seed):
    x, y, scale, shift = plateau(seed)
    expected = told(x, y, direction="maximize").ask()
    assert told(x, -scale * (y + shift)).ask() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("bad", [0.1, 1e4])
def test_both_sides_of_a_cliff_are_predicted_at_new_points(bad):
    def resistance(x, y):
        return np.where(x > 0.3, 1e-3 * (1 + bowl(x, y)), bad * (1 + y))

    x = uniform(24, 2).numpy()
    optimizer = told(x, resistance(*x.T))
    for point in {"x": 0.05, "y": 0.5}, {"x": 0.8, "y": 0.5}:
        assert optimizer.predict(point).mean == pytest.approx(resistance(**point), rel=0.2)
    _, low, high = optimizer.predict({"x": 0.3, "y": 0.5})
    assert low < 2e-3 < bad < high
    observed, (mean, *_) = diagnostics.cross_validate(optimizer._campaign, "value")
    assert np.median(abs(mean / observed - 1)) < 0.05


@pytest.mark.parametrize("penalty", [1e12, sys.float_info.max])
def test_a_region_of_penalties_is_avoided_and_the_optimum_refined(penalty):
    optimizer = BayesOptimizer(SQUARE, budget=22, seed=0)
    assert optimizer.run(lambda x, y: penalty if x + y > 1.1 else bowl(x, y)).value < 1e-5
    assert 0 < (optimizer.history["value"] == penalty).sum() < 9


def test_outcomes_over_many_decades_are_predicted_on_a_logarithmic_scale():
    x, new = uniform(25, 2).numpy(), 0.2 + 0.6 * uniform(20, 2, seed=1).numpy()
    optimizer = told(x, 10 ** (8 * x.sum(1)))
    mean = optimizer.predict(pd.DataFrame(new, columns=["x", "y"])).mean
    assert np.median(abs(np.log10(abs(mean)) - 8 * new.sum(1))) < 0.3


@pytest.mark.parametrize(
    "goal",
    [
        {"direction": {"loss": "minimize", "cost": "minimize"}},
        {"direction": {"loss": "minimize"}, "require": {"cost": (None, 0.3)}},
    ],
)
def test_a_cliff_is_not_avoided_where_it_is_the_price_of_another_outcome(goal):
    x, y = uniform(16, 2).T.numpy()
    optimizer = BayesOptimizer(SQUARE, seed=0, **goal)
    loss = np.where(x > 0.4, 1e-6 * bowl(x, y), 1 + y)
    optimizer.tell_table({"x": x, "y": y, "loss": loss, "cost": x})
    assert not optimizer._campaign.models().is_saturated.any()
    assert told(np.stack([x, y], 1), loss)._campaign.models().is_saturated.any()


def peak(x, y):
    return 90 - 100 * bowl(x, y)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_slipped_decimal_point_stays_data_but_does_not_steer_the_batch(seed):
    x = uniform(16, 2, seed=seed).numpy()
    y = peak(*x.T)
    y[row := y.argsort()[3]] *= 10
    optimizer = told(x, y, direction="maximize")
    assert max(peak(**point) for point in optimizer.ask(3)) > 89
    assert optimizer.recommend().point == optimizer.best.point == optimizer.trials[row].point
    assert optimizer.predict(optimizer.best.point).high >= 0.99 * y[row]


def test_a_lone_discovery_is_followed_up():
    def hit(x, y):
        return x + 80 * np.exp(-bowl(x, y) / 0.1**2)

    x = np.vstack([[0.36, 0.65], uniform(10, 2, seed=2).numpy()])
    optimizer = told(x, hit(*x.T), direction="maximize", budget=24)
    assert optimizer._campaign.models()["value"].surrogate.warp.damping < 1
    assert optimizer.best.value < 45 < 75 < optimizer.run(hit).value


def test_a_converged_search_is_not_taken_for_a_cliff():
    x = torch.cat([uniform(12, 2), torch.tensor([0.3, 0.6]) + 1e-5 * uniform(8, 2, seed=1)]).numpy()
    assert not told(x, bowl(*x.T))._campaign.models().is_saturated.any()


@pytest.mark.parametrize("centre", [None, -0.5])
def test_a_warp_is_increasing_and_can_be_undone(centre):
    warps = candidate_warps(-((5 * uniform(9)) ** 8), WarpOptions(centre=centre))
    y = torch.linspace(-1e6, 10, 50, dtype=torch.float64).requires_grad_()
    warped = warps.apply(y)
    assert torch.allclose(warps.undo(warped), y)
    assert torch.allclose(torch.autograd.grad(warped[-1].sum(), y)[0], warps.slope(y)[-1])
    assert (warped.diff() > 0).all()
