import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.cuda import ptx_of
from torchopt.bayes import scan, scan_cuda

RULES = pytest.mark.parametrize(
    ("improvement", "real"),
    [(scan.rough_improvement, np.float64), (scan.single_improvement, np.float32)],
    ids=["double", "single"],
)


def problem(batch, outer, inner, fantasies):
    def uniform(*shape):
        return torch.from_numpy(rng.random(shape))

    rng = np.random.default_rng(0)
    nodes = torch.linspace(-3, 3, fantasies, dtype=torch.float64)
    moments = -uniform(batch, inner), 1 + uniform(batch, inner), uniform(batch, outer, inner) - 0.5
    return *moments, 0.5 + uniform(batch, outer), nodes, uniform(batch, outer, fantasies)


def assert_right(tensors, winners, tops):
    gain, variance, covariance, spread, nodes, lift = tensors
    slope = (covariance / spread[..., None])[:, :, None]
    after = gain[:, None, None] + slope * nodes[:, None] - lift[..., None]
    exact = scan.expected_improvement(after, (variance[:, None, None] - slope**2).sqrt())
    assert torch.allclose(tops, exact.amax(-1), rtol=1e-3)
    assert torch.allclose(exact.gather(-1, winners[..., None])[..., 0], exact.amax(-1), rtol=1e-4)


@RULES
def test_the_kernel_is_right_when_threads_play_the_lanes(improvement, real, monkeypatch):
    warp, tensors = 4, problem(2, 3, inner=10, fantasies=6)
    monkeypatch.setattr(scan_cuda, "WARP", warp)
    monkeypatch.setattr(scan_cuda, "_improvement", improvement)
    here, barrier, memory = threading.local(), threading.Barrier(warp), np.empty((4, warp), real)
    cuda = SimpleNamespace(
        threadIdx=here,
        blockIdx=SimpleNamespace(),
        syncwarp=lambda: barrier.wait(10),
        shared=SimpleNamespace(array=lambda *_: next(here.arrays)),
    )
    kernel = scan_cuda.warp_scan(cuda, real, scan.LEAST_SHARE)
    winners, tops = torch.full((2, 3, 6), -1), torch.zeros_like(tensors[-1])

    def play(lane):
        here.x, here.arrays = lane, iter(memory)
        kernel(*(tensor.numpy() for tensor in (*tensors, winners, tops)))

    with ThreadPoolExecutor(warp) as pool:
        for cuda.blockIdx.x in range(6):
            list(pool.map(play, range(warp)))
    assert_right(tensors, winners, tops)


@RULES
def test_the_kernel_compiles_with_its_polynomial_in_the_type_asked_for(improvement, real):
    arrays = [tensor.numpy() for tensor in problem(1, 2, 2, 2)]
    outputs = arrays[-1].astype(np.int64), arrays[-1]
    ptx = ptx_of(
        lambda: scan_cuda.build_kernel(improvement, real, scan.LEAST_SHARE), *arrays, *outputs
    )
    assert "call" not in ptx
    assert (ptx.count("fma.rn.f32") >= 8) == (real is np.float32)
    assert (ptx.count("fma.rn.f64") >= 8) == (real is np.float64)


@pytest.mark.gpu
@RULES
def test_the_kernel_is_right_on_a_gpu(improvement, real):
    pytest.importorskip("numba_cuda_mlir")
    tensors = problem(3, 50, inner=77, fantasies=40)
    on_gpu = [tensor.cuda() for tensor in tensors]
    winners, tops = scan_cuda.scan_with_cuda(improvement, real, scan.LEAST_SHARE, *on_gpu)
    assert_right(tensors, winners.cpu(), tops.cpu())
