"""Numba kernels on CUDA. This is the only module that imports numba-cuda-mlir."""

import threading
from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch

from torchopt.runtime import kernels
from torchopt.runtime.progress import notice

WARP = 32

Function = Callable[..., Any]

_registered: set[Function] = set()
_launched: set[object] = set()
_first_launch = threading.Lock()


@cache
def obstacle(device: torch.device) -> str | None:
    """Why kernels cannot run on this GPU, if they cannot."""
    if find_spec("numba_cuda_mlir") is None:
        return 'the GPU kernels need the cuda extra; in the checkout, run: pip install ".[cuda]"'
    if torch.version.hip or torch.cuda.get_device_capability(device) < (7, 5):
        return "the GPU kernels need an NVIDIA device of compute capability 7.5 or later"
    return None


@cache
def compiler() -> Any:
    from numba_cuda_mlir import cuda

    return cuda


def cuda_kernel(
    function: Function,
    classes: tuple[type, ...] = (),
    versions: Mapping[Function, Function] | None = None,
    **options: Any,
) -> Any:
    """Compile `function` on first launch, with the rules that it calls, and keep it on disk.

    `classes` are those whose methods it calls; `versions` replace some rules on the GPU.
    """
    from numba_cuda_mlir.extending import overload, typing_registry

    def always(version: Function) -> Function:
        return lambda *types: version

    for callee in set(kernels.callees(function, classes)[1:]) - _registered:
        version = (versions or {}).get(callee, callee)
        finder = kernels.method_finder(callee) if callee in kernels.METHODS else always(version)
        overload(callee, strict=False, typing_registry=typing_registry)(finder)
        _registered.add(callee)
    return compiler().jit(kernels.keyed_by_source(function, classes), cache=True, **options)


def launch_warps(kernel: Any, warps: int, device: torch.device, *arguments: Any) -> None:
    """Run `kernel` in blocks of one warp, and wait for it."""

    def start() -> None:
        with torch.cuda.device(device):
            # The kernel runs on the default stream, which PyTorch's need not be.
            torch.cuda.synchronize()
            kernel[warps, WARP](*arguments)
            torch.cuda.synchronize()

    if kernel in _launched:
        return start()
    with _first_launch, kernels.compile_clock.running():
        slow = threading.Timer(1.5, notice, ["compiling CUDA kernels; they are kept on disk"])
        slow.start()
        try:
            start()
        finally:
            slow.cancel()
        _launched.add(kernel)
    return None
