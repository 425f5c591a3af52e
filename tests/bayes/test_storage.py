import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.bayes.examples import SQUARE, bowl
from torchopt import BayesOptimizer, InputError
from torchopt.bayes import Categorical, Conditional, Integer, Linear, Mixture, Ordinal, Real

FIXTURES = Path(__file__).parent / "fixtures"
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
    assert len(BayesOptimizer(SQUARE, storage=path).trials) == 9


def test_a_kill_while_a_table_is_written_leaves_the_file_as_it_was(path, monkeypatch):
    optimizer, seen = BayesOptimizer(SQUARE, storage=path), []
    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", lambda _: seen.append(path.read_bytes()))
    optimizer.tell_table([{"x": k / 9, "y": 0.5, "value": k} for k in range(9)])
    assert seen[0] == before != path.read_bytes()


@pytest.mark.parametrize("old_format", [False, True])
@pytest.mark.parametrize("ending", ["\n", "\r\n", ""])
def test_no_whole_row_is_erased_by_a_typo_or_by_deleting_its_line(path, ending, old_format):
    rows = [{"x": k / 50, "y": 0, "value": k} for k in range(50)]
    BayesOptimizer(SQUARE, storage=path).tell_table(rows)
    header, *lines = path.read_text().splitlines()
    if old_format:  # it marked each line of a table but the last
        header = header.replace('"version": 3', '"version": 2')
        lines[:-1] = [line[:-1] + ', "more": true}' for line in lines[:-1]]

    def save(lines):
        path.write_bytes(((ending or "\n").join([header, *lines]) + ending).encode())

    save([*lines[:-1], lines[-1].replace("49.0", "4,9")])
    with pytest.raises(InputError, match="line 51: this line is damaged"):
        BayesOptimizer(storage=path)
    save(lines[:-1])
    BayesOptimizer(storage=path, initial=99).ask()
    assert BayesOptimizer(storage=path).history["value"].tolist()[:-1] == list(range(49))


def test_an_edit_under_an_open_optimiser_is_noticed_and_kept(path):
    optimizer = BayesOptimizer(SQUARE, storage=path)
    optimizer.tell({"x": 0, "y": 0}, 5)
    path.write_text(text := path.read_text().replace("5.0", "15.0"))
    with pytest.raises(InputError, match="edited while it was open"):
        optimizer.ask()
    assert path.read_text() == text


def test_reading_writes_nothing_and_writing_leaves_one_lock_file(path):
    BayesOptimizer(SQUARE, budget=2, storage=path).run(bowl)
    assert {file.name for file in path.parent.iterdir()} <= {path.name, path.name + ".lock"}
    Path(f"{path}.lock").unlink(missing_ok=True)
    changed = path.parent.stat().st_mtime_ns
    again = BayesOptimizer(storage=path)
    assert again.recommend().point == again.best.point
    assert (list(path.parent.iterdir()), path.parent.stat().st_mtime_ns) == ([path], changed)


def test_reopening_within_a_batch_changes_nothing(path):
    unbroken, stored = BayesOptimizer(SQUARE, seed=0), BayesOptimizer(SQUARE, seed=0, storage=path)
    for optimizer in (unbroken, stored):
        optimizer.run(bowl, 7)
        optimizer.ask()
    assert BayesOptimizer(SQUARE, storage=path).ask() == unbroken.ask()


def test_optimisers_that_share_a_file_never_repeat_a_point(path):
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


@pytest.mark.parametrize("is_restated", [False, True])
def test_format_1_opens_and_goes_on(path, is_restated):
    before = Path(shutil.copy(FIXTURES / "format-1.jsonl", path)).read_bytes()
    problem = {
        "space": {"rate": Real(0.001, 1, log=True), "n": Integer(1, 5), "kind": ["a", "é"]},
        "constraints": [Linear({"rate": 1, "n": 1}, high=5)],
        "direction": "maximize",
    }
    optimizer = BayesOptimizer(**problem if is_restated else {}, storage=path)
    assert optimizer.history["status"].tolist() == ["done", "done", "failed", "pending"]
    assert (optimizer.seed, optimizer.best.value, optimizer.best.noise) == (7, 2.5, 0.1)
    assert path.read_bytes() == before
    assert optimizer.ask(fixed={"n": 4}) not in [trial.point for trial in optimizer.trials[:4]]
    with pytest.raises(InputError, match=r"rate \+ n <= 5"):
        optimizer.ask(fixed={"n": 5})


