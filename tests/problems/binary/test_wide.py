import pytest
import torch

import torchopt as to
from tests.problems.binary.cases import lattice
from tests.problems.fused_checks import search_of
from torchopt.annealing.budget import Budget
from torchopt.annealing.population import Population
from torchopt.annealing.steppers.base import Plan
from torchopt.problems.binary.wide import WideStepper


@pytest.mark.gpu
@pytest.mark.parametrize("weights", [None, [-97, 3, 100]])
def test_a_block_of_warps_descends_to_true_energies(weights):
    problem = to.Ising(lattice(16, 2, weights))
    stepper = search_of(problem, "cuda:0", Budget(1.0)).stepper
    assert isinstance(stepper, WideStepper)
    states = stepper.model.starts(range(2), 0)
    population = Population.of(states, stepper.model.energies(states))
    before = population.energies.cpu().clone()
    accepted = stepper.advance(population, Plan.at(0.0, 2000, 77), 0, 5, -torch.inf)
    solutions = stepper.model.decode(population.best_states)
    assert torch.equal(stepper.model.encode(solutions), population.states)
    values = [problem.evaluate(solution) for solution in solutions.cpu()]
    assert population.best_energies.tolist() == pytest.approx(values)
    assert (population.energies.cpu() < before - 0.4 * abs(problem.matrix).sum()).all()
    assert (accepted > 50).all()
