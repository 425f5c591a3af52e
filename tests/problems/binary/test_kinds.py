import csv
import math

import numpy as np
import pytest
import torch
from scipy import sparse

import torchopt as to
from tests.problems.binary.cases import KINDS, instance, optimum, random_matrix


def solve(problem, sweeps=300, **options):
    options = {"chains": 16, "seed": 0, "device": "cpu"} | options
    return to.anneal(problem, steps=sweeps * problem.size, **options)


@pytest.mark.real_gpu("too many kernels and steps to simulate")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [1, 2, 5, 16])
@pytest.mark.parametrize(("scale", "density"), [(7, 1.0), (7, 0.1), (1.0, 1.0), (1.0, 0.1)])
def test_optima_match_enumeration(kind, size, scale, density, device):
    problem, values = instance(kind, random_matrix(size, scale, density, seed=size))
    result = solve(problem, device=device)
    assert result.value == pytest.approx(optimum(problem, values), rel=1e-12)
    assert isinstance(result.value, type(scale))
    assert result.values.numpy() == pytest.approx(values(result.solutions.numpy()), abs=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("density", [1.0, 0.08])
def test_the_tensor_engine_solves_the_same_problem(kind, density, device):
    problem, values = instance(kind, random_matrix(10, density=density))
    result = solve(problem, 30, engine="tensor", chains=64, device=device)
    assert result.value == optimum(problem, values)
    assert result.values.tolist() == values(result.solutions.numpy()).tolist()


def test_one_problem_has_one_optimum_in_every_form():
    edges = np.triu(random_matrix(12, 7), 1)
    cut = solve(to.MaxCut(edges)).value
    degrees = np.diag(edges.sum(0) + edges.sum(1))
    for pairs in (2 * edges, 2 * edges.T, edges + edges.T):
        assert solve(to.QUBO(pairs - degrees)).value == -cut
        assert solve(to.Ising(pairs)).value == 2 * edges.sum() - 4 * cut
    assert solve(to.MaxCut(edges.T)).value == solve(to.MaxCut(edges + edges.T)).value == cut


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e9, 1e200])
def test_the_scale_does_not_matter(scale):
    problem, values = instance("ising", scale * random_matrix(12, 1.0))
    assert solve(problem).value == pytest.approx(optimum(problem, values), rel=1e-12, abs=0)


@pytest.mark.parametrize("seed", range(3))
def test_couplings_from_a_millionth_to_a_billion_are_all_optimised(seed):
    matrix = random_matrix(14, 1.0, 0.15, seed)
    matrix *= 10.0 ** np.random.default_rng(seed).integers(-6, 10, matrix.shape)
    problem, values = instance("qubo", matrix)
    result = solve(problem, 2000)
    x = result.solution.numpy()
    assert result.value == math.fsum(matrix[np.outer(x, x) == 1])
    assert result.value == pytest.approx(optimum(problem, values), rel=1e-15)


def test_a_penalty_qubo_finds_its_best_feasible_point():
    costs, penalty = np.random.default_rng(0).integers(1, 50, (4, 4)), 10**4
    shared_line = np.kron(np.eye(4, dtype=int), np.ones((4, 4), int))
    shared_line += np.kron(np.ones((4, 4), int), np.eye(4, dtype=int))
    problem, values = instance("qubo", penalty * shared_line + np.diag(costs.ravel() - 4 * penalty))
    result = solve(problem, chains=256)
    assert result.value == optimum(problem, values)
    assert result.solution.view(4, 4).sum(0).tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("weight", [2**14, 2**31, 2**53 + 1, 2**62])
def test_large_integers_do_not_overflow(weight):
    assert solve(to.MaxCut(np.full((6, 6), weight))).value == 9 * weight
    assert solve(to.QUBO(np.full((3, 3), -weight))).value == -9 * weight


@pytest.mark.parametrize("kind", KINDS)
def test_a_flat_problem_ends_with_real_temperatures(kind):
    result = to.anneal(instance(kind, np.zeros((3, 3), int))[0], seconds=0.02)
    assert result.value == 0
    assert 0 < result.schedule.end <= result.schedule.start < math.inf


def test_a_start_is_returned_as_given_and_never_worsened():
    problem, _ = instance("maxcut", random_matrix(16, 7))
    best = solve(problem)
    for start in (best.solution, 1 - best.solution):
        assert torch.equal(solve(problem, 0, initial=start).solution, start)
        assert solve(problem, 1, initial=start, schedule=1e6).value == best.value


def test_a_cut_and_its_mirror_image_are_one_solution():
    triangle = solve(to.MaxCut(1 - np.eye(3, dtype=int)), chains=64)
    assert len(triangle.solutions.unique(dim=0)) == 6
    assert [value for _, value in triangle.best_distinct()] == [2, 2, 2, 0]


@pytest.mark.real_gpu("too many steps to simulate")
def test_samples_follow_the_gibbs_measure(device):
    problem, values = instance("ising", random_matrix(4, 1.0))
    spins, chains = problem.all_solutions(), 4000
    draws = to.sample(problem, 3.0, draws=1, chains=chains, seed=0, device=device)
    shares = (draws[0].cpu()[:, None] == spins).all(2).double().mean(0).numpy()

    def fits(temperature):
        weights = np.exp(-values(spins.numpy()) / temperature)
        law = weights / weights.sum()
        return (np.abs(shares - law) < 4 * np.sqrt(law / chains) + 1 / chains).all()

    assert fits(3.0)
    assert not fits(4.0)


@pytest.mark.parametrize(("rings", "length"), [(1, 400), (50, 4), (20, 9)])
def test_a_ferromagnetic_ring_loses_all_its_domain_walls(rings, length):
    ring = np.roll(np.eye(length, dtype=int), 1, axis=1)
    result = solve(to.MaxCut(sparse.block_diag([ring] * rings)), 5000, chains=2)
    assert result.values.tolist() == [rings * (length - length % 2)] * 2


def test_a_million_variables_stay_sparse():
    size = 10**6
    path = sparse.diags_array(np.ones(size - 1, np.int8), offsets=1, dtype=np.int8)
    assert solve(to.MaxCut(path), 20, chains=1).value > 0.9 * size


def test_every_shared_qubo_reaches_its_best_known_value(data):
    for row in csv.DictReader((data / "qubo" / "best_known.csv").read_text().splitlines()):
        problem, best = to.QUBO.read(data / "qubo" / f"{row['name']}.sparse"), row["best_known"]
        assert solve(problem, 500).value == int(best), row["name"]


def test_a_gset_graph_reaches_its_best_known_cut(data):
    assert solve(to.MaxCut.read(data / "gset" / "G1.txt"), 3000, chains=4).value == 11624
