import numpy as np
import pytest
import torch
from scipy import sparse

import torchopt as to
from tests.problems.binary.cases import KINDS, instance, lattice, random_matrix
from torchopt.annealing.budget import Budget
from torchopt.annealing.engines.base import Plan
from torchopt.annealing.population import Population
from torchopt.problems.binary.packed.engine import PackedEngine
from torchopt.runtime.devices import CPU

GLASS = to.Ising(lattice(15, 2, [-1, 1]), np.arange(225) % 3 - 1)


def engine_for(problem, device=CPU, budget=None, chains=256):
    return problem.fused_model(device, False).engine(device, budget or Budget(1.0), chains)


def advanced(engine, chains, temperature, *launches):
    states = engine.model.starts(chains, 0)
    population, step = Population.of(states, engine.model.energies(states), chains.start), 0
    for steps in launches:
        temperatures = torch.full((-(-steps // 77), 1), temperature, dtype=torch.float64)
        accepted = engine.advance(population, Plan(steps, 77, temperatures), 0, step, -np.inf)
        step += steps
    return population, accepted


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "scale", "density"), [(255, 1, 0.01), (256, 3, 0.02)])
def test_energies_are_true_and_descent_ends_at_a_local_minimum(kind, size, scale, density):
    problem, values = instance(kind, 0.1 * random_matrix(size, scale, density))
    model = (engine := engine_for(problem)).model
    population, _ = advanced(engine, range(70), 0.0, 200 * size)
    solutions = model.decode(population.states)
    assert torch.equal(model.encode(solutions), population.states)
    energies = problem.sign * values(solutions.numpy())
    assert population.energies.numpy() == pytest.approx(energies)
    neighbours = np.where(np.eye(size), 1 + problem.low - solutions[69].numpy(), solutions[69])
    assert (problem.sign * values(neighbours) > energies[69] - 1e-9).all()


@pytest.mark.parametrize(("degree", "temperature"), [(1, 1.5), (16, 20), (17, 20), (255, 300)])
def test_a_spin_follows_the_boltzmann_law_at_any_degree(degree, temperature):
    biases = np.where(np.arange(600) < 100, degree, 1)
    engine = engine_for(to.Ising(sparse.csr_array((600, 600)), biases))
    population, _ = advanced(engine, range(2560), temperature, 100 * 600)
    mean = engine.model.decode(population.states)[:, :100].double().mean()
    # The chains of a group share their draws, so only the 100 spins of 10 groups are independent.
    assert mean == pytest.approx(-np.tanh(degree / temperature), abs=3 / np.sqrt(1000))


def test_chains_that_start_alike_part():
    result = to.anneal(GLASS, steps=5000, chains=64, initial=np.ones(225), schedule=1.0, seed=0)
    assert len(result.solutions.unique(dim=0)) > 60


def test_neither_launches_nor_ranks_change_the_chains():
    engine = engine_for(GLASS, budget=Budget(steps=40_000))
    whole, _ = advanced(engine, range(600), 2.0, 40_000)
    part, _ = advanced(engine, range(250, 520), 2.0, 770, 30_030, 9200)
    assert whole.best_steps.all()
    for name in ("states", "energies", "best_states", "best_steps"):
        assert torch.equal(getattr(whole, name)[250:520], getattr(part, name))


def test_at_infinite_temperature_nearly_all_flips_are_accepted():
    _, accepted = advanced(engine_for(GLASS), range(512), np.inf, 2250)
    assert accepted.double().mean() == pytest.approx(2250 * 15 / 16, rel=0.05)


def test_packing_is_chosen_for_small_whole_ratios_and_enough_chains_or_time():
    assert isinstance(engine_for(to.MaxCut(lattice(15, 2, [0.2, 0.3]))), PackedEngine)
    assert isinstance(engine_for(GLASS, chains=None), PackedEngine)
    assert engine_for(to.MaxCut(lattice(15, 2, None))) is None
    assert engine_for(to.MaxCut(lattice(15, 2, [1, 1000]))) is None
    assert engine_for(to.Ising(lattice(15, 2, [1]), {0: 300})) is None
    assert engine_for(GLASS, chains=4) is None
    assert engine_for(GLASS, budget=Budget(steps=1000), chains=None) is None
    assert GLASS.fused_model(CPU, True).engine(CPU, Budget(1.0), 256) is None


def test_a_run_resumes_exactly(tmp_path):
    options = {"steps": 50_000, "chains": 40, "seed": 0}
    path, whole = tmp_path / "run", to.anneal(GLASS, **options)
    to.anneal(GLASS, checkpoint=path, callback=lambda record: record.steps > 20_000, **options)
    assert torch.equal(to.anneal(GLASS, checkpoint=path, **options).solutions, whole.solutions)


@pytest.mark.gpu
def test_a_gpu_makes_the_same_chains():
    problem = to.Ising(lattice(15, 2, [-1, 2]), {0: 20})
    cpu, gpu = (
        advanced(engine_for(problem, torch.device(name)), range(200, 300), 2.0, 500, 400)
        for name in ("cpu", "cuda:0")
    )
    assert torch.equal(cpu[0].states, gpu[0].states.cpu())
    assert torch.equal(cpu[0].energies, gpu[0].energies.cpu())
    assert torch.equal(cpu[1], gpu[1].cpu())
