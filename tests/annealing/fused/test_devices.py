"""Choosing a device, with a GPU faked where there is none."""

import pytest
import torch

import torchopt as to
from torchopt.annealing.budget import Budget
from torchopt.annealing.engines import selection
from torchopt.kernels import cuda_compiler

GPU = torch.device("cuda", 0)


def budget(seconds=None, steps=None):
    return Budget.of(seconds, steps, None, 1.0)


@pytest.fixture
def without_the_extra(monkeypatch):
    selection.notice_once.cache_clear()
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(cuda_compiler, "find_spec", lambda name: None)
    monkeypatch.setattr(cuda_compiler, "obstacle", cuda_compiler.obstacle.__wrapped__)

    def open_engine(engine="auto", may_use_cpu=False):
        options = {"may_use_cpu": may_use_cpu, "exact": False, "chains": None}
        return selection.open_engine(
            to.TSP.random(500, 0), engine, GPU, budget=budget(9), **options
        )

    return open_engine


def test_auto_names_the_missing_extra_in_one_line(without_the_extra, capsys):
    engine = without_the_extra(may_use_cpu=True)
    assert (engine.name, engine.device.type) == ("fused", "cpu")
    [line] = [line for line in capsys.readouterr().err.splitlines() if "compiling" not in line]
    assert 'pip install ".[cuda]"' in line


def test_a_named_gpu_takes_the_tensor_engine_not_the_cpu(without_the_extra, monkeypatch, capsys):
    monkeypatch.setattr(
        "torchopt.annealing.engines.tensor.open_tensor_engine", lambda _, device, **options: device
    )
    assert without_the_extra() == GPU
    assert "tensor engine" in capsys.readouterr().err
    with pytest.raises(to.InputError, match="cuda extra"):
        without_the_extra(engine="fused")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_never_falls_back_to_the_cpu():
    with pytest.raises(to.InputError, match="0 CUDA devices"):
        to.anneal(to.TSP.random(20, 0), device="cuda")
