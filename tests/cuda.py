"""Checks on CUDA kernels that need no GPU."""

from unittest import mock

import pytest


def ptx_of(build, *arguments):
    """Compile the kernel that `build()` returns for an H100, and for these NumPy arguments."""
    tools = pytest.importorskip("numba_cuda_mlir.tools")
    from numba_cuda_mlir import cuda
    from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

    def hopper(as_type=str):
        return (9, 0) if as_type is tuple else "sm_90"

    with mock.patch.object(tools, "get_gpu_compute_capability", hopper):
        signature = tuple(map(typeof, arguments))
        return cuda.compile_ptx(build().py_func, signature, cc=(9, 0))[0]
