import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import sparse

from tests.markov.chains import (
    ergodic_chain,
    line_selection,
    normalised,
    rational_stationary,
    seeds,
)
from torchopt import InputError
from torchopt.markov import MarkovChain, gibbs, metropolis
from torchopt.markov.analysis import stationary
from torchopt.markov.linalg.elimination import eliminate_in_band


@given(seeds)
def test_stiff_chains_match_exact_fractions_in_every_entry(seed):
    P = ergodic_chain(seed)
    P = normalised(P * 10 ** np.random.default_rng(seed).uniform(-150, 0, P.shape))
    exact = rational_stationary(P)
    assert_allclose(MarkovChain(P).stationary(), exact, rtol=1e-13, atol=1e-300)
    assert_allclose(eliminate_in_band(sparse.csr_array(P)), exact, rtol=1e-13, atol=1e-300)


@pytest.mark.parametrize("n", [96, 97, 98, 300])
def test_cold_metropolis_has_the_gibbs_law_in_every_entry(n, device):
    H = np.random.default_rng(n).uniform(0, 230, n)  # probabilities from 1 to 1e-100
    chain = MarkovChain(metropolis(np.full((n, n), 1 / n), H, 1), device=device)
    assert_allclose(chain.stationary().cpu(), gibbs(H, 1), rtol=1e-12)


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csr_array.toarray])
def test_wells_share_their_mass_across_a_pass_that_underflows(layout):
    H = 100.0 * np.r_[0:60, 60:-1:-1]
    H[-1] = 1
    order = np.random.default_rng(0).permutation(len(H))
    Q = metropolis(line_selection(len(H)), H, 1)[order][:, order]
    assert_allclose(MarkovChain(layout(Q)).stationary(), gibbs(H[order], 1), 1e-12, 1e-300)


def circulation(n, seed):
    """A wide, irreversible sparse chain, and its law: flows made of permutations balance."""
    rng = np.random.default_rng(seed)
    targets = np.concatenate([np.roll(np.arange(n), 1), rng.permutation(n), rng.permutation(n)])
    flows = sparse.csr_array((np.ones(3 * n), (np.tile(np.arange(n), 3), targets)))
    flows += sparse.diags_array(rng.random(n))
    totals = flows.sum(axis=1)
    return sparse.diags_array(1 / totals) @ flows, normalised(totals)


@pytest.mark.parametrize(
    "limits",
    [
        {"QUICK_BAND": 1e9},
        {"QUICK_BAND": 0},
        {"QUICK_BAND": 0, "LARGE": 0},
        {"QUICK_BAND": 0, "LARGE": 0, "SLOW_BAND": 0},
    ],
)
def test_each_method_for_large_classes_finds_the_law(limits, device, monkeypatch):
    for name, value in (limits | {"SMALL": 0}).items():
        monkeypatch.setattr(stationary, name, value)
    P, law = circulation(200, 0)
    assert_allclose(MarkovChain(P, device=device).stationary().cpu(), law, rtol=1e-10)


def test_a_large_reversible_chain_is_solved_by_detailed_balance():
    spins = 15
    states = np.arange(2**spins)
    flips = (np.repeat(states, spins), (states[:, None] ^ 1 << np.arange(spins)).ravel())
    selection = sparse.csr_array((np.full(len(flips[0]), 1 / spins), flips))
    H = np.random.default_rng(0).uniform(0, 230, len(states))
    assert_allclose(MarkovChain(metropolis(selection, H, 1)).stationary(), gibbs(H, 1), rtol=1e-11)


def test_iteration_refuses_a_chain_that_only_seems_to_have_settled(monkeypatch):
    for name in ("SMALL", "QUICK_BAND", "LARGE", "SLOW_BAND"):
        monkeypatch.setattr(stationary, name, 0)
    wells = sparse.block_diag([circulation(50, seed)[0] for seed in (0, 1)], "lil")
    wells[0, 50], wells[50, 0] = 1e-20, 1e-25
    with pytest.raises(InputError, match="has not mixed"):
        MarkovChain(wells).stationary()
