import resource
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from torchopt.cli import diagnosis, main
from torchopt.kernels import cuda_compiler
from torchopt.runtime.devices import CPU, free_memory


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda driver: monkeypatch.setattr(diagnosis.shutil, "which", lambda name: driver)


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def doctor():
    return CliRunner().invoke(main.app, ["doctor"], catch_exceptions=False)


def test_a_machine_without_a_gpu_is_healthy(no_gpu):
    no_gpu(driver=None)
    report = doctor()
    assert report.exit_code == 0
    assert report.stdout.count("proposals a second") == 2
    assert "no GPU" in report.stdout


def test_a_driver_that_pytorch_cannot_use_is_a_fault(no_gpu, monkeypatch):
    no_gpu(driver="nvidia-smi")
    monkeypatch.setattr(diagnosis, "_rates", lambda device: [])
    monkeypatch.setattr(torch.version, "cuda", None)
    report = doctor()
    assert report.exit_code == 1
    assert "Remedy: install a CUDA build" in report.stdout


@pytest.mark.gpu
def test_every_kernel_agrees_with_the_cpu(one_gpu):
    report = doctor()
    assert report.exit_code == 0, report.stdout
    assert report.stdout.count("agrees with the CPU") == len(diagnosis.WORK)
    assert report.stdout.count("proposals a second") == 4


@pytest.mark.gpu
@pytest.mark.failing_kernel
def test_a_card_that_refuses_launches_is_a_fault(one_gpu, monkeypatch):
    monkeypatch.setattr(diagnosis, "WORK", {"max-cut": diagnosis.WORK["max-cut"]})
    monkeypatch.setattr(cuda_compiler.Compiled, "launch", lambda *arguments: 1 / 0)
    report = doctor()
    assert report.exit_code == 1
    assert report.stdout.count("cannot be launched") == 1


@pytest.mark.parametrize("allocate", [bytearray, torch.empty])
def test_running_out_of_memory_is_one_line(allocate, monkeypatch, capsys):
    monkeypatch.setattr(main, "app", lambda prog_name: allocate(2**58))
    monkeypatch.setattr(main.gc, "set_threshold", lambda count: None)
    with pytest.raises(SystemExit, match="2"):
        main.main()
    assert capsys.readouterr().err.startswith("torchopt: out of memory")


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are read from /proc")
def test_free_memory_is_what_a_limit_leaves():
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    earlier = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, earlier[1]))
    try:
        assert free_memory(CPU) == pytest.approx(2**28, rel=0.1)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, earlier)
