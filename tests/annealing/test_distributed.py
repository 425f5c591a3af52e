"""Real ranks under torchrun, on loopback."""

import json
import os
from unittest import mock

import pytest
import torch

import torchopt as to
from tests.annealing import job
from tests.torchrun import torchrun


def outcomes(folder, name):
    return [json.loads((folder / f"{name} {rank}.json").read_text()) for rank in (0, 1)]


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    for name in job.RUNS:  # so that the ranks find the kernels compiled
        job.run(name, steps=10)
    with mock.patch.dict(os.environ, EVERY="1000"):
        finished = torchrun(job.__file__, folder, *job.RUNS)
    assert finished.returncode == 0, finished.stderr
    return folder


@pytest.mark.parametrize("name", [name for name in job.RUNS if name.startswith("fused")])
def test_fused_runs_are_the_same_on_one_rank_and_on_two(two_ranks, name):
    assert outcomes(two_ranks, name) == [job.outcome(job.run(name))] * 2


@pytest.mark.parametrize("name", [name for name in job.RUNS if name.startswith("tensor")])
def test_tensor_ranks_share_their_best(two_ranks, name):
    first, second = outcomes(two_ranks, name)
    assert first == second
    problem, (_, _, best, solutions, _) = job.RUNS[name][0](), first
    assert len(solutions) == 33
    assert solutions[:16] != solutions[16:32]
    assert problem.evaluate(best) <= min(map(problem.evaluate, solutions)) + 1e-5


def test_one_rank_opens_the_checkpoint_of_two(two_ranks):
    name = "fused recombination"
    result = job.run(name, checkpoint=two_ranks / f"{name}.safetensors")
    assert job.outcome(result) == outcomes(two_ranks, name)[0]


def test_a_dead_rank_ends_the_job_and_the_restart_resumes_it(tmp_path):
    name = "fused tempering"
    (tmp_path / "die").touch()
    finished = torchrun(job.__file__, tmp_path, name, restarts=1)
    assert finished.returncode == 0, finished.stderr
    assert not (tmp_path / "die").exists()
    assert finished.stderr.count("resuming") == 1
    assert outcomes(tmp_path, name) == [job.outcome(job.run(name))] * 2


def test_a_call_inside_another_job_starts_no_collective(monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "RANK": "1", "TORCHELASTIC_RUN_ID": "theirs"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    for name in ("new_group", "all_gather", "all_gather_object", "broadcast_object_list"):
        monkeypatch.delattr(torch.distributed, name)
    assert len(to.anneal(job.tour(), steps=100, chains=6).solutions) == 6
