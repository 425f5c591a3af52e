"""Numba kernels on CUDA. This is the only module that imports numba-cuda-mlir."""

import threading
from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import find_spec
from types import FunctionType
from typing import Any

import torch

from torchopt.kernels import rules
from torchopt.kernels.clock import compile_clock
from torchopt.runtime.progress import notice

WARP = 32

Function = Callable[..., Any]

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

    It must reach them by global names. `classes` are those whose methods it calls, outermost
    first; `versions` replace some rules on the GPU.
    """
    # This compiler builds a registered plain function again at every call site, and its callees
    # in turn, which takes minutes. It builds a device function once, so rules are copied as such.
    replaced, sources = versions or {}, [function]

    @cache
    def device_function(callee: Function, owners: tuple[type, ...]) -> Any:
        if callee in rules.METHODS:  # that of the outermost class; inside it, of the next
            owner = next(owner for owner in owners if hasattr(owner, callee.__name__))
            callee, owners = getattr(owner, callee.__name__), owners[owners.index(owner) + 1 :]
        callee = replaced.get(callee, callee)
        return copied(callee, owners if rules.METHODS & {*rules.callees(callee)} else ())

    @cache
    def copied(callee: Function, owners: tuple[type, ...]) -> Any:
        sources.append(callee)
        return compiler().jit(rebound(callee, owners), device=True, inline="never")

    def rebound(caller: Any, owners: tuple[type, ...]) -> FunctionType:
        space = dict(caller.__globals__)
        for name in rules.global_names(caller.__code__):
            if isinstance(space.get(name), FunctionType):
                space[name] = device_function(space[name], owners)
        copy = FunctionType(caller.__code__, space, None, caller.__defaults__, caller.__closure__)
        copy.__qualname__ = f"{caller.__qualname__}_{len(owners)}"
        return copy

    kernel = rebound(function, classes)
    return rules.cached(compiler().jit, rules.named_after(kernel, sources), **options)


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
    with _first_launch, compile_clock.running():
        slow = threading.Timer(1.5, notice, ["compiling CUDA kernels; they are kept on disk"])
        slow.start()
        try:
            start()
        finally:
            slow.cancel()
        _launched.add(kernel)
    return None
