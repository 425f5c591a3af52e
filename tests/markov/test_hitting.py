import math

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import sparse

import torchopt as to
from tests.markov.chains import random_chain, seeds


def ruin(n, up):
    """A walk on 0 to n that stops at both ends."""
    inner = np.r_[0, np.ones(n - 1), 0]
    return sparse.diags_array(
        [(1 - up) * inner[1:], 1 - inner, up * inner[:-1]], offsets=[-1, 0, 1]
    )


@pytest.mark.parametrize("n", [7, 250, 20_000])
def test_a_fair_gambler_has_the_textbook_figures(n, device):
    chain, k = to.MarkovChain(ruin(n, 0.5), device=device), np.arange(n + 1)
    assert_allclose(chain.hitting_times([0, n]).cpu(), k * (n - k), rtol=1e-7)
    assert_allclose(chain.absorption_probabilities().cpu(), np.c_[n - k, k] / n, rtol=1e-7)
    assert chain.hitting_times(0).tolist() == [0] + [math.inf] * n


def test_tiny_chances_and_vast_times_keep_their_digits():
    odds, k = 9.0, np.arange(201)
    chances = to.MarkovChain(ruin(200, 0.1)).absorption_probabilities()[:, 1]
    assert_allclose(chances, (odds**k - 1) / (odds**200 - 1), rtol=1e-11)
    rare = to.MarkovChain([[1, 1e-100, 0], [1, 0, 1e-100], [0, 0, 1]], names="abc")
    assert_allclose(rare.hitting_times("c"), [1e200, 1e200, 0], rtol=1e-12)


@given(seeds)
def test_hitting_times_and_absorption_satisfy_their_first_step_equations(seed):
    P = random_chain(seed)
    chain = to.MarkovChain(P)
    chances, times = chain.absorption_probabilities().numpy(), chain.hitting_times(0).numpy()
    assert_allclose(P @ chances, chances, atol=1e-12)
    assert_allclose(chances.sum(1), 1)
    stopped = np.vstack([np.eye(len(P))[0], P[1:]])
    arrives = to.MarkovChain(stopped).law(np.eye(len(P)), 10**12)[:, 0].numpy() > 1 - 1e-9
    assert np.isfinite(times).tolist() == arrives.tolist()
    finite = np.where(arrives, times, 0)
    assert_allclose((1 + P @ finite)[1:][arrives[1:]], times[1:][arrives[1:]])


def test_an_annealers_time_to_its_optimum_matches_simulation():
    landscape = to.markov.Landscape(to.TSP.random(5, 0))
    times = landscape.chain([0.3, 0.05]).hitting_times(landscape.minimisers)
    start = int(landscape.energies.argmax())
    paths = landscape.chain(0.3).simulate(start, 400, paths=2000, seed=0).numpy()
    arrivals = np.isin(paths, landscape.minimisers).argmax(1)
    assert abs(arrivals.mean() - times[0, start]) < 4 * arrivals.std() / 2000**0.5
    mask = np.isin(range(len(landscape)), landscape.minimisers)
    assert_allclose(landscape.chain(0.05).hitting_times(mask), times[1])


@pytest.mark.parametrize(("target", "message"), [(2, "from 0 to 1, not 2"), ("sn", "mean 'sun'")])
def test_an_unknown_target_is_refused(target, message):
    with pytest.raises(to.InputError, match=message):
        to.MarkovChain(np.eye(2), names=["sun", "rain"]).hitting_times(target)
