import pytest
import torch

from tests.bayes.examples import uniform
from torchopt.bayes.criteria.improvement import expected_improvement
from torchopt.bayes.criteria.scan import scan
from torchopt.kernels import cuda, cuda_compiler


def assert_right(device, batch=3, outer=5, inner=77, fantasies=40):
    gain, variance = -uniform(batch, inner), 1 + uniform(batch, inner, seed=1)
    covariance, spread = uniform(batch, outer, inner, seed=2) - 0.5, 0.5 + uniform(batch, outer)
    lift = uniform(batch, outer, fantasies, seed=3)
    nodes = torch.linspace(-3, 3, fantasies, dtype=torch.float64)
    slope = (covariance / spread[..., None])[:, :, None]
    after = gain[:, None, None] + slope * nodes[:, None] - lift[..., None]
    exact = expected_improvement(after, (variance[:, None, None] - slope**2).sqrt())

    moments = [t.to(device) for t in (gain, variance, covariance, spread, lift, nodes)]
    tops, winners = (scan(*moments, rank=rank).cpu() for rank in (False, True))
    assert torch.allclose(tops.double(), exact.amax(-1), rtol=1e-3)
    assert torch.allclose(exact.gather(-1, winners[..., None])[..., 0], exact.amax(-1), rtol=1e-4)


def test_the_scan_agrees_with_every_pair(device):
    assert_right(device)


@pytest.mark.gpu
@pytest.mark.failing_kernel
def test_a_gpu_without_kernels_leaves_the_scan_to_the_cpu(monkeypatch):
    monkeypatch.setattr(cuda, "kernels", {})
    monkeypatch.setattr(cuda_compiler, "obstacle", lambda device: "no compiler")
    assert_right("cuda")
