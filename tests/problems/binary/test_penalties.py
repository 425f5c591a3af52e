from itertools import combinations

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

import torchopt as to
from tests.problems.binary.cases import instance, lattice, model_of, random_matrix
from tests.problems.fused_checks import assert_devices_agree
from torchopt.kernels.jobs import map_tensors

FLOWS, DISTANCES = (np.abs(random_matrix(7, seed=seed)) for seed in (1, 2))


def penalty(members, count=1):
    """Return the Q of (Σ x - count)² for each row of `members`, less the constant."""
    return members.T @ members - 2 * count * np.diag(members.sum(0))


def rows_and_columns(rows, columns):
    grid = np.indices((rows, columns)).reshape(2, 1, -1)
    return (grid[0] == np.arange(rows)[:, None]) * 1, (grid[1] == np.arange(columns)[:, None]) * 1


def assignment(by_row, by_column):
    rows, columns = rows_and_columns(7, 7)
    return np.kron(FLOWS, DISTANCES) + by_row * penalty(rows) + by_column * penalty(columns)


def partition():
    """Return a QUBO that puts 40 items into three parts, of which each takes 13."""
    rows, columns = rows_and_columns(40, 3)
    return random_matrix(120, 1.0, 0.02) + 50 * penalty(rows) + 30 * penalty(columns, 13)


def colouring():
    """Return a QUBO so sparse that its couplings are found by bisection."""
    return random_matrix(900, 1.0, 0.002) + 50 * penalty(rows_and_columns(300, 3)[0])


def groups_of(problem):
    groups = problem._groups[problem._presolved.tables.places.numpy()]
    return {frozenset(np.nonzero(groups == k)[0]) for k in range(groups.max() + 1)}


@pytest.mark.parametrize("penalties", [(2001, 2001), (2001, 80_000)])
def test_the_one_hot_groups_of_an_assignment_are_found_in_any_order(penalties):
    order = np.random.default_rng(0).permutation(49)
    lines = np.concatenate(rows_and_columns(7, 7))[:, order]
    problem = to.QUBO(assignment(*penalties)[order][:, order])
    assert groups_of(problem) == {frozenset(np.flatnonzero(line)) for line in lines}


def test_problems_without_penalties_have_no_groups():
    triangles = nx.line_graph(nx.random_regular_graph(3, 40, seed=0))
    for weights in (lattice(6, 3, None), lattice(9, 1, [1]), triangles, np.zeros((3, 3))):
        assert to.MaxCut(weights)._groups is None
    assert to.QUBO(random_matrix(60))._groups is None


@pytest.mark.parametrize(
    ("matrix", "most"),
    [(assignment(2001, 2001), 4), (partition(), 4), (colouring(), 2)],
)
def test_predicted_changes_are_true(matrix, most):
    problem, values = instance("qubo", sparse.csr_array(matrix))
    model, rng, lengths = model_of(problem), np.random.default_rng(0), set()
    moves, states = map_tensors(torch.Tensor.numpy, model.moves), model.starts(range(1), 0)
    for site, variant in rng.integers([problem.size, model.variants], size=(150, 2)).tolist():
        before = model.decode(states).numpy()
        delta, move = moves.propose(states[0].numpy(), site, variant)
        moves.apply(states[0].numpy(), move)
        after = model.decode(states).numpy()
        assert delta == pytest.approx((values(after) - values(before))[0], abs=1e-9)
        lengths.add((before != after).sum())
    assert lengths == {1, 2, most}


@pytest.mark.parametrize("weight", [2001, 10**5])
def test_an_assignment_is_solved_whatever_the_penalty(weight):
    native = to.QAP(FLOWS, DISTANCES)
    best = to.anneal(native, steps=5000, chains=8, seed=0).value
    result = to.anneal(to.QUBO(assignment(weight, weight)), steps=20_000, chains=4, seed=0)
    assert result.value + 14 * weight == best


@pytest.mark.parametrize("weight", [1001, 10**5])
def test_the_best_subset_is_chosen_whatever_the_penalty(weight):
    gains = random_matrix(24)
    best = min(gains[np.ix_(chosen, chosen)].sum() for chosen in combinations(range(24), 4))
    problem = to.QUBO(gains + weight * penalty(np.ones((1, 24), int), 4))
    result = to.anneal(problem, steps=20_000, chains=4, seed=0)
    assert (result.values + 16 * weight).tolist() == [best] * 4


def test_a_penalty_too_weak_to_hold_is_broken():
    problem = to.QUBO(9999 * (penalty(rows_and_columns(5, 4)[0]) - 3 * np.eye(20, dtype=int)))
    assert problem._groups is not None
    assert to.anneal(problem, steps=2000, seed=0).value == 9999 * 5 * (4 - 4 - 6)


@pytest.mark.gpu
def test_a_gpu_makes_the_same_chain():
    assert_devices_agree(to.QUBO(partition()), 2.0, 5)
