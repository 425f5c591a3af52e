"""The rules that adapt penalty weights, run as plain Python on made-up chains."""

import numpy as np
import pytest
import torch

from torchopt.annealing import penalties
from torchopt.kernels.jobs import map_tensors

SCALES = torch.tensor([[10.0, 1.0, 5.0]], dtype=torch.float64)
CEILING = penalties.CEILING * 10.0


def weights_over(reviews, is_broken, has_feasible=True, temperature=1.0):
    """Return a constraint's weight after each review, and whether the chain was sent back."""
    rules, weights = map_tensors(torch.Tensor.numpy, penalties.new_penalties(SCALES, [1], 1))
    steps = []
    for review in range(reviews):
        totals = np.array([0.0, is_broken(weights[1])])
        goes_back = rules.adapt_weights(0, totals, weights, review, 1 / temperature, has_feasible)
        steps.append((weights[1], goes_back))
    return np.array(steps).T


@pytest.mark.parametrize("needed", [0.1, 100.0])
def test_a_weight_settles_where_its_constraint_just_holds(needed):
    weights, goes_back = weights_over(1500, lambda weight: weight < needed)
    assert weights[-200:] == pytest.approx(needed, rel=0.05)
    assert not goes_back[-200:].any()


def test_a_chain_that_stays_broken_at_the_ceiling_goes_back_to_its_best():
    weights, goes_back = weights_over(1500, lambda weight: True)
    assert (weights[-1], goes_back[-1], goes_back[0]) == (CEILING, True, False)


def test_without_a_feasible_state_each_attempt_is_slower_and_then_the_weight_is_held():
    weights, _ = weights_over(20_000, lambda weight: True, has_feasible=False, temperature=100.0)
    drops = np.flatnonzero(np.diff(weights) < 0)
    assert len(drops) == 2
    assert drops[1] > 2 * drops[0]
    assert (weights[-1000:] == CEILING).all()


def test_an_entry_that_is_often_broken_gains_on_its_fellows():
    rules, _ = map_tensors(torch.Tensor.numpy, penalties.new_penalties(SCALES, [3], 1))
    factors = np.full(3, rules.FIRST_FACTOR)
    for turn in range(200):
        rules.adapt_factors(0, np.array([1.0, turn % 2, 0.0]), factors)
    assert factors[0] > 2 * factors[1] > 4 * factors[2] > 0
    assert factors.mean() == pytest.approx(rules.FIRST_FACTOR, abs=0.5)


def test_only_entries_in_plainly_other_units_are_multiplied():
    changes = torch.tensor([[3.0, 5.0, 1.0, 2.0**-20, 0.0]]).repeat(10, 1)
    changes[0, 4] = 1e-9  # too few changes to judge by
    assert penalties.unit_multipliers(changes).tolist() == [1, 1, 1, 2**20, 1]
