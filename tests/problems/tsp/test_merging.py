import pytest
import torch

import torchopt as to
from tests.problems.tsp.instances import DATA, SHAPES, make
from tests.problems.tsp.test_eax import lengths, population
from torchopt.problems.tsp.eax import merging
from torchopt.problems.tsp.eax.crossover import EdgeAssembly


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("data", DATA)
def test_a_merge_gives_a_valid_and_shorter_tour_of_the_predicted_length(data, shape):
    problem = make(data, shape, 120)
    crossover, model, states, energies = population(problem, 16)
    best = energies.min()
    crossover.merge(states, energies.argsort(), 0, states, energies, 0)
    assert energies.min() < best
    torch.testing.assert_close(lengths(problem, model, states), energies)


def test_two_cycles_that_each_split_the_tour_are_applied_together():
    tour, size = list(range(24)), 24
    # Two crossing bridges, each of which trades three edges, so that no 2-exchange makes up for it.
    partner = [0, 1, 2, 17, 16, 18, 19, 20, 11, 10, 12, 13, 14, 15, 3, 4, 5, 6, 7, 8, 9, 21, 22, 23]
    matrix = torch.full((size, size), 100)
    for order, length in [(tour, 10), (partner, 9)]:
        a, b = torch.tensor(order), torch.tensor(order).roll(1)
        matrix[a, b] = matrix[b, a] = torch.where(matrix[a, b] == 10, 10, length)
    problem = to.TSP(distances=matrix)
    crossover, model, _, _ = population(problem)
    states = model.encode(torch.tensor([tour, partner]))
    energies = model.energies(states)

    bred, bred_energies = states.clone(), energies.clone()
    crossover.breed(states, 0, bred, bred_energies, 20, 0)
    merging.merge_into(model.graph, states[:1], energies[:1], states[1:], torch.tensor([0]), 4)
    assert energies[0] == problem.evaluate(partner) < bred_energies[0]


def test_a_run_merges_its_converged_population(monkeypatch):
    gains, real = [], EdgeAssembly.merge

    def noted(self, parents, ranking, first, states, energies, seed):
        best = float(energies.min())
        real(self, parents, ranking, first, states, energies, seed)
        gains.append(best - float(energies.min()))

    monkeypatch.setattr(EdgeAssembly, "merge", noted)
    to.anneal(to.TSP.random(2500, 0), steps=50, chains=8, seed=0)
    assert gains[0] > 0 == gains[-1]
