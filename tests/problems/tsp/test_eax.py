from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.problems.tsp.instances import DATA, SHAPES, make
from torchopt.kernels.jobs import map_tensors
from torchopt.problems.tsp.eax import crossover, frequencies, generation
from torchopt.problems.tsp.eax.child import become
from torchopt.runtime.devices import CPU


def first_generation(model, states, energies, seed=0):
    """The job of one mating, in arrays. The population is left as it was."""
    with mock.patch.object(crossover, "launch", wraps=crossover.launch) as launch:
        model.crossover.breed(states, 0, states.clone(), energies.clone(), 1, seed)
    return map_tensors(torch.Tensor.numpy, launch.call_args.args[1])


def population(problem, tours=6):
    model = problem.fused_model(CPU, exact=False)
    states = model.starts(range(tours), 0)
    return model, states, model.energies(states)


def lengths(problem, model, states):
    """Through `as_solutions`, which refuses anything but a permutation that keeps fixed edges."""
    return problem.search_legs(problem.as_solutions(model.decode(states))).sum(1)


@settings(max_examples=30)
@given(st.sampled_from(DATA), st.sampled_from(SHAPES), st.integers(5, 60), st.integers(0, 99))
def test_every_child_is_a_valid_tour_of_the_predicted_length(data, shape, size, seed):
    problem = make(data, shape, size, seed)
    model, states, energies = population(problem)
    job, n = first_generation(model, states, energies, seed), problem.layout.nodes
    child = job.scratch[0]
    for number in range(generation.CHILDREN):
        offspring, mine = states[:1].clone(), job.links[0].copy()
        state, theirs = offspring[0].numpy(), job.links[1 + number % 5]
        with np.errstate(all="ignore"):
            count, gain = generation._make_child(job, state, mine, theirs, child, seed, number)
        if gain >= 0:
            become(state, job.own[0, 1], child, count, n)
            assert (state[n:][state[:n]] == np.arange(n)).all()
            assert lengths(problem, model, offspring).item() == pytest.approx(
                energies[0].item() - gain
            )


@pytest.mark.parametrize("data", ["float", "integer", "asymmetric", "missing roads"])
@pytest.mark.parametrize("shape", ["closed", "both ends", "fixed edges"])
def test_generations_shorten_tours_and_keep_count(data, shape):
    problem = make(data, shape, 200)
    model, states, energies = population(problem, 12)
    first = energies.clone()
    for seed in range(5):
        before = energies.clone()
        model.crossover.breed(states, 0, states, energies, 4, seed)
        assert (energies <= before).all()
        torch.testing.assert_close(lengths(problem, model, states), energies)
    assert energies.mean() < 0.98 * first.mean()


def test_each_edge_is_counted():
    model, states, energies = population(make("float", "closed", 70))
    tours = states[:, :70].numpy()
    expected = np.zeros((70, 70), int)
    np.add.at(expected, (tours, np.roll(tours, 1, axis=1)), 1)
    counts = first_generation(model, states, energies).counts
    found = [[frequencies.uses(counts, a, b) for b in range(a)] for a in range(70)]
    assert found == [(expected + expected.T)[a, :a].tolist() for a in range(70)]
