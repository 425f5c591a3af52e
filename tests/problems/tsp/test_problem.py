import csv
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import torch
from scipy.spatial.distance import cdist

import torchopt as to
from tests.problems.fused_checks import search_of
from tests.problems.tsp.instances import DATA, SHAPES, exhaustive_optimum, make
from torchopt.formats.tours import read_tour
from torchopt.problems.tsp.starts import assignment

POINTS = np.random.default_rng(0).random((200, 2))


def solve(problem, **options):
    return to.anneal(problem, **{"steps": 100 * problem.size, "chains": 32, "seed": 0} | options)


def best_known(folder):
    with (folder / "best_known.csv").open() as file:
        return {row["name"]: int(row["best_known"]) for row in csv.DictReader(file)}


def test_every_published_tour_has_its_optimal_length(data):
    optima, tours = best_known(data / "tsplib"), sorted((data / "tsplib").glob("*.opt.tour"))
    assert len(tours) > 15
    for path in tours:
        name = path.name.split(".")[0]
        value = to.TSP.read(path.with_name(f"{name}.tsp")).evaluate(read_tour(path))
        assert (name, value, type(value)) == (name, optima[name], int)


@pytest.mark.parametrize(
    "name", ["att48.tsp", "gr96.tsp", "gr120.tsp", "tsp225.tsp", "ftv70.atsp", "p43.atsp"]
)
def test_small_library_instances_are_solved(data, name):
    path = data / ("atsp" if name.endswith("atsp") else "tsplib") / name
    assert solve(to.TSP.read(path), chains=128).value == best_known(path.parent)[path.stem]


def test_a_fixed_edge_in_a_file_is_kept(data):
    result = solve(to.TSP.read(data / "tsplib" / "linhp318.tsp"), chains=200)
    assert result.value == 41345 + 3869


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("data", DATA)
def test_the_optimum_matches_exhaustive_search(data, shape):
    for size in (1, 2, 3, 4, 5, 8, 10 if shape in ("closed", "fixed edges") else 9):
        problem = make(data, shape, size, seed=size)
        result = solve(problem)
        assert result.strategy == "recombination"
        assert result.value == pytest.approx(exhaustive_optimum(problem)), size


@pytest.mark.parametrize("shape", SHAPES[:5])
@pytest.mark.parametrize("data", ["float", "asymmetric"])
def test_reversals_find_the_optimum_too(data, shape):
    for size in (1, 2, 3, 7):
        problem = make(data, shape, size, moves="reversal")
        assert solve(problem, steps=5000).value == pytest.approx(exhaustive_optimum(problem))


@pytest.mark.parametrize(
    ("points", "length"),
    [
        ([[3, 4]], 0),
        ([[1, 1], [4, 5]], 10),
        ([[0, 0], [3, 0], [0, 4]], 12),
        ([[0, 0], [1, 1], [1, 0], [0, 1]], 4),
        ([[7, 7]] * 500, 0),
        (np.random.default_rng(0).permutation(900)[:, None] * [3, 4], 2 * 899 * 5),
        (np.random.default_rng(0).permutation(900)[:, None], 2 * 899),
    ],
)
def test_trivial_instances_are_answered_at_once(points, length):
    result = to.anneal(to.TSP(points), seconds=600)
    assert (result.value, result.stop_reason) == (pytest.approx(length), "optimal")
    assert solve(to.TSP(points), chains=4).value == pytest.approx(length)


@pytest.mark.parametrize("moved", [POINTS * 1e-9, POINTS * 1e9, POINTS + 1e9])
def test_scale_and_offset_do_not_matter(moved):
    problem = to.TSP(POINTS)
    assert problem.evaluate(solve(to.TSP(moved)).solution) == pytest.approx(
        solve(problem).value, rel=2e-3
    )


@pytest.mark.parametrize("width", [1e-3, 1e-7, 0.0])
def test_tight_clusters_are_toured_as_well_as_their_centres(width):
    centres = POINTS[:40]
    points = np.repeat(centres, 15, axis=0) + width * np.random.default_rng(1).random((600, 2))
    within = 40 * 4 * width
    assert solve(to.TSP(points)).value <= solve(to.TSP(centres)).value * 1.0001 + within


