import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

import torchopt as to
from tests.annealing import job
from torchopt.annealing.checkpoint import file

FIXTURES = Path(__file__).parent / "fixtures"


def stop_after(launches):
    seen = []
    return lambda record: seen.append(record) or len(seen) == launches


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.fixture(scope="module")
def start_process():
    """Real processes, forked from one that has already imported PyTorch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.annealing.job", "torchopt.annealing.api"])

    def start(folder, names, **environment):
        process = context.Process(target=job.main_with, args=(environment, str(folder), *names))
        process.start()
        return process

    return start


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while process.is_alive() and not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_runs_killed_at_random_moments_end_as_if_left_alone(tmp_path, start_process):
    expected = {name: job.outcome(job.run(name)) for name in job.RUNS}
    rng, cut_short = random.Random(0), 0
    for name in job.RUNS:
        saved = tmp_path / f"{name}.safetensors"
        process = start_process(tmp_path, [name], PAUSE="0.002")
        wait_for(saved.exists, process)
        time.sleep(rng.uniform(0, 0.08))
        process.kill()
        process.join()
        cut_short += not (tmp_path / f"{name} 0.json").exists()
        assert job.outcome(job.run(name, checkpoint=saved)) == expected[name], name
    assert cut_short > len(job.RUNS) // 2
    assert not list(tmp_path.glob(".*.safetensors"))


@pytest.mark.parametrize("name", job.RUNS)
def test_a_run_may_stop_and_resume_again_and_again(name, path):
    stops = 0
    while (
        result := job.run(name, checkpoint=path, callback=stop_after(9))
    ).stop_reason == "callback":
        stops += 1
    assert stops > 1
    assert job.outcome(result) == job.outcome(job.run(name))
    assert job.outcome(job.run(name, checkpoint=path)) == job.outcome(result)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(tmp_path, start_process, number):
    name = "fused independent"
    process = start_process(tmp_path, [name], PAUSE="0.1", EVERY="1000")
    wait_for((tmp_path / "running").exists, process)
    os.kill(process.pid, number)
    process.join()
    assert process.exitcode == (0 if number == signal.SIGINT else -number)
    assert 0 < file.read_tree(tmp_path / f"{name}.safetensors")["run"]["step"] < 20_000


def test_a_resumed_run_keeps_its_seed_chains_history_and_spent_time(path):
    first = to.anneal(job.tour(), seconds=30, checkpoint=path, callback=stop_after(5))
    second = to.anneal(job.tour(), seconds=30, checkpoint=path, callback=stop_after(1))
    assert (second.seed, second.chains) == (first.seed, first.chains)
    assert second.history.seconds[:-1].tolist() == first.history.seconds.tolist()
    assert second.history.seconds[-1] > first.history.seconds[-1]


def test_a_run_with_no_time_to_recombine_resumes_too(path, threads):
    threads(1)
    first, second = (to.anneal(job.tour(), seconds=0, checkpoint=path) for _ in "ab")
    assert (second.strategy, second.chains, second.value) == ("recombination", 1, first.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"problem": to.TSP.random(150, 0)}, "another problem"),
        ({"problem": job.glass()}, "another problem"),
        ({"steps": 900}, "steps=800, not 900"),
        ({"seed": 2}, "seed=1, not 2"),
        ({"chains": 3}, "chains=2, not 3"),
        ({"strategy": "independent"}, "strategy=batch, not independent"),
        ({"strategy": to.strategies.Batch(runs=2)}, "runs=8, not 2"),
        ({"schedule": lambda progress: 2 - progress}, "schedule="),
    ],
)
def test_another_call_is_refused_and_the_file_kept(path, change, message):
    call = {"problem": job.tour(), "steps": 800, "seed": 1, "chains": 2, "strategy": "batch"}
    call |= {"schedule": lambda progress: 1 - progress, "checkpoint": path}
    to.anneal(**call)
    saved = path.read_bytes()
    with pytest.raises(to.InputError, match=f"run.safetensors: .*{message}"):
        to.anneal(**call | change)
    assert path.read_bytes() == saved
    assert to.anneal(**call).steps == 800


def test_another_function_is_another_problem(path):
    to.anneal(to.Continuous(lambda x: x.sum(-1), [(0, 1)]), steps=5, checkpoint=path)
    with pytest.raises(to.InputError, match="another problem"):
        to.anneal(to.Continuous(lambda x: -x.sum(-1), [(0, 1)]), steps=5, checkpoint=path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda saved: saved[: len(saved) // 2], "damaged"),
        (lambda saved: b"", "damaged"),
        (lambda saved: saved[:-9] + bytes([saved[-9] ^ 1]) + saved[-8:], "damaged.*checksum"),
        (lambda saved: saved.replace(b'step\\": 20000', b'step\\": 10000'), "damaged.*checksum"),
        (lambda saved: saved.replace(b'"version":"2"', b'"version":"3"'), "newer format 3"),
        (lambda saved: safetensors.torch.save({"weight": torch.ones(3)}), "not a checkpoint"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_and_kept(path, damage, message):
    job.run("fused independent", checkpoint=path)
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(to.InputError, match=f"run.safetensors: .*{message}"):
        job.run("fused independent", checkpoint=path)
    assert path.read_bytes() == damaged


def test_a_full_disk_costs_neither_the_checkpoint_nor_the_result(path, monkeypatch, capsys):
    job.run("fused batch", checkpoint=path, callback=stop_after(3))
    saved, write = path.read_bytes(), Path.write_bytes

    def run_out_of_space(self, data):
        write(self, data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", run_out_of_space)
    result = job.run("fused batch", checkpoint=path, checkpoint_every=0)
    assert job.outcome(result) == job.outcome(job.run("fused batch"))
    assert capsys.readouterr().err.count("No space left") == 1
    assert [file.read_bytes() for file in path.parent.glob("*.safetensors")] == [saved]


def test_another_engine_resumes_from_the_solutions(path):
    options = {"steps": 400, "chains": 4, "strategy": "independent", "checkpoint": path}
    first = to.anneal(job.tour(), engine="tensor", callback=stop_after(20), **options)
    second = to.anneal(job.tour(), engine="fused", **options)
    assert (second.engine, second.steps) == ("fused", 400)
    assert second.value <= first.value


@pytest.mark.parametrize("name", ["fused recombination", "tensor tempering"])
def test_a_checkpoint_of_format_1_still_resumes(name, path):
    shutil.copy(FIXTURES / f"format-1-{name.replace(' ', '-')}.safetensors", path)
    saved = file.read_tree(path)
    result = job.run(name, checkpoint=path, chains=8)
    assert 0 < saved["run"]["step"] < result.steps == job.RUNS[name][3]
    assert result.value <= saved["run"]["best_energy"] + 1e-4
    assert json.dumps(result.history.records[:3]) == json.dumps(saved["history"]["records"][:3])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["fused independent", "fused recombination", "tensor batch"])
def test_a_checkpoint_from_cuda_opens_on_the_cpu(name, path):
    job.run(name, checkpoint=path, device="cuda", callback=stop_after(9))
    result = job.run(name, checkpoint=path)
    assert result.stop_reason == "steps"
    if name.startswith("fused"):
        assert job.outcome(result) == job.outcome(job.run(name))
