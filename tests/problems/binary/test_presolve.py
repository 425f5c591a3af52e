import numpy as np
import pytest
import torch
from scipy import sparse

import torchopt as to
from tests.problems.binary.cases import KINDS, instance, lattice, model_of, optimum, random_matrix


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("density", [0.15, 1.0])
def test_the_smaller_problem_has_the_same_values_and_the_same_optimum(kind, density):
    eliminated = 0
    for seed in range(8):
        matrix, rng = random_matrix(12, 9, density, seed), np.random.default_rng(seed)
        for i, j in np.sort(rng.integers(4, size=(3, 2))):
            matrix[i, j] = rng.choice([-1, 1]) * 10 ** rng.integers(3, 9)
        problem, values = instance(kind, matrix)
        model = model_of(problem)
        states = model.encode(problem.all_solutions())
        found = values(model.decode(states).numpy())
        assert (problem.sign * model.energies(states)).tolist() == found.tolist()
        assert optimum(problem, values) in found
        eliminated += problem.size - model.sweep
    assert eliminated >= 4


def test_spins_tied_by_huge_couplings_still_turn_over():
    """Each pair prefers to point up. Single flips would freeze half of them pointing down."""
    pairs = np.arange(0, 40, 2)
    ties = sparse.coo_array((np.full(20, -(10**9)), (pairs, pairs + 1)), (200, 200))
    result = to.anneal(to.Ising(ties, -np.ones(200, int)), steps=20_000, chains=1, seed=0)
    assert result.solution.tolist() == [1] * 200


def test_a_start_that_breaks_a_huge_coupling_is_mended():
    couplings = lattice(4, 2, [-1]).tolil()
    couplings[0, 1] = -(10**6)
    start = torch.tensor([1, -1] + [1] * 14)
    result = to.anneal(to.Ising(couplings), steps=1, chains=1, initial=start, schedule=0.0)
    assert result.solution.tolist() == [1] * 16


def test_exact_moves_keep_every_variable():
    problem = to.QUBO(np.diag([10**6, 1, -1, 1]))
    assert (model_of(problem).sweep, model_of(problem, exact=True).sweep) == (3, 4)
