"""These tests check which device "auto" takes for a function."""

import time

import pytest
import torch

import torchopt as to
from torchopt.problems.continuous import placement

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("seconds", "evaluations", "device", "tries_the_gpu"),
    [
        ({"cpu": 1e-5, "cuda": 1e-6}, 300, "cpu", False),
        ({"cpu": 1e-3, "cuda": 1e-6}, 300, "cpu", False),
        ({"cpu": 1.0, "cuda": 0.1}, 300, "cuda", True),
        ({"cpu": 1.0, "cuda": 2.0}, 300, "cpu", True),
    ],
)
def test_auto_takes_the_gpu_only_if_it_measures_faster(
    seconds, evaluations, device, tries_the_gpu, monkeypatch
):
    now, calls = [0.0], []
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(placement, "_is_awake", lambda gpu: False)

    def f(x):
        now[0] += seconds[x.device.type]
        calls.extend([x.device.type] * len(x))
        return x.square().sum(1)

    result = to.anneal(to.Continuous(f, [(-1, 2)] * 2), evaluations=evaluations, seed=0)
    assert torch.device(result.device).type == device
    assert ("cuda" in calls) == tries_the_gpu
    assert result.evaluations == len(calls) <= evaluations


def test_auto_follows_a_function_that_holds_tensors_on_the_gpu():
    centre = torch.ones(2, device="cuda")
    problem = to.Continuous(lambda x: (x - centre).square().sum(1), [(-1, 2)] * 2)
    assert to.anneal(problem, evaluations=200, seed=0).solution.tolist() == pytest.approx([1, 1])