@pytest.mark.parametrize("name", ["parameters", "outcomes", "pool"])
def test_format_2_opens_whole_and_goes_on(path, name):
    """The files, and the trials that they should give, were written by the release 8c8c48a."""
    before = Path(shutil.copy(FIXTURES / "format-2" / f"{name}.jsonl", path)).read_bytes()
    expected = json.loads((FIXTURES / "format-2" / "trials.json").read_text("utf-8"))[name]
    optimizer = BayesOptimizer(storage=path, initial=3, criterion="ei")
    assert [{key: vars(t)[key] for key in expected[0]} for t in optimizer.trials] == expected
    point = optimizer.ask()
    assert path.read_bytes().startswith(before)
    assert BayesOptimizer(storage=path).pending[-1] == point
    if name == "parameters":
        assert point["u"] + point["v"] + point["w"] == pytest.approx(1)
        with pytest.raises(InputError, match="retired"):
            optimizer.ask(fixed={"kind": "é"})


def test_a_constraint_that_an_old_format_stored_ambiguously_must_be_given(path):
    space, limit = {"2 c": (0, 1), "c": (0, 1)}, Linear({"2 c": 1, "c": 2}, high=1)
    BayesOptimizer(space, constraints=[limit], storage=path)
    assert BayesOptimizer(storage=path)._campaign.space.constraints == [limit]
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"version": 2, "constraints": [str(limit)]})
    )
    with pytest.raises(InputError, match="ambiguous; pass it in constraints="):
        BayesOptimizer(storage=path)
    point = BayesOptimizer(storage=path, constraints=[limit]).ask()
    assert point["2 c"] + 2 * point["c"] <= 1


def test_a_campaign_is_never_resumed_without_its_constraint_functions(path):
    linear, functions = Linear({"x": 1}, high=0.9), [lambda x, y: x * y - 0.1, lambda y: 0.05 - y]
    BayesOptimizer(SQUARE, constraints=[linear, *functions], storage=path).ask()
    for space, constraints, message in [
        (None, [], "pass them again"),
        (SQUARE, [linear], "pass them again"),
        (None, functions[:1], "pass them again"),
        (None, [lambda x, y: x * y - 0.11, functions[1]], "differ from those"),
        (None, [*functions, lambda x: x - 1], "made with 2 constraint functions, not 3"),
    ]:
        with pytest.raises(InputError, match=message):
            BayesOptimizer(space, constraints=constraints, storage=path)
    again = BayesOptimizer(storage=path, constraints=functions[::-1])
    assert all(p["x"] <= 0.9 and p["x"] * p["y"] <= 0.1 for p in again.ask(4))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 3', '"version": 4', "version 4"),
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


def test_the_whole_problem_and_each_trials_notes_are_stored(path):
    space = {
        "a + b": Ordinal([1, 2.5, 4]),
        "2 c": (-1, 1),
        "kind": ["p", "q", "r"],
        **dict.fromkeys("uvw", (0, 1)),
        "n": Conditional(range(3), when={"kind": "p", "2 c": (0, 1)}),
    }
    problem = {
        "constraints": [
            Linear({"a + b": -1e-5, "2 c": 1}, -0.9, 0.9),
            Linear({"a + b": 2 / 3}, 0.5),
            Mixture(list("uvw"), at_most=2),
        ],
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
        assert getattr(third._campaign.space, name) == getattr(second._campaign.space, name)
    assert third._campaign.goal.outcomes == first._campaign.goal.outcomes
    assert third.history.equals(first.history)
    assert third.trials[0].notes == {"by": "AB"}
    assert [t.duration is not None and t.duration >= 0 for t in third.trials] == [True, True, False]


def test_candidates_and_their_labels_are_stored(path):
    pool = [{"name": name, "x": x} for name, x in zip("abc", [0.1, 0.4, 0.9], strict=True)]
    BayesOptimizer(candidates=pool, label="name", storage=path).tell({"name": "b"}, 1, duration=60)
    again = BayesOptimizer(storage=path)
    assert sorted(point["name"] for point in again.ask(3)) == ["a", "c"]
    assert again.best.duration == 60
