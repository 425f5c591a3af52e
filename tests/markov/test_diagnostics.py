import math

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from torchopt import InputError
from torchopt.markov import MarkovChain, effective_sample_size, r_hat


@pytest.fixture
def noise():
    return np.random.default_rng(0).standard_normal((2000, 16))


@pytest.mark.parametrize("rho", [-0.3, 0, 0.5, 0.9])
def test_an_autoregression_has_its_known_sample_size(noise, rho, device):
    values = torch.tensor(lfilter([1], [1, -rho], noise, axis=0), device=device)
    expected = noise.size * (1 - rho) / (1 + rho)
    assert float(effective_sample_size(values)) == pytest.approx(expected, rel=0.15)
    assert r_hat(values) < 1.02


def test_tied_values_have_their_known_sample_size():
    states = MarkovChain([[0.9, 0.1], [0.3, 0.7]]).simulate([0.75, 0.25], 1999, paths=16, seed=0).T
    assert effective_sample_size(states) == pytest.approx(32_000 * 0.4 / 1.6, rel=0.1)


def test_r_hat_sees_a_shift_a_wider_chain_and_a_drift(noise):
    first, late = np.arange(16) < 4, np.arange(2000)[:, None] > 1000
    quantities = np.stack([noise, noise + 2 * first, noise * (1 + 5 * first), noise + late], -1)
    mixed, *unmixed = r_hat(quantities)
    assert mixed < 1.002
    assert min(unmixed) > 1.1


def test_the_diagnostics_depend_only_on_the_order_of_the_values(noise):
    assert effective_sample_size(np.exp(30 * noise)) == effective_sample_size(noise)


def test_a_constant_has_mixed_but_frozen_chains_have_not():
    assert (r_hat(np.ones((10, 3))), effective_sample_size(np.ones((10, 3)))) == (1, 30)
    frozen = np.tile([1, 2, math.inf], (100, 1))
    assert r_hat(frozen) > 1e6
    assert effective_sample_size(frozen) < 4


@pytest.mark.parametrize("values", [np.zeros(9), np.zeros((3, 2)), np.full((9, 2), math.nan)])
def test_unusable_draws_are_refused(values):
    with pytest.raises(InputError):
        r_hat(values)
