"""The CUDA driver: a warp takes a row."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.kernels import lanes
from torchopt.kernels.cuda_compiler import WARP, compiler, cuda_kernel, launch_warps

# A block's shared memory is sized at compile time, so rows are rounded up to one of these.
SHARED_BYTES = (4096, 6144, 12288, 24576, 49152)


def warp_count(device: torch.device) -> int:
    """As many one-warp blocks as the device holds at once."""
    return 32 * torch.cuda.get_device_properties(device).multi_processor_count


def launch(
    task: Callable[..., None],
    classes: tuple[type, ...],
    job: Any,
    rows: Tensor,
    workers: int,
    hot_rows: bool,
) -> None:
    shared, dtype_name = shared_length(rows) if hot_rows else 0, str(rows.dtype).split(".")[1]
    launch_warps(build_kernel(task, classes, shared, dtype_name), workers, rows.device, job, rows)


def shared_length(rows: Tensor) -> int:
    """The size class that holds a row, in elements; 0 if it must stay in global memory."""
    return next((size for size in SHARED_BYTES if size >= rows[0].nbytes), 0) // rows.itemsize


@cache
def build_kernel(
    task: Callable[..., None], classes: tuple[type, ...], shared: int, dtype_name: str
) -> Any:
    cuda = compiler()
    dtype = getattr(np, dtype_name)

    def in_place(job: Any, rows: Any) -> None:
        for index in range(cuda.blockIdx.x, rows.shape[0], cuda.gridDim.x):
            _task(job, rows[index], index, lanes.i64(cuda.blockIdx.x))
            cuda.syncwarp()

    def staged(job: Any, rows: Any) -> None:
        row = cuda.shared.array(shared, dtype)
        for index in range(cuda.blockIdx.x, rows.shape[0], cuda.gridDim.x):
            for k in range(cuda.threadIdx.x, rows.shape[1], WARP):
                row[k] = rows[index, k]
            cuda.syncwarp()
            _task(job, row, index, lanes.i64(cuda.blockIdx.x))
            cuda.syncwarp()
            for k in range(cuda.threadIdx.x, rows.shape[1], WARP):
                rows[index, k] = row[k]

    # No fastmath: its approximate square root would change rounded distances.
    return cuda_kernel(staged if shared else in_place, classes, warp_lanes(cuda) | {_task: task})


def _task(job: Any, row: Any, index: int, worker: int) -> None:
    """Stands in the kernels for the task that they are built with."""


def warp_lanes(cuda: Any) -> dict[Callable[..., Any], Callable[..., Any]]:
    """The warp's version of each function of `lanes`."""
    i64 = lanes.i64

    def lane() -> int:
        return i64(cuda.threadIdx.x)

    def count() -> int:
        return WARP

    def sync() -> None:
        cuda.syncwarp()

    def first_lane(flag: bool) -> int:
        return i64(cuda.ffs(cuda.ballot_sync(0xFFFFFFFF, flag))) - 1

    def times(a: float, b: float) -> float:
        return cuda.libdevice.dmul_rn(a, b)

    return {
        lanes.times: times,
        lanes.lane: lane,
        lanes.lanes: count,
        lanes.sync: sync,
        lanes.first_lane: first_lane,
    }
