"""The CUDA driver: a warp takes a row. This is the only module that imports numba-cuda-mlir."""

import threading
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.engines.fused import lanes
from torchopt.runtime import kernels
from torchopt.runtime.progress import notice

WARP = 32
# A block's shared memory is sized at compile time, so rows are rounded up to one of these.
SHARED_BYTES = (4096, 6912, 12288, 24576, 49152)

_registered: set[Callable[..., Any]] = set()
_launched: set[object] = set()
_first_launch = threading.Lock()


def obstacle(device: torch.device) -> str | None:
    """Why the fused engine cannot run on this GPU, if it cannot."""
    if find_spec("numba_cuda_mlir") is None:
        return 'the GPU kernels need the cuda extra; in the checkout, run: pip install ".[cuda]"'
    if torch.version.hip or torch.cuda.get_device_capability(device) < (7, 5):
        return "the GPU kernels need an NVIDIA device of compute capability 7.5 or later"
    return None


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
    key = task, classes, shared_length(rows) if hot_rows else 0, str(rows.dtype).split(".")[1]

    def start() -> None:
        with torch.cuda.device(rows.device):
            # The kernel runs on the default stream, which PyTorch's need not be.
            torch.cuda.synchronize()
            build_kernel(*key)[workers, WARP](job, rows)
            torch.cuda.synchronize()

    if key in _launched:
        return start()
    with _first_launch, kernels.compile_clock.running():
        slow = threading.Timer(1.5, notice, ["compiling CUDA kernels; they are kept on disk"])
        slow.start()
        try:
            start()
        finally:
            slow.cancel()
        _launched.add(key)
    return None


def shared_length(rows: Tensor) -> int:
    """The size class that holds a row, in elements; 0 if it must stay in global memory."""
    return next((size for size in SHARED_BYTES if size >= rows[0].nbytes), 0) // rows.itemsize


@cache
def build_kernel(
    task: Callable[..., None], classes: tuple[type, ...], shared: int, dtype_name: str
) -> Any:
    cuda = compiler()
    _register(kernels.callees(task, classes))
    dtype = getattr(np, dtype_name)

    def in_place(job: Any, rows: Any) -> None:
        for index in range(cuda.blockIdx.x, rows.shape[0], cuda.gridDim.x):
            task(job, rows[index], index, lanes.i64(cuda.blockIdx.x))
            cuda.syncwarp()

    def staged(job: Any, rows: Any) -> None:
        row = cuda.shared.array(shared, dtype)
        for index in range(cuda.blockIdx.x, rows.shape[0], cuda.gridDim.x):
            for k in range(cuda.threadIdx.x, rows.shape[1], WARP):
                row[k] = rows[index, k]
            cuda.syncwarp()
            task(job, row, index, lanes.i64(cuda.blockIdx.x))
            cuda.syncwarp()
            for k in range(cuda.threadIdx.x, rows.shape[1], WARP):
                rows[index, k] = row[k]

    # No fastmath: its approximate square root would change rounded distances.
    return cuda.jit(kernels.keyed_by_source(staged if shared else in_place, classes), cache=True)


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

    return {lanes.lane: lane, lanes.lanes: count, lanes.sync: sync, lanes.first_lane: first_lane}


@cache
def compiler() -> Any:
    from numba_cuda_mlir import cuda

    return cuda


def _register(functions: list[Any]) -> None:
    """Teach the compiler the plain Python functions that a kernel calls."""
    from numba_cuda_mlir.extending import overload, typing_registry

    def always(version: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *types: version

    versions = warp_lanes(compiler())
    for function in set(functions) - _registered:
        is_method = function in kernels.METHODS
        version = versions.get(function, function)
        finder = kernels.method_finder(function) if is_method else always(version)
        overload(function, strict=False, typing_registry=typing_registry)(finder)
        _registered.add(function)
