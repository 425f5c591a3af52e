import numpy as np
import pytest
import torch

import torchopt as to
from tests.problems.fused_checks import search_of
from torchopt.annealing.population import Population
from torchopt.annealing.steppers.base import Plan

SIZE = 40
COUPLINGS, FIELDS = np.random.default_rng(0).normal(size=(2, SIZE))
RING = to.Ising(np.roll(np.diag(COUPLINGS), 1, 1), FIELDS)


def log_z(beta):
    """Return the log of the ring's partition function, by transfer matrices."""
    spins, product = np.array([-1, 1]), np.eye(2)
    for J, h in zip(COUPLINGS, FIELDS, strict=True):
        product = product @ np.exp(-beta * spins[:, None] * (J * spins + h))
    return np.log(product.trace())


def swept(problem, device, chains, steps, cuts=1, first=0):
    stepper = search_of(problem, device, exact=True, strategy="tempering").stepper
    states = stepper.model.starts(range(first, chains), 0)
    population = Population.of(states, stepper.model.energies(states), first)
    temperatures = torch.linspace(0, 4, chains, dtype=torch.float64)[None, first:]
    for step in range(0, steps, steps // cuts):
        plan = Plan(steps // cuts, steps // cuts, temperatures)
        stepper.advance(population, plan, 1, step, -np.inf)
    return stepper, population


def test_tempering_with_chains_side_by_side_gets_the_exact_averages(monkeypatch):
    monkeypatch.delattr("torchopt.annealing.steppers.fused.stepper.FusedStepper.advance")
    temperatures, step = np.array([0.7, 1.5, 30.0]), 1e-4
    table = to.sample(RING, temperatures, 300, chains=100, seed=0, device="cpu").table
    below, at, above = (
        np.array([log_z(1 / T + k * step) for T in temperatures]) for k in (-1, 0, 1)
    )
    heat = (below - 2 * at + above) / (step * temperatures) ** 2 / SIZE
    assert (abs(table.value - (below - above) / (2 * step)) < 4 * table.value_error).all()
    assert (abs(table.specific_heat - heat) < 4 * table.specific_heat_error).all()
    assert (table.specific_heat_error < 0.03 * heat).all()


@pytest.mark.parametrize("kind", [to.QUBO, to.MaxCut, to.Ising])
def test_energies_follow_the_flips(kind):
    rng = np.random.default_rng(1)
    problem = kind(
        np.triu(rng.integers(-9, 9, (SIZE, SIZE)) * (rng.random((SIZE, SIZE)) < 0.15), 1)
    )
    stepper, population = swept(problem, "cpu", 70, 333)
    values = [problem.evaluate(solution) for solution in stepper.model.decode(population.states)]
    assert (problem.sign * population.energies).tolist() == values


def test_a_chain_does_not_depend_on_its_group_its_launches_or_its_device(device):
    whole, part = swept(RING, "cpu", 70, 150)[1], swept(RING, device, 70, 150, cuts=3, first=3)[1]
    assert part.states.cpu().equal(whole.states[3:])