def test_the_inside_of_distant_clusters_is_toured_well_too():
    problem = to.TSP(np.vstack([POINTS[:100] + np.array([1e6 * k, 0]) for k in range(3)]))
    legs = problem.legs(solve(problem).solution)
    assert (legs > 9).sum() <= 4
    assert legs[legs < 9].sum() < 3 * solve(to.TSP(POINTS[:100])).value


@pytest.mark.parametrize("shape", ["closed", "both ends", "fixed edges"])
def test_asymmetric_distances_with_no_geometry_end_near_their_lower_bound(shape):
    problem = make("asymmetric", shape, 150)
    costs = problem.distances + 1e6 * np.eye(150)
    bound = costs[scipy.optimize.linear_sum_assignment(costs)].sum()
    fixed = sum(problem.distances[a, b] for a, b in problem.fixed_edges)
    assert solve(problem).value < 1.03 * bound + fixed
    starts = search_of(problem).crossover.seed_solutions(0, 32, None)
    assert min(map(problem.evaluate, starts)) < 1.3 * bound + fixed


@pytest.mark.parametrize(
    "options",
    [{"closed": False, "start": 3, "end": 77}, {"fixed_edges": [(0, 599)]}, {"closed": False}],
)
@pytest.mark.parametrize("as_matrix", [False, True])
def test_clusters_are_ordered_whatever_the_ends_and_edges(options, as_matrix):
    points = np.repeat(POINTS[:40], 15, axis=0) + 1e-6 * np.random.default_rng(1).random((600, 2))
    problem = to.TSP(
        **{"distances": cdist(points, points)} if as_matrix else {"points": points}, **options
    )
    coarse = {
        name: value if name == "closed" else np.array(value) // 15
        for name, value in options.items()
    }
    assert solve(problem).value <= 1.005 * solve(to.TSP(POINTS[:40], **coarse)).value


def test_huge_entries_do_not_drown_the_real_distances():
    matrix = cdist(POINTS[:80], POINTS[:80])
    matrix[matrix > 0.35] = 1e18
    assert solve(to.TSP(distances=matrix)).value == pytest.approx(
        solve(to.TSP(POINTS[:80])).value, rel=2e-3
    )


def test_an_open_path_keeps_its_named_ends_and_has_no_closing_leg():
    names = [f"city {k}" for k in range(200)]
    result = solve(to.TSP(POINTS, closed=False, start="city 5", end=9, names=names))
    assert (result.labelled[0], result.labelled[-1]) == ("city 5", "city 9")
    legs = np.linalg.norm(np.diff(POINTS[result.solution], axis=0), axis=1)
    assert result.value == pytest.approx(legs.sum())
    assert solve(to.TSP(POINTS[:20], start=7)).solution[0] == 7


def test_a_large_open_path_needs_no_table_and_wide_indices():
    problem = to.TSP.random(33_000, 0, closed=False, start=0)
    result = to.anneal(problem, steps=500_000, chains=1, seed=0, schedule=0.0)
    assert result.solution[0] == 0
    assert result.value == pytest.approx(float(result.values[0]))
    assert result.value < 0.9 * math.sqrt(33_000) < 1.1 * result.history.best[0]


def test_latitudes_and_longitudes_give_great_circles():
    quarter = math.pi / 2 * 6371.0088
    assert to.TSP([[0, 0], [0, 90], [90, 0]], metric="haversine").evaluate(
        [0, 1, 2]
    ) == pytest.approx(3 * quarter)
    across_the_date_line = to.TSP([[1, 179.5], [1, -179.5]], metric="haversine", closed=False)
    assert across_the_date_line.evaluate([0, 1]) == pytest.approx(quarter / 90, rel=1e-3)


