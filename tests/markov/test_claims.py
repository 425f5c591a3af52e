"""The theory behind annealing, claim by claim, on random chains."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import matrix_power
from numpy.testing import assert_allclose

from tests.markov.chains import (
    ergodic_chain,
    normalised,
    random_chain,
    seeds,
    symmetric_selection,
)
from torchopt.markov import MarkovChain, gibbs, inherited_doeblin, metropolis, total_variation

temperatures = st.floats(0.2, 20)


def energies(seed, n=6):
    return np.random.default_rng(seed).integers(0, 4, n).astype(float)


@given(seeds)
def test_total_variation_is_the_largest_disagreement_on_an_event(seed):
    mu, nu = normalised(np.random.default_rng(seed).random((2, 5)))
    events = np.array(list(itertools.product([0, 1], repeat=5)))
    assert total_variation(mu, nu) == pytest.approx(abs(events @ (mu - nu)).max())


@given(seeds, temperatures)
def test_gibbs_is_proportional_to_the_boltzmann_weights(seed, T):
    H = energies(seed)
    assert_allclose(gibbs(H, T), normalised(np.exp(-H / T)), rtol=1e-13)


@given(seeds)
def test_gibbs_tends_to_the_uniform_law_on_the_minimisers(seed):
    H = energies(seed) + 1e6
    limit = normalised(1.0 * (H.min() == H))
    distances = total_variation(gibbs(H, [10, 1, 0.1, 1e-3, 1e-320, 0]), limit)
    assert (distances.diff() <= 0).all()
    assert distances[3:].max() == 0


@given(seeds)
def test_every_stationary_law_is_invariant(seed):
    P = random_chain(seed)
    laws = MarkovChain(P).stationary().numpy()
    assert_allclose(laws @ P, laws, atol=1e-15)
    assert_allclose(laws.sum(-1), 1)


@given(seeds)
def test_a_reversible_law_is_invariant(seed):
    flows = ergodic_chain(seed)
    flows += flows.T
    chain, mu = MarkovChain(normalised(flows)), normalised(flows.sum(1))
    assert chain.is_reversible(mu)
    assert chain.is_reversible()
    assert_allclose(chain.law(mu, 1), mu)


@given(seeds)
def test_doeblin_gives_the_smallest_length_and_the_best_constant(seed):
    P = ergodic_chain(seed)
    length, alpha, c = MarkovChain(P).doeblin()
    power = matrix_power(P, length)
    assert (power >= alpha * c.numpy() - 1e-15).all()
    assert alpha == pytest.approx(power.min(0).sum())
    assert alpha > 0
    assert c.sum() == pytest.approx(1)
    assert all(matrix_power(P, shorter).min(0).sum() == 0 for shorter in range(1, length))


@given(seeds)
def test_doeblin_holds_exactly_for_one_aperiodic_closed_class(seed):
    P = random_chain(seed)
    chain = MarkovChain(P)
    holds = matrix_power(P, len(P) ** 2).min(0).sum() > 0  # beyond Wielandt's bound on l
    assert [each.period for each in chain.classes() if each.closed] == [1] or not holds
    assert (chain.doeblin() is not None) == chain.is_ergodic() == holds


@given(seeds, st.none() | st.integers(1, 9))
def test_every_start_converges_within_doeblins_bound(seed, length):
    chain = MarkovChain(ergodic_chain(seed))
    bound = chain.doeblin(length).bound(torch.arange(31))
    curve = chain.distance_curve(30)
    start = normalised(np.random.default_rng(seed).random(chain.states))
    assert (curve <= bound + 1e-14).all()
    assert total_variation(chain.law(start, 11), chain.stationary()) <= curve[11] + 1e-14


@given(seeds, temperatures)
def test_metropolis_accepts_by_the_rise_in_energy(seed, T):
    P, H = symmetric_selection(seed, 6), energies(seed)
    Q = metropolis(P, H, T)
    for x, y in itertools.permutations(range(6), 2):
        assert Q[x, y] == pytest.approx(P[x, y] * min(1, math.exp(-(H[y] - H[x]) / T)))
    assert_allclose(Q.sum(1), 1)


@given(seeds, temperatures, st.sampled_from([symmetric_selection, ergodic_chain]))
def test_metropolis_is_reversible_for_gibbs_whatever_the_selection(seed, T, selection):
    H = energies(seed)
    Q, mu = metropolis(selection(seed, 6), H, T), gibbs(H, T)
    flows = mu[:, None] * Q
    assert_allclose(flows, flows.T, rtol=1e-12)
    assert MarkovChain(Q).is_reversible(mu)


@given(seeds, temperatures)
def test_metropolis_inherits_doeblin(seed, T):
    P, H = symmetric_selection(seed, 6), energies(seed)
    Q, a = metropolis(P, H, T).numpy(), math.exp(-np.ptp(H) / T)
    own, (length, alpha, c) = MarkovChain(P).doeblin(), inherited_doeblin(P, H, T)
    assert (a * P - 1e-15 <= Q).all()
    assert (length, alpha) == (own.l, pytest.approx(a**own.l * own.alpha))
    assert (matrix_power(Q, length) >= alpha * c.numpy() - 1e-15).all()


@given(seeds)
def test_hastings_inherits_doeblin_too_at_each_temperature(seed):
    P, H, T = normalised(np.random.default_rng(seed).random((6, 6))), energies(seed), [1, 1e3]
    _, alpha, c = inherited_doeblin(P, H, T)
    assert (metropolis(P, H, T) >= (alpha[:, None] * c)[:, None] - 1e-15).all()
    assert (alpha > 0).all()
