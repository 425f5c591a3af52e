import errno
import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest

import torchopt as to
from torchopt.cli.main import app
from torchopt.formats.solutions import SolutionFormat


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out ring.csv", "--out would overwrite an input"),
        ("--out link.csv", "--out would overwrite an input"),
        ("--checkpoint ./ring.csv", "--checkpoint would overwrite an input"),
        ("--checkpoint a.json --out a.json", "--out would overwrite the file of --checkpoint"),
        ("--out nowhere/a.tour", "--out cannot be written"),
        ("--out .", "ordinary file"),
        ("--out a.sln", "must end in one of .tour"),
        ("--plot a.bmp", "must end in one of .png"),
        ("--checkpoint-every 5", "needs --checkpoint"),
        ("--initial short.txt", "short.txt: this solution has 2 entries, but the problem needs 6"),
    ],
)
def test_files_are_checked_before_the_run(command, folder, monkeypatch, options, message):
    monkeypatch.setattr(to, "anneal", None)
    (folder / "link.csv").symlink_to("ring.csv")
    (folder / "short.txt").write_text("1 2")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(to.InputError, match=message):
        command(f"tsp ring.csv {options}")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_solution_is_improved_in_place(solve):
    first = solve("tsp --random 40 --out best.tour", steps=20_000)
    again = solve("tsp --random 40 --initial best.tour --out best.tour", steps=0)
    assert again["value"] == first["value"] < solve("tsp --random 40", steps=0)["value"]


def test_the_plot_is_saved(solve, folder):
    solve("tsp ring.csv --plot RUN.SVG")
    assert "<svg" in (folder / "RUN.SVG").read_text("utf-8")


def test_a_full_disk_does_not_lose_the_result(monkeypatch, capsys):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(SolutionFormat, "write", fail)
    monkeypatch.setattr(sys, "argv", ["torchopt", "tsp", "--random", "4", "--out", "a.tour"])
    with pytest.raises(OSError, match="No space"):
        app()
    assert sorted(json.loads(capsys.readouterr().out)["solution"]) == [0, 1, 2, 3]


def test_the_same_command_resumes_an_interrupted_run(command, folder, monkeypatch):
    line = "tsp --random 50 --steps 50000 --chains 4 --strategy independent --seed 1 --json"
    alone = json.loads(command(line).stdout)
    line += " --checkpoint run.safetensors --checkpoint-every 0"
    with monkeypatch.context() as patch:
        patch.setattr(to, "anneal", partial(to.anneal, callback=lambda record: record.steps > 5000))
        assert json.loads(command(line).stdout)["steps"] < alone["steps"]
    with pytest.raises(to.InputError, match="the checkpoint"):
        command(f"{line} --random-seed 1")
    resumed = command(line)
    assert "resuming run.safetensors" in resumed.stderr
    assert json.loads(resumed.stdout) | {"seconds": 0} == alone | {"seconds": 0}


def test_ctrl_c_prints_and_saves_the_best_so_far(command, folder, monkeypatch):
    presses = [signal.SIGINT]

    def press(record):
        if record.steps and presses:
            signal.raise_signal(presses.pop())

    def interrupted(problem, anneal=to.anneal, **options):
        return anneal(problem, callback=press, **options)

    monkeypatch.setattr(to, "anneal", interrupted)
    run = command("tsp --random 50 --seconds 60 --strategy independent --json --out a.json")
    assert (run.exit_code, json.loads(run.stdout)["stop_reason"]) == (130, "interrupted")
    assert (folder / "a.json").read_text() == run.stdout


@pytest.mark.parametrize("rank", [0, 1])
def test_only_rank_zero_prints_and_writes(command, folder, monkeypatch, rank):
    def alone(problem, distributed, anneal=to.anneal, **options):
        assert distributed
        return anneal(problem, **options)

    monkeypatch.setattr(to, "anneal", alone)
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setenv("RANK", str(rank))
    printed = command("tsp --random 4 --out a.tour").stdout
    assert bool(printed) == (folder / "a.tour").exists() == (rank == 0)


def imports(*arguments):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    line = [sys.executable, "-m", "torchopt", *arguments]
    run = subprocess.run(line, capture_output=True, text=True, env=environment)
    timings = [line for line in run.stderr.splitlines() if line.startswith("import time:")]
    messages = [line for line in run.stderr.splitlines() if not line.startswith("import time:")]
    return run.returncode, {line.split()[-1] for line in timings}, messages


def test_help_imports_nothing_heavy():
    status, modules, _ = imports("tsp", "--help")
    assert status == 0
    assert "typer" in modules
    assert not modules & {"numpy", "torch"}


def test_bad_input_is_one_line_and_does_not_wait_for_pytorch(folder):
    (folder / "bad.csv").write_text("x,y\n1,2\n3,oops\n")
    status, modules, messages = imports("tsp", "bad.csv")
    assert status == 2
    assert messages == ["torchopt: bad.csv, line 3: column 'y': expected a number, found 'oops'"]
    assert "torch" not in modules


def test_annealing_leaves_botorch_alone_and_says_things_once(folder):
    (folder / "three.csv").write_text("x,y,demand\n0,0,5\n3,4,7\n3,0,2\n")
    status, modules, messages = imports("tsp", "three.csv")
    assert status == 0
    assert sum("demand" in message for message in messages) == 1
    assert "numba" in modules
    assert not modules & {"botorch", "gpytorch", "matplotlib", "pandas"}
