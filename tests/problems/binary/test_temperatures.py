import networkx as nx
import numpy as np
import pytest

import torchopt as to
from tests.problems.binary.cases import random_matrix


def test_a_square_ferromagnet_starts_near_its_critical_point():
    lattice = nx.grid_2d_graph(12, 12, periodic=True)
    onsager = 2 / np.log(1 + np.sqrt(2))
    hot = to.Ising(dict.fromkeys(lattice.edges, -1)).temperatures.hot
    assert hot == pytest.approx(onsager, rel=0.2)


def test_a_spin_glass_cools_linearly_from_near_its_critical_point():
    problem = to.Ising(np.triu(random_matrix(200, 1.0), 1) / np.sqrt(200))
    assert problem.temperatures.hot == pytest.approx(1.0, rel=0.25)
    assert problem.default_schedule() == to.schedules.Linear()


def test_several_scales_are_all_covered_geometrically():
    problem = to.Ising(np.kron(np.diag([1e9, 1.0, 1e-6]), np.triu(random_matrix(8, 1.0), 1)))
    hot, cold, _ = problem.temperatures
    assert hot > 1e9
    assert cold < 1e-5
    assert problem.default_schedule() is None


def test_a_pinned_variable_does_not_heat_the_rest():
    couplings = np.triu(random_matrix(50, 1.0), 1)
    pinned = to.Ising(couplings, {0: 1e9}).temperatures
    assert pinned.hot < 3 * to.Ising(couplings).temperatures.hot
