import errno
import multiprocessing
import os
import signal
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

import torchopt as to
from tests.annealing import job
from torchopt.annealing.checkpoint import file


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


@pytest.mark.parametrize("name", ["fused recombination", "tensor tempering"])
def test_a_run_killed_as_it_saves_ends_as_if_left_alone(name, tmp_path, start_process):
    expected, saved = job.outcome(job.run(name)), tmp_path / f"{name}.safetensors"
    process = start_process(tmp_path, [name], FATAL_SAVE="5")
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert file.read_tree(saved)["run"]["step"] > 0
    assert len(list(tmp_path.glob(".*.safetensors"))) == 1  # the draft
    assert job.outcome(job.run(name, checkpoint=saved)) == expected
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
def test_a_signal_saves_the_checkpoint_before_the_run_ends(tmp_path, start_process, number):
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
        ({"schedule": lambda progress: 1 - progress + (0.1 < progress < 0.2)}, "schedule curve="),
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


def knapsack(capacity, log):
    weights = torch.arange(1.0, 31.0)

    def energy(bits):
        log["calls"] += 1
        load = bits @ weights
        return 10 * (load - capacity).clamp(min=0) - load

    return to.Energy(energy, to.proposals.Flip(), to.proposals.random_bits(30, torch.float32))


def test_an_edit_that_random_states_do_not_show_is_refused_but_a_counter_is_no_edit(path):
    options = {"steps": 64, "chains": 4, "checkpoint": path, "engine": "tensor"}
    first = to.anneal(knapsack(450, {"calls": 0}), **options)
    with pytest.raises(to.InputError, match=r"another problem .*\.capacity has changed"):
        to.anneal(knapsack(451, {"calls": 0}), **options)
    assert to.anneal(knapsack(450, {"calls": 77}), **options).value == first.value


def test_a_variable_that_the_user_names_may_change(path):
    options = {"steps": 64, "chains": 4, "checkpoint": path, "engine": "tensor"}
    first = to.anneal(knapsack(450, {"calls": 0, "began": time.time() - 9}), **options)
    later = knapsack(450, {"calls": 0, "began": time.time()})
    with pytest.raises(to.InputError, match=r"checkpoint_ignore=.*energy.log\['began'\]"):
        to.anneal(later, **options)
    assert to.anneal(later, checkpoint_ignore=["energy.log"], **options).value == first.value


def test_a_check_that_another_python_cannot_make_is_reported(path, monkeypatch, capsys):
    options = {"steps": 64, "chains": 4, "checkpoint": path, "engine": "tensor"}
    to.anneal(knapsack(450, {"calls": 0}), **options)
    monkeypatch.setattr("torchopt.annealing.checkpoint.identity.PYTHON", "4.0")
    to.anneal(knapsack(450, {"calls": 0}), **options)
    assert "cannot show edits to your functions" in capsys.readouterr().err


def test_a_noisy_function_resumes_but_not_once_the_file_that_it_reads_is_edited(path):
    (centre := path.with_name("centre")).write_text("1")

    def noisy(x):
        return (x[:, 0] - float(centre.read_text())) ** 2 + 1e-3 * torch.rand(len(x))

    for _ in range(2):
        to.anneal(to.Continuous(noisy, [(-5, 5)], polish=False), steps=40, checkpoint=path)
    centre.write_text("-3")
    with pytest.raises(to.InputError, match=r"another problem .*was worth"):
        to.anneal(to.Continuous(noisy, [(-5, 5)], polish=False), steps=40, checkpoint=path)


def test_a_checkpoint_in_use_is_refused_to_a_second_run(path):
    def second_run(record):
        with pytest.raises(to.InputError, match="another run is using"):
            job.run("fused batch", checkpoint=path)
        return True

    assert job.run("fused batch", checkpoint=path, callback=second_run).stop_reason == "callback"
    assert job.run("fused batch", checkpoint=path).stop_reason == "steps"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda saved: saved[: len(saved) // 2], "damaged"),
        (lambda saved: b"", "damaged"),
        (lambda saved: saved[:-9] + bytes([saved[-9] ^ 1]) + saved[-8:], "damaged.*checksum"),
        (lambda saved: saved.replace(b'step\\": 20000', b'step\\": 10000'), "damaged.*checksum"),
        (lambda saved: saved.replace(b'"version":"3"', b'"version":"4"'), "newer format 4"),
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


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["fused independent", "fused recombination", "tensor batch"])
def test_a_checkpoint_from_cuda_opens_on_the_cpu(name, path):
    job.run(name, checkpoint=path, device="cuda", callback=stop_after(9))
    result = job.run(name, checkpoint=path)
    assert result.stop_reason == "steps"
    if name.startswith("fused"):
        assert job.outcome(result) == job.outcome(job.run(name))
