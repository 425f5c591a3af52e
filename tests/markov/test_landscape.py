import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import torchopt as to
from tests.markov.problems import SMALL
from torchopt.markov import Landscape, MarkovChain


@pytest.mark.parametrize("name", SMALL)
def test_exact_moves_are_symmetric_and_ergodic_so_their_chain_has_the_gibbs_law(name):
    build, T = SMALL[name]
    problem = build()
    landscape = Landscape(problem)
    values = [problem.evaluate(solution) for solution in landscape.solutions]
    assert_allclose(problem.sign * landscape.energies, values)
    assert (landscape.selection != landscape.selection.T).nnz == 0
    assert MarkovChain(landscape.selection).is_ergodic()
    assert_allclose(landscape.chain(T).stationary(), landscape.gibbs(T), rtol=1e-10)
    assert_allclose(landscape.chain([T, T / 50]).stationary(), landscape.gibbs([T, T / 50]), 1e-10)


def test_the_moves_of_a_tour_are_the_reversals_between_two_uniform_indices():
    landscape = Landscape(to.TSP.random(4, 0))
    tours, expected = landscape.solutions.tolist(), np.zeros((24, 24))
    for (x, tour), pair in itertools.product(enumerate(tours), np.ndindex(4, 4)):
        i, j = min(pair), max(pair) + 1
        expected[x, tours.index(tour[:i] + tour[i:j][::-1] + tour[j:])] += 1 / 16
    assert_allclose(landscape.selection.toarray(), expected)


def test_seven_cities_cool_onto_the_fourteen_readings_of_their_best_tour():
    landscape = Landscape(to.TSP.random(7, 1))
    run = landscape.annealing_law("geometric", 300)
    assert run.mass_on_minimisers[0] == pytest.approx(14 / 5040)
    assert run.mass_on_minimisers[-1] > 0.5
    assert run.law.argmax() in landscape.energies.argsort()[:14]


def test_twelve_free_spins_relax_at_the_rate_of_one():
    chain = Landscape(to.Ising(np.zeros((12, 12)), np.ones(12))).chain(2.0)
    assert chain.states == 4096
    assert chain.spectral_gap() == pytest.approx((1 + np.exp(-1)) / 13)


def test_solutions_are_numbered_in_any_shape():
    landscape = Landscape(to.TSP.random(4, 0))
    states = torch.tensor([[23, 0, 7], [7, 7, 1]])
    assert torch.equal(landscape.index(landscape.solutions[states]), states)
    assert landscape.index([0, 1, 3, 2]) == 1
    assert landscape.empirical_law(landscape.solutions[states])[7] == 0.5
    with pytest.raises(to.InputError, match=r"3.0\] is not among"):
        landscape.index([3, 3, 3, 3])
    with pytest.raises(to.InputError, match=r"shape \[4\]"):
        landscape.index([0, 1, 2])


def test_a_large_problem_is_refused():
    with pytest.raises(to.InputError, match="too many"):
        Landscape(to.TSP.random(60, 0))
