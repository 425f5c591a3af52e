import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

import torchopt as to
from tests.problems.binary.cases import KINDS, instance, lattice, random_matrix
from tests.problems.fused_checks import search_of
from torchopt.annealing.budget import Budget


def bred(problem, solutions, device="cpu", **settings):
    search = search_of(problem, device, chains=len(solutions), strategy="recombination")
    model, crossover = search.stepper.model, search.crossover
    vars(crossover).update(settings)
    states = model.encode(solutions.to(model.device))
    energies = model.energies(states)
    crossover.breed(states.clone(), 0, states, energies, 1, 0)
    return model.decode(states).cpu(), energies.cpu()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [2, 1.0])
def test_mating_keeps_energies_exact_and_never_raises_one(kind, scale):
    problem, values = instance(kind, random_matrix(80, scale, 0.03))
    parents = to.anneal(problem, steps=100, chains=9, seed=0).solutions
    children, energies = bred(problem, parents)
    gains = problem.sign * values(parents.numpy()) - energies.numpy()
    assert energies.numpy() == pytest.approx(problem.sign * values(children.numpy()))
    assert gains.min() > -1e-12 < gains.mean() - 1


@pytest.mark.parametrize("mirror", [1, -1])
def test_a_chain_takes_the_good_patch_and_leaves_the_bad(mirror):
    parents = torch.ones(2, 12, 12, dtype=torch.int64)
    parents[0, 1:5, 1:5] = parents[1, 7:10, 7:10] = -1
    parents[1] *= mirror
    ferromagnet = to.Ising(lattice(12, 2, [-1]))
    assert bred(ferromagnet, parents.flatten(1), effort=0)[1].tolist() == [-288, -288]


@pytest.mark.parametrize(("side", "dimensions", "weights"), [(50, 2, [-1, 1]), (10, 3, None)])
def test_recombination_beats_the_same_chains_left_alone(side, dimensions, weights):
    problem = to.Ising(lattice(side, dimensions, weights))
    alone, together = (
        to.anneal(problem, steps=50 * problem.size, chains=32, seed=0, strategy=strategy)
        for strategy in ("independent", "recombination")
    )
    assert together.value < alone.value - 2 * alone.values.std()


def test_recombination_is_the_default_only_where_it_pays():
    def strategy(weights, budget, chains=None):
        return search_of(to.MaxCut(weights), budget=budget, chains=chains).strategy

    cube = lattice(10, 3, None)
    expander = sparse.triu(nx.to_scipy_sparse_array(nx.random_regular_graph(6, 1000, seed=0)))
    assert strategy(cube, Budget(1.0)) == strategy(expander, Budget(1.0)) == "recombination"
    assert strategy(cube, Budget(0.003)) == strategy(cube, Budget(1.0), 8) == "independent"
    assert strategy(cube, Budget(steps=10**9)) == "independent"
    assert strategy(expander * np.arange(1.0, 1001), Budget(0.05)) == "independent"


@pytest.mark.parametrize("weights", ["unit", "real"])
def test_recombination_is_the_default_on_a_graph_with_hubs(weights):
    graph = nx.barabasi_albert_graph(2000, 3, seed=0)
    graph.add_edges_from((0, vertex) for vertex in range(1, 600))
    edges = sparse.triu(nx.to_scipy_sparse_array(graph, dtype=float)).tocsr()
    if weights == "real":
        edges.data = np.random.default_rng(0).normal(size=edges.nnz)
    assert search_of(to.MaxCut(edges), budget=Budget(1.0)).strategy == "recombination"


def test_a_default_run_reaches_a_target_on_a_gset_torus(data):
    result = to.anneal(to.MaxCut.read(data / "gset" / "G32.txt"), target=1410, seed=0)
    assert (result.value, result.strategy) == (1410, "recombination")


def test_breeding_ends_once_the_best_stalls_and_the_rest_do_not_catch_up():
    problem = to.Ising(lattice(12, 2, [-1]))
    search = search_of(problem, chains=2, strategy="recombination")
    model = search.stepper.model

    def matings_left(parents, states):
        born = search.crossover.breed(parents, 0, states, model.energies(states), 1, 0)
        return born.matings_left

    assert matings_left(model.starts(range(2), 0), model.starts(range(2), 0)) > 0
    patched = torch.ones(2, 12, 12, dtype=torch.int64)
    patched[:, 1:5, 1:5] = -1
    parents = model.encode(patched.flatten(1))
    assert matings_left(parents, torch.cat([parents[:1], model.encode(torch.ones(1, 144))])) == 0


def test_a_problem_with_no_couplings_can_be_recombined():
    problem = to.QUBO(np.zeros((9, 9)))
    assert to.anneal(problem, steps=20, chains=4, strategy="recombination").value == 0


@pytest.mark.gpu
@pytest.mark.parametrize(("side", "dimensions", "weights"), [(5, 3, [-1, 1]), (13, 2, [-1, 2])])
def test_a_gpu_makes_the_same_children(side, dimensions, weights):
    problem = to.Ising(lattice(side, dimensions, weights), {0: 1})
    parents = to.anneal(problem, steps=500, chains=5, seed=0, device="cpu").solutions
    cpu, gpu = (bred(problem, parents, name) for name in ("cpu", "cuda:0"))
    assert all(map(torch.equal, cpu, gpu))
    assert not torch.equal(cpu[0], parents)


@pytest.mark.simulated_gpu
def test_a_mating_and_a_packed_sweep_keep_most_lanes_busy():
    from tests.simulator.profile import profiling

    problem, options = to.Ising(lattice(40, 2, [-1, 1])), {"chains": 32, "seed": 0}
    parents = to.anneal(problem, steps=160_000, device="cpu", **options).solutions
    with profiling() as profiles:
        bred(problem, parents, "cuda:0")
    live = {kernel.name: profile.live_lanes for kernel, profile in profiles.items()}
    assert min(live["mate"], live["sweep_group"]) >= 16


@pytest.mark.gpu
def test_a_gpu_claims_fewer_matings_where_hubs_slow_its_sweeps(monkeypatch):
    monkeypatch.setattr("torchopt.kernels.cuda.most_warps", lambda device: 4224)  # an H100's
    graphs = nx.barabasi_albert_graph(2000, 6, seed=0), nx.random_regular_graph(6, 2000, seed=0)
    with_hubs, without = (
        search_of(to.MaxCut(graph), "cuda:0", Budget(3.0)).crossover.workers for graph in graphs
    )
    assert with_hubs < without
