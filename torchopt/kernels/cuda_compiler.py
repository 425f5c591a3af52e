"""Numba kernels on CUDA. This is the only module that imports numba-cuda-mlir."""

import threading
import warnings
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from torchopt.kernels.cache import DiskCache
from torchopt.kernels.functions import METHODS, callees, rebound
from torchopt.runtime.digest import digest

WARP = 32
EXTRA = "cuda12" if (torch.version.cuda or "").startswith("12.") else "cuda"

Function = Callable[..., Any]

may_compile = ContextVar("may_compile", default=True)
_filtering = threading.Lock()  # the filters of warnings belong to the whole process


@cache
def obstacle(device: torch.device) -> str | None:
    """Say why no kernel can run on this GPU, if none can."""
    if torch.version.hip or torch.cuda.get_device_capability(device) < (7, 5):
        return "the GPU kernels need an NVIDIA device of compute capability 7.5 or later"
    if find_spec("numba_cuda_mlir") is None:
        remedy = f'in the checkout, run: pip install ".[{EXTRA}]"'
        return f"the GPU kernels need the {EXTRA} extra; {remedy}"
    return None


@cache
def compiler() -> Any:
    with _filtering, warnings.catch_warnings(action="ignore"):  # of its own use of NumPy 2.5
        from numba_cuda_mlir import cuda, extending, lowering_utilities, types

    @extending.lower_builtin(bool, types.Integer)
    def _(builder: Any, target: Any, arguments: Any, keywords: Any) -> None:
        """Left to itself, it takes `if array.shape[0]` for false whenever that is even."""
        value = builder.load_var(arguments[0])
        for kind in (types.int64, types.boolean):
            value = lowering_utilities.convert(value, builder.get_mlir_type(kind))
        builder.store_var(target, value)

    extending.refresh_registries()
    return cuda


def target(device: torch.device) -> tuple[Any, ...]:
    """Return all that decides the machine code, apart from the device functions."""
    compiler()  # so that it makes the first import, which warns
    from numba_cuda_mlir.tools import get_cuda_runtime_version

    capability = torch.cuda.get_device_capability(device)
    versions = version("numba-cuda-mlir"), get_cuda_runtime_version()
    # Apart from the functions' digest, which would follow its names to whatever has been declared.
    mends = digest(
        _with_device_functions.__code__, _length, _allow_building, compiler, packages=("torchopt",)
    )
    return versions, capability, mends


def driver_version() -> int:
    from cuda.bindings.driver import cuDriverGetVersion

    return cuDriverGetVersion()[1]


