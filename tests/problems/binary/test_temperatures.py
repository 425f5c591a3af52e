import networkx as nx
import numpy as np
import pytest
from scipy import sparse

import torchopt as to
from tests.problems.binary.cases import lattice, random_matrix
from tests.problems.binary.families import FAMILIES, drawn, gauge, reaches_by_default
from tests.problems.fused_checks import search_of
from torchopt.annealing.budget import Budget


def hot_of(problem):
    return search_of(problem).temperatures[0]


def test_a_square_ferromagnet_starts_near_its_critical_point():
    lattice = nx.grid_2d_graph(12, 12, periodic=True)
    onsager = 2 / np.log(1 + np.sqrt(2))
    hot = hot_of(to.Ising(dict.fromkeys(lattice.edges, -1)))
    assert hot == pytest.approx(onsager, rel=0.2)


def test_a_spin_glass_cools_linearly_from_near_its_critical_point():
    problem = to.Ising(np.triu(random_matrix(200, 1.0), 1) / np.sqrt(200))
    assert hot_of(problem) == pytest.approx(1.0, rel=0.25)
    assert search_of(problem).schedule == to.schedules.Linear()


def test_several_scales_are_all_covered_geometrically():
    problem = to.Ising(np.kron(np.diag([1e9, 1.0, 1e-6]), np.triu(random_matrix(8, 1.0), 1)))
    hot, cold = search_of(problem).temperatures
    assert hot > 1e9
    assert cold < 1e-5
    assert search_of(problem).schedule == to.schedules.Geometric()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_default_run_matches_brute_force(family):
    assert [seed for seed in range(20) if not reaches_by_default(*drawn(family, seed))] == []


@pytest.mark.parametrize("density", [1.0, 0.05])
def test_neither_a_zero_diagonal_nor_the_gauge_changes_the_temperatures(density):
    matrix = np.triu(random_matrix(100, 5, density), 1)
    all_zeros_is_a_minimum = gauge(np.random.default_rng(0), matrix)
    usual = hot_of(to.QUBO(matrix + np.diag(random_matrix(100, 1)[0])))
    assert hot_of(to.QUBO(matrix)) == pytest.approx(usual, rel=0.2)
    assert hot_of(all_zeros_is_a_minimum) == pytest.approx(usual, rel=0.2)


@pytest.mark.parametrize("place", [(0, 0), (0, 1)])
@pytest.mark.parametrize("weight", [1e3, 1e9, -1e9])
def test_one_huge_coefficient_does_not_heat_the_rest(place, weight):
    matrix = np.triu(random_matrix(400, 1.0, 0.05))
    usual = hot_of(to.QUBO(matrix))
    matrix[place] = weight
    assert hot_of(to.QUBO(matrix)) == pytest.approx(usual, rel=0.2)


def test_a_small_problem_with_no_budget_gets_several_fresh_starts():
    assert (
        search_of(to.QUBO(random_matrix(12)), budget=Budget.of(None, None, None, 1.0)).chains >= 32
    )


def test_a_heavy_cluster_that_descents_disagree_on_is_heated():
    """With 5,000 light spins beside it only two descents are made at first, and they may agree."""
    light = lattice(71, 2, None)
    for seed in range(6):
        cluster = 1e6 * np.triu(random_matrix(16, 1.0, seed=seed), 1)
        assert hot_of(to.Ising(sparse.block_diag([cluster, light], "csr"))) > 1e5


def test_strong_biases_on_most_spins_do_not_heat_the_rest():
    couplings = lattice(20, 2, None)
    biases = np.where(np.arange(400) < 300, 1e6, 0)
    assert hot_of(to.Ising(couplings, biases)) < 3 * hot_of(to.Ising(couplings))


def test_a_chain_ends_cold_enough_to_freeze_single_domain_walls():
    size = 1000
    path = to.Ising(sparse.diags_array(-np.ones(size - 1), offsets=1))
    assert size * np.exp(-2 / search_of(path).temperatures[1]) < 0.5


def test_a_few_very_cheap_swaps_do_not_make_the_end_needlessly_cold():
    rng = np.random.default_rng(0)
    hot, cold = search_of(to.QAP(*rng.lognormal(0, 2, (2, 60, 60)))).temperatures
    assert hot / cold < 100


def test_a_random_field_problem_cools_linearly_too():
    assert search_of(to.QUBO(random_matrix(200))).schedule == to.schedules.Linear()
