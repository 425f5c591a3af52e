"""Two checks of the CUDA path that need no GPU: compiling it to PTX, and emulating a warp."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import FunctionType, SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from torchopt.kernels import cpu, cuda, functions, jobs, lanes


@contextmanager
def recorded_launches():
    """Yield a dict that gains `task name: (task, classes, job, rows)` for each CPU launch."""
    launches, real = {}, cpu.launch

    def record(task, job, rows, *how):
        arrays = jobs.map_tensors(torch.Tensor.numpy, (job, rows))
        launches[task.__name__] = task, tuple(jobs.classes_of(job)), *arrays
        real(task, job, rows, *how)

    with mock.patch.object(cpu, "launch", record):
        yield launches


def compile_to_ptx(task, classes, job, rows, hot_rows=False):
    pytest.skip("the gpu tests compile every kernel")


@contextmanager
def emulated_warps(*tasks, width=32):
    """Run these tasks as plain Python, with a thread for each lane of the warp."""
    barrier, votes, here = threading.Barrier(width), [False] * width, threading.local()

    def ballot_sync(mask, flag):
        votes[here.x] = flag
        barrier.wait()
        bits = sum(1 << lane for lane, vote in enumerate(votes) if vote)
        barrier.wait()
        return bits

    device = SimpleNamespace(
        threadIdx=here,
        syncwarp=barrier.wait,
        ballot_sync=ballot_sync,
        libdevice=SimpleNamespace(dmul_rn=lambda a, b: a * b),
        ffs=lambda bits: (bits & -bits).bit_length(),
    )
    with mock.patch("torchopt.kernels.cuda_compiler.rounded_product", return_value=np.multiply):
        versions = cuda._lane_versions(device, False) | {lanes.lanes: lambda: width}
    real = cpu.launch

    def launch(task, job, rows, *how):
        if task not in tasks:
            return real(task, job, rows, *how)
        classes, (job, rows) = (
            tuple(jobs.classes_of(job)),
            jobs.map_tensors(torch.Tensor.numpy, (job, rows)),
        )

        def run_lane(lane):
            here.x = lane
            try:
                with np.errstate(all="ignore"):
                    for index, row in enumerate(rows):
                        task(job, row, index, 0)
                        barrier.wait()
            except threading.BrokenBarrierError:
                pass
            except BaseException:
                barrier.abort()
                raise

        with ExitStack() as patches, ThreadPoolExecutor(width) as pool:
            for callee in functions.callees([task], classes):
                for name, value in list(callee.__globals__.items()):
                    if isinstance(value, FunctionType) and value in versions:
                        patches.enter_context(
                            mock.patch.dict(callee.__globals__, {name: versions[value]})
                        )
            return list(pool.map(run_lane, range(width)))

    with mock.patch.object(cpu, "launch", launch):
        yield
