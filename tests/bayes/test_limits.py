"""Limits on noisy outcomes are judged by the posterior."""

import numpy as np
import pytest

from tests.bayes.examples import SQUARE
from torchopt import BayesOptimizer, InputError


def told(seed, deviation=1.0, limits=(95, None), **options):
    """Return an optimiser that has seen a purity whose mean falls below 95 at x = 0.5."""
    goal = {"direction": {"yield": "maximize"}, "require": {"purity": limits}}
    optimizer = BayesOptimizer({"x": (0, 1)}, seed=0, **goal | options)
    x, errors = np.linspace(0, 1, 33), np.random.default_rng(seed).normal(0, deviation, (2, 33))
    optimizer.tell_table(
        {"x": x, "yield": 50 + 40 * x + errors[0], "purity": 97 - 4 * x + errors[1]}
    )
    return optimizer


@pytest.mark.parametrize("noise", [None, {"purity": 1.0}])
def test_the_recommendation_is_truly_feasible_where_the_best_trial_was_lucky(noise):
    optimizers = [told(seed, noise=noise) for seed in range(6)]
    found = [optimizer.recommend() for optimizer in optimizers]
    assert np.median([optimizer.best.point["x"] for optimizer in optimizers]) > 0.55
    assert sum(0.15 < each.point["x"] <= 0.5 for each in found) >= 5
    assert all(0.85 < each.chance < 1 for each in found)


def test_the_search_stays_at_the_limit_and_does_not_chase_a_lucky_run():
    asked = [told(seed, noise={"purity": 1.0}).ask()["x"] for seed in range(6)]
    assert 0.3 < np.median(asked) < 0.55


def test_the_search_does_not_take_a_few_noisy_measurements_of_a_limit_for_exact():
    """A smooth curve passes through any twelve points, and would call each lucky run feasible."""
    goal = {"direction": {"yield": "maximize"}, "require": {"purity": (95, None)}}
    deviations = []
    for rng in map(np.random.default_rng, range(8)):
        optimizer, (x, y) = BayesOptimizer(SQUARE, **goal), rng.random((2, 12))
        optimizer.tell_table({"x": x, "y": y, "yield": x, "purity": rng.normal(97 - 4 * x)})
        model = optimizer._campaign.models()["purity"]
        deviations.append(float(model.posterior.noise.sqrt() * model.surrogate.warp.unit))
    assert min(deviations) > 0.05
    assert np.median(deviations) == pytest.approx(1, abs=0.5)


def test_a_run_without_noise_that_is_exactly_at_its_limit_meets_it():
    found = told(0, deviation=0, noise={"purity": 0}).recommend()
    assert (found.point, found.chance) == ({"x": 0.5}, 1)


def test_a_window_narrower_than_the_noise_gives_the_likeliest_run_and_its_low_chance():
    found = told(0, limits=(94.9, 95.1), noise={"purity": 1.0}).recommend()
    assert found.point["x"] == pytest.approx(0.5, abs=0.15)
    assert 0.05 < found.chance < 0.5


def test_no_run_is_recommended_if_all_are_predicted_to_break_a_limit():
    optimizer = told(0, limits=(98, None), noise={"purity": 1.0})
    optimizer.tell({"x": 0.8}, {"yield": 82, "purity": 98.1})
    with pytest.raises(InputError, match="by chance"):
        optimizer.recommend()