def test_missing_roads_are_avoided_or_reported():
    ring = scipy.sparse.coo_array((np.ones(30), (np.arange(30), (np.arange(30) + 7) % 30)))
    assert solve(to.TSP(distances=ring)).value == 30
    islands = np.where(np.arange(8)[:, None] // 4 == np.arange(8) // 4, 1.0, np.inf)
    assert to.TSP(distances=islands).evaluate(range(8)) == math.inf
    with pytest.raises(to.InputError, match="no finite tour"):
        solve(to.TSP(distances=islands))


RING = np.array(
    [[0, 1, 0, 0, 2], [1, 0, 1, 0, 0], [0, 1, 0, 1, 0], [0, 0, 1, 0, 1], [2, 0, 0, 1, 0]]
)
FRENCH = {"lon": [2.35, -4.49, 7.26, 4.36, 3.06], "lat": [48.86, 48.39, 43.71, 43.84, 50.63]}


@pytest.mark.parametrize(
    "given", [torch.tensor(RING).to_sparse(), np.ma.masked_equal(RING, 0)], ids=["sparse", "masked"]
)
def test_an_absent_entry_is_a_missing_road(given):
    assert solve(to.TSP(distances=given)).value == 6


@pytest.mark.parametrize("names", [None, list("CEDBA")])
def test_a_frame_of_distances_is_read_by_its_labels(names):
    frame = pd.DataFrame(np.where(RING, RING, 9), list("EBDAC"), list("EBDAC")).sort_index()
    result = solve(to.TSP(distances=frame, start="E", names=names))
    assert result.value == 6
    assert "".join(result.labelled) in ("EBDAC", "ECADB")
    with pytest.raises(to.InputError, match="points or distances"):
        to.TSP(frame)


@pytest.mark.parametrize("metric", [None, "haversine"])
def test_a_frame_of_points_is_read_as_its_file_is(tmp_path, metric):
    frame = pd.DataFrame({"id": [7, 300, 2, 90, 5], "town": list("PBNML")} | FRENCH)
    frame.to_csv(tmp_path / "towns.csv", index=False)
    for problem in to.TSP(frame, metric=metric), to.TSP.read(tmp_path / "towns.csv"):
        assert solve(problem).value == pytest.approx(2569.41, abs=0.01)
        assert problem.names == list("PBNML")
        assert problem.facts() == {"distances": "haversine, from the columns lat, lon"}


def test_a_frame_with_other_columns_keeps_them_all_and_its_index():
    problem = to.TSP(pd.DataFrame(POINTS[:6].reshape(4, 3), [5, 9, 2, 7], list("abc")), start="9")
    assert (problem.points.shape, to.anneal(problem).labelled[0]) == ((4, 3), 9)


@pytest.mark.parametrize("size", [4, 9])
def test_the_largest_integers_do_not_wrap(size):
    matrix, cities = np.full((size, size), 2**63 - 1), np.arange(size)
    matrix[cities, cities - 1] = matrix[cities - 1, cities] = 1
    assert to.anneal(to.TSP(distances=matrix), seed=0).value == size
    assert to.TSP(distances=matrix, closed=False).evaluate([0, 2, 1, *range(3, size)]) > 2**63
    with pytest.raises(to.InputError, match="64-bit"):
        to.TSP(distances=matrix.astype(np.uint64) * 2)


def test_geom_is_whole_metres_rounded_up_and_exact_2d_is_not_rounded():
    equator = to.TSP([[0, 0], [0, 90]], metric="geom", closed=False)
    assert equator.evaluate([0, 1]) == math.ceil(6378388 * math.pi / 2)
    assert to.TSP([[0, 0], [1, 1]], metric="exact_2d").evaluate([0, 1]) == 2 * math.sqrt(2)


@pytest.mark.parametrize("engine", ["fused", "tensor"])
def test_exact_chains_never_take_a_missing_road(engine):
    matrix = np.ones((5, 5))
    matrix[0, 1] = matrix[1, 0] = np.inf
    problem = to.TSP(distances=matrix)
    assert len(to.markov.Landscape(problem)) == 60
    draws = to.sample(problem, 20.0, chains=32, draws=20, seed=0, engine=engine)
    assert problem.legs(draws).isfinite().all()
    strategy, cooling = (
        to.strategies.PopulationAnnealing(exact=True),
        to.schedules.Geometric(200, 20),
    )
    options = {"steps": 40, "chains": 2000, "seed": 0, "engine": engine}
    log_z = to.anneal(problem, strategy=strategy, schedule=cooling, **options).details["log_z"]
    assert log_z == pytest.approx(math.log(60) - 5 / 20, abs=4 / math.sqrt(2000))


def test_an_assignment_relaxation_too_slow_for_the_budget_is_skipped(monkeypatch):
    now, solver = [0.0], scipy.optimize.linear_sum_assignment

    def cubic(costs):
        now[0] += (len(costs) / 400) ** 3
        return solver(costs)

    monkeypatch.setattr(scipy.optimize, "linear_sum_assignment", cubic)
    monkeypatch.setattr(assignment, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    layout = make("asymmetric", "closed", 400).layout
    assert assignment.patched_assignments(layout, 1.0, 0, 5, seconds=0.5) is None
    assert now[0] < 0.5
    assert len(assignment.patched_assignments(layout, 1.0, 0, 5, seconds=2.5)) == 2


def test_tensors_arrays_and_lists_are_alike_and_are_copied():
    points = POINTS[:9].astype(np.float32)
    problems = [
        to.TSP(given)
        for given in (points, points.tolist(), torch.tensor(points, requires_grad=True))
    ]
    points[:] = 0
    assert len({problem.evaluate(range(9)) for problem in problems} - {0}) == 1
    assert problems[0].evaluate(range(9)) > 0


def test_rotations_and_reflections_are_one_solution():
    problem = to.TSP(POINTS[:6], moves="reversal")
    (_, best), (_, second) = solve(problem, steps=20, chains=200).best_distinct(2)
    assert best < second - 1e-9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": [[0, 1], [2, math.nan]]}, r"points\[1, 1\] is NaN"),
        ({"points": [[0, 1], [math.inf, 0]]}, r"points\[1, 0\] is inf"),
        ({"distances": [[0, math.nan], [1, 0]]}, r"distances\[0, 1\] is NaN"),
        ({"distances": [[0, 1, 2]]}, "n x n"),
        ({"points": [1, 2, 3]}, "n x d"),
        ({"points": np.zeros((0, 2))}, "a city or more"),
        ({"points": [[1, 2], [3]]}, "rectangular"),
        ({"points": [["a", "b"]]}, "real numbers"),
        ({}, "either points or distances"),
        ({"points": [[120, 40]], "metric": "haversine"}, "latitude, then longitude"),
        ({"points": POINTS, "metric": "euclid"}, "did you mean 'euclidean'"),
        ({"points": POINTS, "metric": "euc_3d"}, "3 coordinates"),
        ({"distances": [[0]], "metric": "geo"}, "applies to points"),
        ({"points": POINTS, "end": 3}, "closed=False"),
        ({"points": POINTS, "start": 200}, "from 0 to 199"),
        ({"points": POINTS, "start": "Oslo"}, "there are no labels"),
        ({"points": POINTS, "closed": False, "start": 1, "end": 1}, "same city"),
        ({"points": POINTS, "names": ["one"]}, "1 names for 200"),
        ({"points": POINTS, "fixed_edges": [(0, 1), (0, 2), (0, 3)]}, "at city 0"),
        ({"points": POINTS, "fixed_edges": [(0, 1), (1, 2), (2, 0)]}, "close a loop"),
        ({"points": POINTS, "fixed_edges": [(0, 200)]}, "fixed_edges .* from 0 to 199"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, message):
    with pytest.raises(to.InputError, match=message):
        to.TSP(**options)


def test_a_square_array_with_a_zero_diagonal_must_be_named():
    with pytest.raises(to.InputError, match=r"points=.*distances="):
        to.TSP([[0, 3], [3, 0]])


def test_a_solution_must_keep_the_ends_and_edges():
    with pytest.raises(to.InputError, match="start at city 0"):
        make("float", "start", 4).evaluate([1, 0, 2, 3])
    with pytest.raises(to.InputError, match="join city 1 and city 2"):
        make("float", "fixed edges", 5).evaluate([0, 1, 3, 4, 2])


def test_too_many_cities_are_refused_before_they_are_made():
    with pytest.raises(to.InputError, match="limit of 2,000,000"):
        to.TSP.random(10**12)
