"""Random small problems of every kind, against exhaustive search and against themselves."""

import math

import numpy as np
import pandas as pd
import pytest
import torch

import torchopt as to
from tests.problems.tsp.instances import exhaustive_optimum

POINTS = np.random.default_rng(0).random((8, 2))


def random_cities(rng, size):
    """Return the arguments of `TSP` for points or distances of a random kind and scale."""
    scale, kind = 10.0 ** rng.integers(-9, 10), rng.integers(8)
    if kind == 0:  # with many ties and repeated cities
        metric = rng.choice(["euc_2d", "ceil_2d", "att", "manhattan", "chebyshev", "geo"])
        return {"points": rng.integers(0, 4, (size, 2)), "metric": metric}
    if kind == 1:
        return {"points": rng.uniform(-1, 1, (size, 2)) * [90, 180], "metric": "haversine"}
    if kind == 2:
        return {"points": scale * (rng.random((size, rng.integers(1, 5))) + rng.choice([0, 1e4]))}
    if kind == 3:  # in tight clusters
        centres = rng.random((3, 2))[rng.integers(3, size=size)]
        return {"points": scale * (centres + 1e-4 * rng.random((size, 2)))}
    matrix = [
        rng.integers(-5, 6, (size, size)),
        rng.normal(size=(size, size)) + rng.choice([0, 1e4]),
        np.exp(4 * rng.normal(size=(size, size))),
        np.where(rng.random((size, size)) < 0.25, np.inf, rng.random((size, size))),
    ][kind - 4]
    return {"distances": scale * (matrix + matrix.T if rng.random() < 0.5 else matrix)}


def random_problem(seed):
    """Return a problem given by positions, and the same with its cities shuffled and named."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(5, 10))
    cities, route, closed = random_cities(rng, size), rng.permutation(size), rng.random() < 0.5
    start = int(route[0]) if rng.random() < 0.5 else None
    end = int(route[-1]) if rng.random() < 0.5 and not closed else None
    edges = [route[k : k + 2].tolist() for k in range(size - 1) if rng.random() < 0.12]
    plain = to.TSP(**cities, closed=closed, start=start, end=end, fixed_edges=edges)

    numbers = (rng.permutation(size) + rng.choice([0, 1, 100])).tolist()
    name_of = dict(enumerate(numbers if rng.random() < 0.7 else map("city {}".format, numbers)))
    order = rng.permutation(size)
    if "points" in cities:
        cities["points"] = cities["points"][order]
    else:
        cities["distances"] = cities["distances"][np.ix_(order, order)]
    named = to.TSP(
        **cities,
        names=[name_of[city] for city in order],
        closed=closed,
        start=name_of.get(start),
        end=name_of.get(end),
        fixed_edges=[(name_of[a], name_of[b]) for a, b in edges],
    )
    return plain, named, {name: city for city, name in name_of.items()}


@pytest.mark.parametrize("seed", range(25))
def test_default_runs_find_the_optimum_whatever_the_names_order_and_scale(seed):
    plain, named, position_of = random_problem(seed)
    optimum = exhaustive_optimum(plain)
    if optimum == math.inf:
        with pytest.raises(to.InputError, match="no finite tour"):
            to.anneal(named, seed=seed)
        return
    result = to.anneal(named, seed=seed)
    longest = float(named.legs(result.solution).abs().max())
    assert result.value == pytest.approx(optimum, rel=0, abs=1e-11 * longest)
    assert named.evaluate(result.labelled) == result.value
    tour = [position_of[name] for name in result.labelled]
    assert plain.evaluate(tour) == pytest.approx(result.value, rel=0, abs=1e-11 * longest)


def test_whole_numbers_in_an_index_are_names_and_a_tensor_holds_positions():
    frame = pd.DataFrame(POINTS, columns=["x", "y"], index=range(1, 9))
    path = to.anneal(to.TSP(frame, closed=False, start=1, end=torch.tensor(1)), seed=0).labelled
    assert (path[0], path[-1]) == (1, 2)
    assert to.TSP(frame, fixed_edges=[(1, 7)]).fixed_edges.tolist() == [[0, 6]]
    with pytest.raises(to.InputError, match="start names 0, which is not one of the labels"):
        to.TSP(frame, start=0)
    with pytest.raises(to.InputError, match="must join city 1 and city 7"):
        to.TSP(frame, fixed_edges=[(1, 7)]).evaluate(range(1, 9))


def test_a_labelled_tour_can_be_the_start_of_another_run():
    problem = to.TSP(POINTS, names=[3, 0, 5, 1, 4, 2, 7, 6])
    best = to.anneal(problem, seed=0)
    assert to.anneal(problem, steps=0, chains=1, initial=best.labelled).value == best.value


def test_cities_on_a_line_are_ordered_by_position_whatever_their_names():
    line = to.TSP(np.c_[[4, 0, 2, 5, 1, 3]], names=[1, 2, 3, 4, 5, 0], closed=False)
    assert to.anneal(line).value == 5


def test_a_files_fixed_edges_keep_their_cities_when_names_are_added(tmp_path):
    cities = "".join(f"{k + 1} {k} {k * k}\n" for k in range(4))
    header = "EDGE_WEIGHT_TYPE: EUC_2D\nFIXED_EDGES_SECTION\n1 3\n-1\nNODE_COORD_SECTION\n"
    (tmp_path / "four.tsp").write_text(header + cities)
    assert to.TSP.read(tmp_path / "four.tsp", names=[3, 2, 1, 0]).fixed_edges.tolist() == [[0, 2]]
