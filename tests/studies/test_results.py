import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from torchopt.studies import Criterion, Paths, Study, run_study
from torchopt.studies.results import statistics
from torchopt.studies.results.measures import measure

LABEL = '=<b>"naïve", $\\x$ nan %s'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def results(folder):
    criteria = ["ei", "two_step_ei", Criterion("random", LABEL)]
    return run_study(Study(criteria, 50, 5, seed=7, paths=Paths(points=24)), folder, device="cpu")


def test_measures_follow_the_best_point_so_far():
    values = np.array([[[np.nan, 1, 3, 3, 2]]])
    record = dict.fromkeys(
        ["value", "value_if_last", "ei_ratio", "seconds", "model_seconds"], values
    ) | {
        "point": np.array([0.0, 0.1, 0.7, 0.8, 0.2]).reshape(1, 1, 5, 1),
        "maximum": np.array([4.0]),
        "maximizers": np.array([[[0.3], [1.0]]]),
        "reads_budget": np.array([[False]]),
    }
    measures = measure(record, is_one_function=False)
    assert np.allclose(measures["regret"], [np.nan, 3, 1, 1, 1], equal_nan=True)
    assert np.allclose(measures["distance"], [np.nan, 0.2, 0.3, 0.3, 0.3], equal_nan=True)


def test_the_comparison_is_a_paired_t_interval_of_the_table(results):
    last = results.table.query("evaluation == 5")
    regret = last.pivot(index="replicate", columns="criterion", values="regret")
    ours, theirs = regret["two_step_ei"], regret[LABEL]
    row = results.compare(baseline=LABEL).loc["two_step_ei"]
    interval = stats.ttest_rel(ours, theirs).confidence_interval()
    assert [row["difference_low"], row["difference_high"]] == pytest.approx(interval)
    assert [row["mean"], row["standard_error"]] == pytest.approx([ours.mean(), ours.sem()])
    assert row["median"] == ours.median()
    shares = [(ours < theirs).mean(), (ours == theirs).mean(), (ours > theirs).mean()]
    assert row[["wins", "ties", "losses"]].tolist() == shares


def test_a_criterion_that_uses_the_budget_is_compared_only_there(results):
    compared = results.summary()["difference"].notna()
    assert compared["two_step_ei"].tolist() == [False] * 4 + [True]
    assert compared[LABEL].all()
    assert results.summary("regret_if_last")["difference"]["two_step_ei"].notna().all()


@pytest.mark.filterwarnings("error")
def test_statistics_skip_missing_values_without_a_warning():
    sample = np.array([[1, np.nan, 1e200], [np.nan, np.nan, 3e200]])
    described = statistics.describe(sample)
    assert np.allclose(described["median"], [1, np.nan, 2e200], equal_nan=True)
    assert np.allclose(described["standard_error"], [np.nan, np.nan, 1e200], equal_nan=True)


def test_the_csv_files_hold_the_tables_and_keep_labels_as_text(results, folder):
    written, table = pd.read_csv(folder / "results.csv"), results.table
    assert list(written.columns[:4]) == ["criterion", "replicate", "evaluation", "regret"]
    assert written["criterion"].unique().tolist() == ["ei", "two_step_ei", f"'{LABEL}"]
    for name in table.columns[1:]:
        tolerance = 1e-3 if "seconds" in name else 1e-11
        assert np.allclose(written[name], table[name], tolerance, 0, equal_nan=True)
    summary = pd.read_csv(folder / "summary.csv").query("measure == 'distance'")
    assert np.allclose(summary["mean"], results.summary("distance")["mean"])


def test_the_report_stands_alone_and_records_how_it_was_made(results, folder):
    page = (folder / "report.html").read_text("utf-8")
    assert re.findall(r'(?:src|href)="(.{22})', page) == ["data:image/png;base64,"] * 4
    assert "<b>" not in page
    assert "=&lt;b&gt;&quot;naïve" in page
    assert f"{results.compare()['mean']['ei']:#.4g}" in page
    assert "higher than that of ei" in page
    for fact in [
        "<td>seed</td><td>7</td>",
        "points = 24",
        "<td>device</td><td>cpu",
        np.__version__,
    ]:
        assert fact in page
    names = {f"{name}.{kind}" for name in results.plot() for kind in ("png", "svg")}
    assert {file.name for file in (folder / "figures").iterdir()} == names


def test_the_figures_draw_the_statistics(results):
    left, right = results.plot()["regret"].axes
    assert np.array_equal(left.lines[1].get_ydata(), results.summary()["mean"]["two_step_ei"])
    assert left.get_ylabel() == "mean simple regret"
    assert len({(line.get_linestyle(), line.get_marker()) for line in left.lines}) == 3
    expected = results.summary("regret_if_last")["difference"][LABEL]
    assert np.array_equal(right.lines[2].get_ydata(), expected)


def test_criteria_that_plan_to_the_budget_are_drawn_by_their_medians():
    results = run_study(Study(["ei", "lookahead"], 8, 5, paths=Paths(points=32)))
    right = results.plot()["regret"].axes[1]
    assert np.array_equal(right.lines[1].get_ydata(), results.summary()["median"]["lookahead"])


def test_eight_criteria_with_long_labels_leave_room_for_the_curves():
    label = "two_step_ei(reward=fixed_incumbent last_step_ei=false seed={})"
    criteria = [Criterion("random", label.format(k)) for k in range(8)]
    figures = run_study(Study(criteria, 4, 3, paths=Paths(points=8))).plot()
    for name in ("comparison", "regret"):
        figures[name].draw_without_rendering()
        inches = figures[name].axes[0].get_position().size * figures[name].get_size_inches()
        assert inches.min() > 2.8
    curves = figures["regret"].axes[0].lines
    assert len({line.get_color() for line in curves}) == 8
    assert len({line.get_marker() for line in curves}) == 8


@pytest.mark.filterwarnings("error")
def test_the_smallest_study_has_a_report(tmp_path):
    run_study(Study(["ei"], 1, 1, paths=Paths(points=2)), tmp_path)
    assert len(pd.read_csv(tmp_path / "results.csv")) == 1
    assert "<td>nan" not in (tmp_path / "report.html").read_text("utf-8")