def blocks_within(device: torch.device, registers: int, shared_bytes: int) -> int | None:
    """Return how many blocks a multiprocessor holds at so many registers a thread, or None."""
    from cuda.bindings.driver import CUdevice_attribute, cuDeviceGetAttribute

    if not registers:
        return None
    limit = CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR
    memory = torch.cuda.get_device_properties(device).shared_memory_per_multiprocessor
    by_registers = 4 * (2**14 // (WARP * registers))  # each of its quarters has its own
    by_memory = memory // (shared_bytes + 1024)  # the driver takes some for each block
    return min(cuDeviceGetAttribute(limit, device.index)[1], by_registers, by_memory)


@cache
def rounded_product() -> Function:
    """Return a product that the compiler will not fuse with a sum, in its operands' type."""
    from numba_cuda_mlir import types

    single, double = compiler().libdevice.fmul_rn, compiler().libdevice.dmul_rn

    def product(a: Any, b: Any) -> Any:
        if not any(isinstance(operand, types.Float) for operand in (a, b)):
            return lambda a, b: a * b
        real = np.result_type(*(str(getattr(kind, "literal_type", kind)) for kind in (a, b))).type
        multiply = single if real is np.float32 else double
        return lambda a, b: multiply(real(a), real(b))

    return _overloaded(product)


@cache
def _length() -> Function:
    """This compiler's own `len` of a matrix is its number of entries."""

    def length(value: Any) -> Any:
        return (
            (lambda value: value.shape[0]) if hasattr(value, "ndim") else lambda value: len(value)
        )

    return _overloaded(length)


@cache
def _allow_building(kind: type) -> None:
    """Let kernels build this NamedTuple, which the compiler holds as it does any tuple."""
    from numba_cuda_mlir import extending, types

    @extending.lower_builtin(kind, types.VarArg(types.Any))
    def _(builder: Any, target: Any, arguments: Any, keywords: Any) -> None:
        builder.store_var(target, tuple(map(builder.load_var, arguments)))

    extending.refresh_registries()


def _overloaded(choose: Function) -> Function:
    """Return a function for kernels, whose code `choose` gives for the types of its arguments."""
    from numba_cuda_mlir import extending

    def function(*arguments: Any) -> Any:
        raise NotImplementedError

    function.__module__ = "numba_cuda_mlir"  # so that it is called, and not copied
    extending.overload(function, strict=False, typing_registry=extending.typing_registry)(choose)
    return function


class Compiled:
    """Compiles `function` and all it calls, for the current card and these arguments' types.

    `name` holds a digest of it all. `classes` are those whose methods it calls, outermost first,
    and `versions` replace some on the GPU. `bounds` are the threads of a block, and how many
    blocks must fit on a multiprocessor, or None: that limits its registers.
    """

    def __init__(
        self,
        name: str,
        function: Function,
        classes: tuple[type, ...],
        versions: Mapping[Function, Function],
        bounds: tuple[int, int | None],
        *arguments: Any,
    ) -> None:
        from numba_cuda_mlir.caching import MLIRCacheImpl
        from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

        kernel = _with_device_functions(function, classes, versions)
        kernel.__qualname__ = name
        # A dispatcher keeps the chip of its first compilation, so each card has its own.
        # No fastmath: its approximate square root would change rounded distances.
        self._threads, blocks = bounds
        self._dispatcher = compiler().jit(kernel, launch_bounds=blocks and bounds)
        packing = object.__new__(MLIRCacheImpl)  # its constructor would look for a source file
        self._dispatcher._cache = DiskCache(
            lambda types: f"{name}_{digest(str(types))}",
            packing.reduce,
            packing.rebuild,
            may_compile.get(),
        )
        self._grids: dict[int, Function] = {}
        self.result = self._dispatcher.compile(tuple(map(typeof, arguments)))

    def resident_warps(self) -> int:
        return self.result.max_cooperative_grid_blocks(self._threads)

    def launch(self, warps: int, *arguments: Any) -> None:
        if warps not in self._grids:
            with _filtering, warnings.catch_warnings():  # of a small grid, which no user can mend
                warnings.filterwarnings("ignore", ".*Grid size")
                self._grids[warps] = self._dispatcher[warps, self._threads]
        self._grids[warps](*arguments)


def _with_device_functions(
    function: Function, classes: tuple[type, ...], versions: Mapping[Function, Function]
) -> Function:
    # This compiler builds a registered plain function again at every call site, and its callees
    # in turn, which takes minutes. It builds a device function once, so ours are copied as such.
    copies: dict[tuple[Function, tuple[type, ...]], Any] = {}

    def device_function(callee: Function, owners: tuple[type, ...]) -> Any:
        if callee in METHODS:  # that of the outermost class; inside it, of the next
            owner = next(owner for owner in owners if hasattr(owner, callee.__name__))
            callee, owners = getattr(owner, callee.__name__), owners[owners.index(owner) + 1 :]
        callee = versions.get(callee, callee)
        owners = owners if METHODS.intersection(callees([callee])) else ()
        if (callee, owners) not in copies:
            copy = rebound(callee, partial(device_function, owners=owners))
            for value in copy.__globals__.values():
                if isinstance(value, type) and hasattr(value, "_fields"):
                    _allow_building(value)
            if "len" not in copy.__globals__:  # the compiler refuses a builtin that is replaced
                names = ("len()" if name == "len" else name for name in copy.__code__.co_names)
                copy.__code__ = copy.__code__.replace(co_names=tuple(names))
                copy.__globals__["len()"] = _length()
            copy.__qualname__ += f"_{len(copies)}"  # the compiler tells functions apart by name
            copies[callee, owners] = compiler().jit(copy, device=True, inline="never")
        return copies[callee, owners]

    return rebound(function, partial(device_function, owners=classes))
