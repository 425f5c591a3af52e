import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import torchopt as to
from tests.problems.tsp.instances import DATA, SHAPES, make, model_of
from torchopt.kernels.jobs import map_tensors
from torchopt.problems.tsp.geometry import layout
from torchopt.problems.tsp.geometry.distances import Lattice, distances_between
from torchopt.problems.tsp.geometry.metrics import METRICS

instances = st.tuples(
    st.sampled_from(DATA), st.sampled_from(SHAPES), st.integers(2, 25), st.integers(0, 99)
)


@pytest.mark.parametrize("moves", ["neighbours", "reversal"])
@settings(max_examples=60)
@given(instances)
def test_each_move_changes_the_length_as_predicted(moves, instance):
    problem = make(*instance, moves=moves)
    assume(moves == "neighbours" or problem.symmetric or not len(problem.fixed_edges))
    model, rng = model_of(problem), np.random.default_rng(0)
    rules, states = map_tensors(torch.Tensor.numpy, model.moves), model.starts(range(1), 0)
    state, energy = states[0].numpy(), float(model.energies(states))
    for _ in range(60):
        with np.errstate(invalid="ignore"):
            delta, move = rules.propose(
                state, rng.integers(model.sites), rng.integers(model.variants)
            )
        if delta < math.inf:
            rules.apply(state, move)
            energy += delta
            legs = problem.search_legs(problem.as_solutions(model.decode(states)))
            assert energy == pytest.approx(float(legs.sum()))
            assert energy == pytest.approx(float(model.energies(states)))


@given(instances)
def test_solutions_survive_encoding(instance):
    problem = make(*instance)
    model = model_of(problem)
    solutions = problem.as_solutions(model.decode(model.starts(range(4), 0)))
    assert model.decode(model.encode(solutions)).equal(solutions)


@pytest.mark.parametrize("name", METRICS)
def test_kernels_measure_as_the_exact_metric_does(name):
    metric = METRICS[name]
    degrees = torch.rand(40, metric.dimensions or 4, generator=torch.Generator().manual_seed(0))
    points = metric.prepare((degrees.double() * 320 - 160).round() / 2)  # halves give exact ties
    distances = map_tensors(torch.Tensor.numpy, distances_between(points, metric))
    measured = [[distances.distance(a, b) for b in range(40)] for a in range(40)]
    expected = metric.between(points[:, None], points).numpy()
    np.testing.assert_allclose(measured, expected, rtol=1e-13)


@pytest.mark.parametrize("metric", ["euc_2d", "ceil_2d"])
def test_narrow_distances_are_the_same_distances(metric):
    sides = np.random.default_rng(0).integers(1, 1200, 300)
    # From the origin, these are just short of a half, whole, and just over a whole.
    awkward = np.r_[
        np.c_[sides**2, sides], np.c_[3 * sides, 4 * sides] * 200, np.c_[sides**2, sides > 0]
    ]
    nodes = to.TSP(np.r_[[[0, 0]], np.unique(awkward, axis=0)] - 10**9, metric=metric).layout
    everywhere = torch.arange(nodes.nodes, dtype=nodes.dtype)[None]
    assert isinstance(narrow := nodes.narrow_distances(), Lattice)
    assert nodes.measure(narrow, everywhere).equal(nodes.measure(nodes.distances, everywhere))


@pytest.mark.parametrize(
    "options",
    [
        {"points": [[0, 0], [1, 1], [2, 0]]},
        {"points": [[0, 0], [1, 1], [2**22, 0]], "metric": "euc_2d"},
        {"distances": [[0, 2**22], [2**22, 0]]},
    ],
)
def test_distances_that_float32_would_change_stay_wide(options):
    assert to.TSP(**options).layout.narrow_distances() is None


@pytest.mark.parametrize(
    ("data", "shape"), [("float", "closed"), ("matrix", "closed"), ("space", "closed")]
)
def test_starts_are_nearest_neighbour_tours_from_different_cities(data, shape):
    problem = make(data, shape, 60)
    distances = map_tensors(torch.Tensor.numpy, problem.layout.distances)
    tours = model_of(problem).starts(range(8), 0)[:, :60].tolist()
    assert len({tour[0] for tour in tours}) > 4
    for tour in tours:
        for k in range(59):
            onward = [distances.distance(tour[k], city) for city in tour[k + 1 :]]
            assert onward[0] == min(onward)


def test_large_point_sets_have_no_matrix():
    distances = make("space", "open", layout.MOST_TABULATED + 1).layout.distances
    sizes = []
    map_tensors(lambda tensor: sizes.append(tensor.numel()), distances)
    assert sum(sizes) < 10 * layout.MOST_TABULATED
