"""These tests run the command in real processes: killed, resumed, and on two ranks."""

import random
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

from tests.torchrun import torchrun
from torchopt.studies import run_study

SETTINGS = """
criteria = ["ei", "two_step_ei", "mine.py:thompson"]
replicates = 90
budget = 5
[paths]
points = 100
lengthscale = 0.05
"""
# Rank 1 dies in its third chunk, on the first attempt only.
MINE = """
import itertools, os, signal

calls = itertools.count()

def thompson(step):
    if os.getenv("RANK") == "1" and os.getenv("TORCHELASTIC_RESTART_COUNT") == "0":
        if next(calls) == 9:
            os.kill(os.getpid(), signal.SIGKILL)
    return step.sample(1)[:, 0]
"""


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    (folder / "mine.py").write_text(MINE)
    (folder / "study.toml").write_text(SETTINGS)
    return folder / "study.toml"


@pytest.fixture(scope="module")
def undisturbed(settings):
    return run_study(settings, device="cpu")


def arguments(settings, out, chunk_size):
    options = ["--out", out, "--device", "cpu", "--chunk-size", str(chunk_size)]
    return ["-m", "torchopt", "study", settings, *options]


def assert_holds(folder, results):
    written = pd.read_csv(folder / "results.csv")
    assert written["criterion"].tolist() == results.table["criterion"].tolist()
    for name in ["replicate", "evaluation", "regret", "distance", "value", "x1"]:
        assert np.allclose(written[name], results.table[name], rtol=1e-11, atol=0)
    assert (folder / "report.html").is_file()


def test_a_study_killed_at_random_moments_resumes_to_the_same_result(
    settings, undisturbed, tmp_path
):
    command, rng = [sys.executable, *arguments(settings, tmp_path, 1)], random.Random(0)
    for chunks in (3, 20):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and len(list(tmp_path.glob("chunks/0*"))) < chunks:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.02))
            process.kill()
    assert 20 <= len(list(tmp_path.glob("chunks/0*"))) < 90
    run_study(settings, tmp_path, device="cpu")
    assert_holds(tmp_path, undisturbed)


def test_two_ranks_give_the_same_result_even_if_one_dies(settings, undisturbed, tmp_path):
    job = torchrun(*arguments(settings, tmp_path, 10), restarts=1)
    assert job.returncode == 0, job.stderr
    assert job.stderr.count("resuming: 40 of 90") == 1
    assert job.stdout == f"{undisturbed}\n"
    assert_holds(tmp_path, undisturbed)
