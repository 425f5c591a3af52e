"""Two checks of the CUDA path that need no GPU: compiling it to PTX, and emulating a warp."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import FunctionType, SimpleNamespace
from unittest import mock

import numpy as np
import torch

from tests.cuda import ptx_of
from torchopt.kernels import cpu, cuda, lanes, rules


@contextmanager
def recorded_launches():
    """Yield a dict that gains `task name: (task, classes, job, rows)` for each CPU launch."""
    launches, real = {}, cpu.launch

    def record(task, classes, job, rows, workers):
        launches[task.__name__] = task, classes, job, rows
        real(task, classes, job, rows, workers)

    with mock.patch.object(cpu, "launch", record):
        yield launches


def compile_to_ptx(task, classes, job, rows, hot_rows=False):
    shared = cuda.shared_length(torch.from_numpy(rows)) if hot_rows else 0
    return ptx_of(lambda: cuda.build_kernel(task, classes, shared, rows.dtype.name), job, rows)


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
    versions, real = cuda.warp_lanes(device) | {lanes.lanes: lambda: width}, cpu.launch

    def launch(task, classes, job, rows, workers):
        if task not in tasks:
            return real(task, classes, job, rows, workers)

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
            for callee in rules.callees(task, classes):
                for name, value in list(callee.__globals__.items()):
                    if isinstance(value, FunctionType) and value in versions:
                        patches.enter_context(
                            mock.patch.dict(callee.__globals__, {name: versions[value]})
                        )
            return list(pool.map(run_lane, range(width)))

    with mock.patch.object(cpu, "launch", launch):
        yield
