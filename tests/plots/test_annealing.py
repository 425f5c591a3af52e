import io
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import torchopt as to
from torchopt.annealing.history import History, Record
from torchopt.plots.tours import draw_tour

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def result():
    return to.anneal(to.TSP.random(30, seed=0), steps=20_000, chains=2, strategy="independent")


def drawn(problem):
    """The axes, and the route through the cities in their own order."""
    axes = Figure().add_subplot()
    draw_tour(axes, problem, np.arange(problem.size))
    return axes, np.concatenate(axes.collections[0].get_segments())


def test_the_plot_shows_the_results_tour_and_history(result):
    figure = result.plot()
    tour, energy, temperature, acceptance = figure.axes
    order = result.solution.numpy()
    route = result.problem.points[[*order, order[0]]]
    np.testing.assert_array_equal(tour.collections[0].get_segments()[0], route)
    lines = [*energy.lines, *temperature.lines, *acceptance.lines]
    for line, name in zip(lines, ["mean", "best", "temperature", "acceptance"], strict=True):
        np.testing.assert_array_equal(line.get_ydata(), getattr(result.history, name))
    figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_recombination_is_shaded_and_a_restart_is_not(result):
    heat = [np.nan, 2.0, np.nan, np.nan, 1.0]
    history = History([Record(t, t, 9.0, 10.0, heat[t], heat[t] / 4) for t in range(5)])
    assert not replace(result, history=history).plot().axes[2].collections
    (shade,) = replace(result, history=history, strategy="recombination").plot().axes[2].collections
    assert [tuple(path.get_extents().intervalx) for path in shade.get_paths()] == [(1, 3)]


def test_the_last_plunge_of_the_temperature_is_out_of_view(result):
    heat = [*np.geomspace(10, 1, 62), 1e-4, 1e-13]
    history = History([Record(t, t, 9.0, 10.0, heat[t], 0.1) for t in range(64)])
    low, high = replace(result, history=history).plot().axes[2].get_ylim()
    assert 1e-3 < low < 1
    assert 10 < high < 100


def test_a_tour_that_needed_no_search_has_no_curves():
    assert len(to.anneal(to.TSP([[0, 0], [1, 0], [0, 1]])).plot().axes) == 1


def test_names_are_text_and_an_open_path_is_not_closed():
    names = [r"$\nonsense$", "東京", "two\nlines"]
    axes, route = drawn(to.TSP([[0, 0], [1, 0], [0, 1]], names=names, closed=False))
    assert [text.get_text() for text in axes.texts] == [names[0], "2", "two lines"]
    assert len(route) == 3
    axes.figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_a_long_tour_has_every_leg():
    problem = to.TSP.random(2500, seed=0)
    pieces = drawn(problem)[0].collections[0].get_segments()
    length = sum(np.hypot(*np.diff(piece, axis=0).T).sum() for piece in pieces)
    assert length == pytest.approx(problem.evaluate(np.arange(2500)))


@pytest.mark.parametrize("form", ["distances", "five dimensions"])
def test_a_flat_instance_is_drawn_to_scale(form):
    points = np.random.default_rng(0).random((150, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    tilt = np.linalg.qr(np.random.default_rng(1).random((5, 2))).Q
    problem = to.TSP(distances=distances) if form == "distances" else to.TSP(points @ tilt.T)
    places = drawn(problem)[1][:-1]
    apart = np.linalg.norm(places[:, None] - places, axis=2)
    np.testing.assert_allclose(apart / apart.max(), distances / distances.max(), atol=1e-6)


@pytest.mark.parametrize(
    "given",
    [
        {"points": [[1.0], [2.0]]},
        {"points": [[1.0, 2.0, 3.0]]},
        {"distances": [[0]]},
        {"distances": np.zeros((5, 5))},
        {"distances": [[0, 1, np.inf], [1, 0, 2], [np.inf, 3, 0]]},
    ],
)
def test_the_cities_of_degenerate_instances_can_be_drawn(given):
    assert np.isfinite(drawn(to.TSP(**given))[1]).all()


def test_the_date_line_does_not_split_a_tour():
    _, route = drawn(to.TSP([[-18, 178], [-14, -172], [-21, -175]], metric="haversine"))
    assert route[:3].tolist() == [[178, -18], [188, -14], [185, -21]]


def test_a_leg_behind_the_globe_is_not_drawn_across_the_map():
    axes, _ = drawn(to.TSP([[0, -100], [0, 0], [10, 100]], metric="haversine"))
    last = axes.collections[0].get_paths()[0].vertices[2:]
    np.testing.assert_array_equal(last, [[100, 10], [180, 5], [np.nan] * 2, [-180, 5], [-100, 0]])


@pytest.mark.parametrize("outlier", [1e12, -1e12])
def test_one_outlier_does_not_flatten_the_history(outlier):
    result = to.anneal(to.Ising(-np.eye(30, k=1)), steps=3000, chains=4, seed=0)
    records = result.history.records
    records[3] = records[3]._replace(mean=outlier)
    low, high = result.plot().axes[0].get_ylim()
    assert -35 < low < result.value < records[1].mean < high < 20
