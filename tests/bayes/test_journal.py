import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.bayes.examples import SQUARE, bowl
from torchopt import BayesOptimizer, InputError
from torchopt.bayes import Categorical, Conditional, Integer, Linear, Ordinal, Real

WORKER = """
import sys
from torchopt import BayesOptimizer

def bowl(x, y):
    print(x, flush=True)
    input()
    return (x - 0.3) ** 2 + (y - 0.6) ** 2

BayesOptimizer({"x": (0, 1), "y": (0, 1)}, budget=1000, seed=0, storage=sys.argv[1]).run(bowl)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.jsonl"


def test_a_killed_run_goes_on_as_if_it_had_not_stopped(path):
    command = [sys.executable, "-c", WORKER, path]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as worker:
        try:
            print("\n" * 5, file=worker.stdin, flush=True)
            started = [float(worker.stdout.readline()) for _ in range(7)]
            with pytest.raises(InputError, match="another run"):
                BayesOptimizer(SQUARE, storage=path).run(bowl, 1)
            print(file=worker.stdin, flush=True)
            time.sleep(0.01)  # into the next tell or ask
        finally:
            worker.kill()
    reopened = BayesOptimizer(SQUARE, budget=1000, storage=path)
    assert reopened.history["x"].tolist()[:7] == started
    reopened.run(bowl, 3)
    unbroken = BayesOptimizer(SQUARE, budget=1000, seed=0)
    unbroken.run(bowl, len(reopened.trials))
    assert reopened.trials == unbroken.trials


def test_a_file_cut_at_any_byte_loses_only_the_line_being_written(path):
    (first := BayesOptimizer(SQUARE, budget=2, seed=0, storage=path)).run(bowl)
    whole, history = path.read_bytes(), first.history
    for size in range(whole.index(b"\n"), len(whole) + 1):
        path.write_bytes(whole[:size])
        events = sum(
            line.endswith(b"}") and line.count(b"}") == 2 for line in whole[:size].split(b"\n")[1:]
        )
        statuses = [trial.status for trial in BayesOptimizer(SQUARE, storage=path).trials]
        assert statuses == ["done"] * (events // 2) + ["pending"] * (events % 2)
        if size % 20 == 0:
            BayesOptimizer(SQUARE, budget=2, storage=path).run(bowl)
            assert BayesOptimizer(storage=path).history.equals(history)


def test_a_table_is_stored_whole_or_not_at_all(path, monkeypatch):
    def full(_):
        raise OSError("no space left")

    optimizer = BayesOptimizer(SQUARE, storage=path)
    rows = [{"x": k / 9, "y": 0.5, "value": k} for k in range(9)]
    with monkeypatch.context() as patched:
        patched.setattr("os.fsync", full)
        with pytest.raises(OSError, match="no space"):
            optimizer.tell_table(rows)
    assert not optimizer.trials
    optimizer.tell_table(rows)
    whole = path.read_bytes()
    assert len(BayesOptimizer(SQUARE, storage=path).trials) == 9
    for size in (len(whole) - 5, whole.rindex(b"\n", 0, -1), whole.rindex(b"\n", 0, -1) + 1):
        path.write_bytes(whole[:size])  # as a kill would leave it
        assert not BayesOptimizer(SQUARE, storage=path).trials


def test_reopening_within_a_batch_changes_nothing(path):
    unbroken, stored = BayesOptimizer(SQUARE, seed=0), BayesOptimizer(SQUARE, seed=0, storage=path)
    for optimizer in (unbroken, stored):
        optimizer.run(bowl, 7)
        optimizer.ask()
    assert BayesOptimizer(SQUARE, storage=path).ask() == unbroken.ask()


def test_optimisers_on_one_file_cooperate(path):
    def work(_):
        optimizer = BayesOptimizer(SQUARE, seed=0, storage=path)
        for _ in range(4):
            point = optimizer.ask()
            optimizer.tell(point, bowl(**point))

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(work, range(3)))
    history = BayesOptimizer(SQUARE, storage=path).history
    assert history["status"].tolist() == ["done"] * 12
    assert not history.duplicated(["x", "y"]).any()


def test_version_1_still_opens(path):
    shutil.copy(Path(__file__).parent / "fixtures" / "storage-v1.jsonl", path)
    space = {"rate": Real(0.001, 1, log=True), "n": range(1, 6), "kind": ["a", "é"]}
    constraints = [Linear({"rate": 1, "n": 1}, high=5)]
    optimizer = BayesOptimizer(space, constraints=constraints, direction="maximize", storage=path)
    assert optimizer.history["status"].tolist() == ["done", "done", "failed", "pending"]
    assert (optimizer.seed, optimizer.best.value, optimizer.best.noise) == (7, 2.5, 0.1)
    assert optimizer.ask() not in [trial.point for trial in optimizer.trials[:4]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 2', '"version": 3', "version 3"),
        ("minimize", "maximize", "made with direction maximize"),
        ('"high": 1.0', '"high": 2.0', "made with space"),
        ('{"format"', 'x,y,{"format"', "not an optimiser's storage"),
        ('"tell"', '"tell', "line 3: this line is damaged"),
    ],
)
def test_another_file_is_refused_and_left_alone(path, old, new, message):
    BayesOptimizer(SQUARE, budget=2, storage=path).run(bowl)
    path.write_text(text := path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        BayesOptimizer(SQUARE, storage=path)
    assert path.read_text() == text


def test_version_1_opens_without_its_space_and_is_left_alone(path):
    shutil.copy(Path(__file__).parent / "fixtures" / "storage-v1.jsonl", path)
    before, optimizer = path.read_bytes(), BayesOptimizer(storage=path)
    assert optimizer.space.parameters["n"] == Integer(1, 5)
    assert optimizer.space.constraints == [Linear({"rate": 1, "n": 1}, high=5)]
    assert (optimizer.best.value, len(optimizer.pending), path.read_bytes()) == (2.5, 1, before)


def test_the_whole_problem_and_each_trials_notes_are_stored(path):
    space = {
        "a + b": Ordinal([1, 2.5, 4]),
        "2 c": (-1, 1),
        "kind": ["p", "q", "r"],
        "n": Conditional(range(3), when={"kind": "p", "2 c": (0, 1)}),
    }
    problem = {
        "constraints": [Linear({"a + b": -1e-5, "2 c": 1}, -0.9, 0.9), Linear({"a + b": 2}, 2)],
        "direction": {"gain": "maximize", "size": 4.0},
        "require": {"load": (None, 3)},
    }
    first = BayesOptimizer(space, storage=path, **problem)
    first.tell(first.ask(), {"gain": 1, "load": 2}, noise={"gain": 0.1}, notes={"by": "AB"})
    first.run(lambda **_: {"size": 3}, 1)
    space["kind"] = Categorical(["p", "q", "r"], retired=["q"])
    (second := BayesOptimizer(space, storage=path, **problem)).ask()
    third = BayesOptimizer(storage=path)
    for name in "parameters", "conditions", "constraints":
        assert getattr(third.space, name) == getattr(second.space, name)
    assert third.goal.outcomes == first.goal.outcomes
    assert third.history.equals(first.history)
    assert third.trials[0].notes == {"by": "AB"}
    assert [t.duration is not None and t.duration >= 0 for t in third.trials] == [True, True, False]


def test_a_pool_is_stored(path):
    pool = [{"name": name, "x": x} for name, x in zip("abc", [0.1, 0.4, 0.9], strict=True)]
    BayesOptimizer(candidates=pool, label="name", storage=path).tell({"name": "b"}, 1, duration=60)
    again = BayesOptimizer(storage=path)
    assert sorted(point["name"] for point in again.ask(3)) == ["a", "c"]
    assert again.best.duration == 60
