import pytest
import torch

from tests.bayes.examples import uniform
from tests.simulator.profile import profiling
from torchopt.bayes.acquisitions.normal import expected_improvement
from torchopt.bayes.acquisitions.scan import scan
from torchopt.kernels import cuda, cuda_compiler


def assert_right(device, batch=3, outer=5, inner=77, fantasies=39):
    gain, variance = -uniform(batch, inner), 1 + uniform(batch, inner, seed=1)
    covariance, spread = uniform(batch, outer, inner, seed=2) - 0.5, 0.5 + uniform(batch, outer)
    rise = uniform(batch, outer, fantasies, seed=3)
    nodes = torch.linspace(-3, 3, fantasies, dtype=torch.float64)
    slope = (covariance / spread[..., None])[:, :, None]
    after = gain[:, None, None] + slope * nodes[:, None] - rise[..., None]
    exact = expected_improvement(after, (variance[:, None, None] - slope**2).sqrt())

    moments = [t.to(device) for t in (gain, variance, covariance, spread, rise, nodes)]
    tops, winners = (scan(*moments, rank=rank).cpu() for rank in (False, True))
    assert torch.allclose(tops.double(), exact.amax(-1), rtol=1e-3)
    assert torch.allclose(exact.gather(-1, winners[..., None])[..., 0], exact.amax(-1), rtol=1e-4)


def test_the_scan_agrees_with_every_pair(device):
    assert_right(device)


@pytest.mark.simulated_gpu
def test_the_scan_keeps_half_of_a_warps_lanes_live():
    with profiling() as profiles:
        assert_right("cuda", batch=2, outer=1, inner=128, fantasies=32)
    assert min(profile.live_lanes for profile in profiles.values()) >= 16


@pytest.mark.gpu
@pytest.mark.failing_kernel
def test_a_gpu_without_kernels_leaves_the_scan_to_the_cpu(monkeypatch):
    monkeypatch.setattr(cuda, "kernels", {})
    monkeypatch.setattr(cuda_compiler, "obstacle", lambda device: "no compiler")
    assert_right("cuda")
