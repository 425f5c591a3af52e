import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

import torchopt as to
from tests.problems.binary.cases import KINDS, instance, lattice, random_matrix
from tests.problems.fused_checks import search_of
from torchopt.annealing.budget import Budget
from torchopt.annealing.population import Population
from torchopt.annealing.steppers.base import Plan
from torchopt.problems.binary.packed.stepper import PackedStepper

GLASS = to.Ising(lattice(15, 2, [-1, 1]), np.arange(225) % 3 - 1)


def stepper_for(problem, device="cpu", budget=None, chains=256, **request):
    return search_of(problem, device, budget or Budget(1.0), chains=chains, **request).stepper


def is_packed(problem, **request):
    return isinstance(stepper_for(problem, **request), PackedStepper)


def advanced(stepper, chains, temperature, *launches):
    states = stepper.model.starts(chains, 0)
    population, step = Population.of(states, stepper.model.energies(states), chains.start), 0
    for steps in launches:
        temperatures = torch.full((-(-steps // 77), 1), temperature, dtype=torch.float64)
        accepted = stepper.advance(population, Plan(steps, 77, temperatures), 0, step, -np.inf)
        step += steps
    return population, accepted


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "scale", "density"), [(255, 1, 0.01), (256, 3, 0.02)])
def test_energies_are_true_and_descent_ends_at_a_local_minimum(kind, size, scale, density):
    problem, values = instance(kind, 0.1 * random_matrix(size, scale, density))
    model = (stepper := stepper_for(problem)).model
    population, _ = advanced(stepper, range(70), 0.0, 200 * size)
    solutions = model.decode(population.states)
    assert torch.equal(model.encode(solutions), population.states)
    energies = problem.sign * values(solutions.numpy())
    assert population.energies.numpy() == pytest.approx(energies)
    neighbours = np.where(np.eye(size), 1 + problem.low - solutions[69].numpy(), solutions[69])
    assert (problem.sign * values(neighbours) > energies[69] - 1e-9).all()


@pytest.mark.parametrize(("degree", "temperature"), [(1, 1.5), (16, 20), (17, 20), (600, 700)])
def test_a_spin_follows_the_boltzmann_law_at_any_degree(degree, temperature):
    biases = np.where(np.arange(600) < 60, degree, 1)
    problem = to.Ising(sparse.csr_array((600, 600)), biases)
    problem.keeps_gibbs_measure = True
    stepper = stepper_for(problem)
    population, _ = advanced(stepper, range(2560), temperature, 100 * 600)
    mean = stepper.model.decode(population.states)[:, :60].double().mean()
    # The chains of a group share their draws, so only the 60 spins of 10 groups are independent.
    assert mean == pytest.approx(-np.tanh(degree / temperature), abs=3 / np.sqrt(600))


def test_chains_with_the_same_start_diverge():
    result = to.anneal(GLASS, steps=5000, chains=64, initial=np.ones(225), schedule=1.0, seed=0)
    assert len(result.solutions.unique(dim=0)) > 60


def test_neither_launches_nor_ranks_change_the_chains():
    stepper = stepper_for(GLASS, budget=Budget(steps=40_000))
    whole, _ = advanced(stepper, range(600), 2.0, 40_000)
    part, _ = advanced(stepper, range(250, 520), 2.0, 770, 30_030, 9200)
    assert whole.best_steps.all()
    for name in ("states", "energies", "best_states", "best_steps"):
        assert torch.equal(getattr(whole, name)[250:520], getattr(part, name))


def test_at_infinite_temperature_nearly_all_flips_are_accepted():
    _, accepted = advanced(stepper_for(GLASS), range(512), np.inf, 2250)
    assert accepted.double().mean() == pytest.approx(2250 * 15 / 16, rel=0.05)


def test_packing_is_chosen_for_small_whole_ratios_and_enough_chains_or_time():
    assert is_packed(to.MaxCut(lattice(15, 2, [0.2, 0.3])))
    assert is_packed(GLASS, chains=None)
    assert not is_packed(to.MaxCut(lattice(15, 2, None)))
    assert not is_packed(to.MaxCut(lattice(15, 2, [1, 1000])))
    assert is_packed(to.MaxCut(nx.star_graph(4096)))
    assert not is_packed(to.MaxCut(nx.star_graph(4097)))
    assert not is_packed(GLASS, chains=4)
    assert not is_packed(GLASS, budget=Budget(steps=1000), chains=None)
    assert not is_packed(GLASS, exact=True)


def test_a_run_resumes_exactly(tmp_path):
    options = {"steps": 50_000, "chains": 40, "seed": 0}
    path, whole = tmp_path / "run", to.anneal(GLASS, **options)
    to.anneal(GLASS, checkpoint=path, callback=lambda record: record.steps > 20_000, **options)
    assert torch.equal(to.anneal(GLASS, checkpoint=path, **options).solutions, whole.solutions)


@pytest.mark.gpu
def test_a_gpu_makes_the_same_chains():
    problem = to.Ising(lattice(15, 2, [-1, 2]), {0: 14})
    cpu, gpu = (
        advanced(stepper_for(problem, name), range(200, 300), 2.0, 500, 400)
        for name in ("cpu", "cuda:0")
    )
    assert torch.equal(cpu[0].states, gpu[0].states.cpu())
    assert torch.equal(cpu[0].energies, gpu[0].energies.cpu())
    assert torch.equal(cpu[1], gpu[1].cpu())
