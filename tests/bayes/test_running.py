import math
import os
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest

from tests.bayes.examples import SQUARE, bowl
from torchopt import BayesOptimizer, InputError


def crash(**point):
    raise RuntimeError("the solver diverged")


@pytest.mark.parametrize("fail", [crash, lambda: math.nan])
def test_a_failing_region_is_left(fail, caplog):
    optimizer = BayesOptimizer(SQUARE, budget=25, seed=0)
    best = optimizer.run(lambda x, y: fail() if x > 0.5 else bowl(x, y))
    failed = optimizer.history["status"] == "failed"
    assert best.value < 1e-4
    assert failed[5:].sum() <= 3
    assert len(caplog.records) == failed.sum() > 0


def test_an_optimum_at_the_edge_of_a_failing_region_is_approached():
    optimizer = BayesOptimizer(SQUARE, budget=35, seed=0)
    best = optimizer.run(lambda x, y: math.nan if y > 0.5 else bowl(x, y))
    assert best.value < 0.015
    assert not optimizer.history.duplicated(["x", "y"]).any()


def test_a_failing_category_is_left():
    optimizer = BayesOptimizer(SQUARE | {"kind": ["a", "b", "c"]}, budget=22, seed=0)
    optimizer.run(lambda x, y, kind: math.nan if kind == "b" else bowl(x, y))
    assert (optimizer.history["status"][7:] == "failed").sum() <= 2


def test_if_the_whole_design_fails_the_error_is_raised():
    optimizer = BayesOptimizer(SQUARE, budget=30, seed=0)
    with pytest.raises(RuntimeError, match="diverged"):
        optimizer.run(crash)
    assert optimizer.history["error"].tolist() == ["RuntimeError: the solver diverged"] * 5
    with pytest.raises(InputError, match="the function gave None"):
        optimizer.run(lambda x, y: None)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_keeps_the_results_and_the_point(stop):
    def interrupted(x, y):
        if len(optimizer.trials) == 4:
            raise stop
        return bowl(x, y)

    optimizer = BayesOptimizer(SQUARE, budget=5, seed=0)
    with pytest.raises(stop):
        optimizer.run(interrupted)
    assert optimizer.history["status"].tolist() == ["done"] * 3 + ["pending"]
    optimizer.run(bowl)
    assert optimizer.history["status"].tolist() == ["done"] * 5


@pytest.mark.parametrize("own", [False, True])
def test_threads_really_run_together(own):
    meeting, optimizer = threading.Barrier(3, timeout=30), BayesOptimizer(SQUARE, budget=6, seed=0)
    with ThreadPoolExecutor(3) as executor:
        options = {"executor": executor} if own else {"workers": 3}
        optimizer.run(lambda x, y: 0 * meeting.wait() + bowl(x, y), **options)
    assert optimizer.history["status"].tolist() == ["done"] * 6
    assert all(trial.value == bowl(**trial.point) for trial in optimizer.trials)


def test_a_pool_of_processes_gives_each_point_its_own_result():
    optimizer = BayesOptimizer({"ndigits": range(4), "number": (0, 1)}, seed=0)
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        optimizer.run(round, 6, executor=executor)
    assert [t.value for t in optimizer.trials] == [round(**t.point) for t in optimizer.trials]


def deadly(x, y):
    return os._exit(1) if x > 0.75 else bowl(x, y)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="a spawned worker would import PyTorch")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_point_that_kills_its_worker_fails_and_no_other_does():
    optimizer = BayesOptimizer(SQUARE, budget=8, initial=8, seed=0)
    with ProcessPoolExecutor(3, get_context("fork")) as executor:
        optimizer.run(deadly, executor=executor)
    statuses = ["failed" if trial.point["x"] > 0.75 else "done" for trial in optimizer.trials]
    assert optimizer.history["status"].tolist() == statuses
    assert (len(statuses), statuses.count("failed")) == (8, 2)


def test_a_dead_worker_is_not_the_points_fault():
    optimizer = BayesOptimizer(SQUARE, budget=5, seed=0)
    with ThreadPoolExecutor(1, initializer=crash) as executor, pytest.raises(BrokenExecutor):
        optimizer.run(bowl, executor=executor)
    assert optimizer.history["status"].tolist() == ["pending"]


def test_run_needs_a_limit_and_shows_progress(capsys):
    optimizer = BayesOptimizer(SQUARE)
    with pytest.raises(InputError, match="budget"):
        optimizer.run(bowl)
    optimizer.run(bowl, 3, progress=True)
    assert f"best {optimizer.best.value:.6g}" in capsys.readouterr().err
