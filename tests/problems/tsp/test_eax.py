import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torchopt as to
from tests.problems.fused_checks import search_of
from tests.problems.tsp.instances import DATA, SHAPES, make
from torchopt.kernels.jobs import map_tensors
from torchopt.problems.tsp.eax import cycles, frequencies, generation


def population(problem, tours=6):
    search = search_of(problem)
    model = search.stepper.model
    states = model.starts(range(tours), 0)
    return search.crossover, model, states, model.energies(states)


def lengths(problem, model, states):
    """Measure the tours exactly, and refuse any that is no permutation or drops a fixed edge."""
    return problem.search_legs(problem.as_solutions(model.decode(states))).sum(1)


def edges_of(state):
    tour = state[: len(state) // 2].tolist()
    return set(map(frozenset, zip(tour, np.roll(tour, 1), strict=True)))


def traced_children(states, seed):
    """Return the edits of each child of the first two tours, from the kernel's plain Python."""
    links = generation.links_of(states)
    walks = map_tensors(torch.Tensor.numpy, cycles.walk_scratch(links, 1))
    with np.errstate(over="ignore"):
        children, _ = cycles.trace_cycles(walks, 0, *links[:2].numpy(), seed)
    assert not walks.marks.any()
    spans = walks.spans[0].reshape(-1, 2)[:children]
    return [walks.edits[0].reshape(-1, 3)[first:last] for first, last in spans]


@settings(max_examples=20)
@given(st.sampled_from(DATA), st.sampled_from(SHAPES), st.integers(5, 150), st.integers(0, 99))
def test_a_child_takes_edges_from_its_partner_and_keeps_two_at_each_node(data, shape, size, seed):
    states = population(make(data, shape, size, seed), 2)[2]
    mine, theirs = map(edges_of, states)
    children = traced_children(states, seed)
    assert bool(children) == (mine != theirs)
    for edits in children:
        cut, joined = (set(map(frozenset, ends.tolist())) for ends in (edits[:, :2], edits[:, 1:]))
        assert len(cut) == len(joined) == len(edits)
        assert cut <= mine - theirs
        assert joined <= theirs - mine
        assert sorted(edits[:, 0]) == sorted(edits[:, 2])


def test_the_cycles_of_one_walk_are_also_tried_together():
    children = traced_children(population(to.TSP.random(300, 0), 2)[2], 0)
    sets = [set(map(tuple, edits.tolist())) for edits in children]
    assert any(part < whole for part in sets for whole in sets)


@settings(max_examples=40)
@given(st.sampled_from(DATA), st.sampled_from(SHAPES), st.integers(5, 60), st.integers(0, 99))
def test_each_mating_gives_a_valid_tour_of_the_predicted_length(data, shape, size, seed):
    problem = make(data, shape, size, seed)
    crossover, model, states, energies = population(problem)
    for mating in range(3):
        crossover.breed(states, 0, states, energies, 1, seed + mating)
        tours, positions = states.long().chunk(2, 1)
        assert tours.argsort(1).equal(positions)
        torch.testing.assert_close(lengths(problem, model, states), energies)


@pytest.mark.parametrize("data", ["float", "integer", "asymmetric", "missing roads"])
@pytest.mark.parametrize("shape", ["closed", "both ends", "fixed edges"])
def test_generations_shorten_tours_and_keep_their_lengths_right(data, shape):
    problem = make(data, shape, 200)
    crossover, model, states, energies = population(problem, 12)
    first = energies.clone()
    for seed in range(5):
        before = energies.clone()
        crossover.breed(states, 0, states, energies, 4, seed)
        assert (energies <= before).all()
        torch.testing.assert_close(lengths(problem, model, states), energies)
    assert energies.mean() < 0.98 * first.mean()


def test_the_edge_counts_match_the_populations_tours():
    states = population(make("float", "closed", 70))[2]
    tours = states[:, :70].numpy()
    expected = np.zeros((70, 70), int)
    np.add.at(expected, (tours, np.roll(tours, 1, axis=1)), 1)
    counts = frequencies.edge_counts(generation.links_of(states))[0].numpy()
    found = [[frequencies.uses(counts, a, b) for b in range(a)] for a in range(70)]
    assert found == [(expected + expected.T)[a, :a].tolist() for a in range(70)]
