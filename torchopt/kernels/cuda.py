"""The CUDA driver: a warp, or a single thread, takes a row."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.kernels import cpu, cuda_compiler, lanes, verdicts
from torchopt.kernels.background import compiling_meanwhile
from torchopt.kernels.cache import code_digest
from torchopt.kernels.clock import compile_clock
from torchopt.kernels.cuda_compiler import WARP, rounded_product
from torchopt.kernels.errors import KernelError, NotCachedError
from torchopt.kernels.jobs import Task, classes_of, map_tensors, tensors_of, types_of
from torchopt.kernels.lanes import f32, i32, i64, u64
from torchopt.runtime.devices import CPU

# A block's shared memory is sized at compile time, so rows are rounded up to one of these.
SHARED_BYTES = (4096, 6144, 12288, 24576, 49152)
CHECKED_ROWS = 3

Build = Callable[[], cuda_compiler.Compiled]

kernels: dict[tuple[Any, ...], "Kernel"] = {}  # all that this process has met
_first_use = threading.RLock()


@contextmanager
def only_cached() -> Iterator[None]:
    """Within the block, a CUDA kernel that is not on disk raises `NotCachedError` at once."""
    token = cuda_compiler.may_compile.set(False)
    try:
        yield
    finally:
        cuda_compiler.may_compile.reset(token)


def most_warps(device: torch.device) -> int:
    """Return the most one-warp blocks that a card holds, which is 32 for each multiprocessor."""
    return 32 * torch.cuda.get_device_properties(device).multi_processor_count


def checked_kernel(
    task: Task, job: Any, rows: Tensor, hot_rows: bool, serial: bool, fastmath: bool
) -> "Kernel":
    """Return the kernel for these types and this card, once it is known to agree with the CPU."""
    fitting = (size for size in SHARED_BYTES if size >= rows.shape[-1] * rows.itemsize)
    shared = next(fitting, 0) // rows.itemsize if hot_rows and not serial else 0
    key = task, types_of((job, rows)), rows.device, shared, serial, fastmath
    if key not in kernels:
        with _first_use, compile_clock.running():
            kernels[key] = Kernel(task, job, rows, shared, serial, fastmath)
    kernels[key].require_sound()
    return kernels[key]


class Kernel:
    """A task compiled for one card and one set of argument types."""

    def __init__(
        self, task: Task, job: Any, rows: Tensor, shared: int, serial: bool, fastmath: bool
    ) -> None:
        if obstacle := cuda_compiler.obstacle(rows.device):
            raise KernelError(obstacle)
        if strays := [name for name, part in tensors_of(job) if part.device != rows.device]:
            raise TypeError(f"{task.__name__} runs on {rows.device}, but not its {strays[0]}")
        self.task, self.device, self.rows_per_warp = task, rows.device, WARP if serial else 1
        self.name, self.card = task.__name__.strip("_"), torch.cuda.get_device_name(self.device)
        self.fault: str | None = None
        self._cause: Exception | None = None
        name, build = self._recipe(job, rows, shared, serial)
        on_card = f"{name}_{code_digest([], (), self.card, cuda_compiler.driver_version())}"
        verdict = verdicts.recall(on_card)
        if verdict and verdict.fault:
            self.fault = verdict.fault
        elif verdict or getattr(job, "IS_CHECKED_BY_CALLER", False):
            self._compile(build)
        else:
            twins = map_tensors(partial(_twin, device=CPU), (job, rows))
            with compiling_meanwhile(lambda: cpu.launch(task, twins[0], twins[1], 0, 1, fastmath)):
                self._compile(build)
            self.fault = self.fault or self._compare(job, rows, twins, fastmath)
        if not verdict:
            verdicts.remember(on_card, verdicts.Verdict(task.__name__, self.card, self.fault))

    def launch(self, job: Any, rows: Tensor, count: int, workers: int) -> None:
        """Run the first `count` rows, and wait."""
        workers = min(workers, self.capacity)
        with self._on_the_card():
            self.compiled.launch(-(-workers // self.rows_per_warp), job, rows, count, workers)

    @cached_property
    def capacity(self) -> int:
        """The rows that the card holds at once, given the kernel's registers and shared memory."""
        with self._on_the_card():
            return self.compiled.resident_warps() * self.rows_per_warp

    def require_sound(self) -> None:
        if self.fault:
            raise self._error(self.fault) from self._cause

    def _error(self, fault: str) -> KernelError:
        return KernelError(f"on {self.card}, the {self.name} kernel {fault}; see `torchopt doctor`")

    def _recipe(self, job: Any, rows: Tensor, shared: int, serial: bool) -> tuple[str, Build]:
        """Return a name that holds a digest of the kernel, and a function that compiles it."""
        classes = tuple(dict.fromkeys(classes_of(job)))
        sources = [self.task, _loop, _lane_versions]
        registers = max(getattr(kind, "MOST_REGISTERS", 0) for kind in classes)
        warps = max(getattr(kind, "WARPS", 1) for kind in classes)
        with self._on_the_card():
            blocks = cuda_compiler.blocks_within(self.device, registers, shared * rows.itemsize)
            target = cuda_compiler.target(self.device)
        bounds = WARP * warps, blocks and max(blocks // warps, 1)
        key = code_digest(sources, classes, types_of((job, rows)), shared, serial, bounds, target)
        name = f"{self.task.__name__}_{key}"
        loop = _loop(cuda_compiler.compiler(), shared, serial, str(rows.dtype).split(".")[1])
        versions = _lane_versions(cuda_compiler.compiler(), serial, warps) | {_task: self.task}
        arguments = job, rows, 0, 0
        return name, partial(
            cuda_compiler.Compiled, name, loop, classes, versions, bounds, *arguments
        )

    def _compile(self, build: Build) -> None:
        with self._on_the_card():
            try:
                self.compiled = build()
            except NotCachedError:
                raise
            except Exception as error:  # the compiler has no one class for its errors
                self.fault, self._cause = f"does not compile ({_first_line(error)})", error

    def _compare(self, job: Any, rows: Tensor, expected: Any, fastmath: bool) -> str | None:
        """Run a few rows on the card and on `expected`, their CPU copy, and return any fault."""
        count = min(len(rows), CHECKED_ROWS)
        found = map_tensors(partial(_twin, device=self.device), (job, rows))
        self.launch(found[0], found[1], count, 1)  # scratch space may have room for only one worker
        cpu.launch(self.task, expected[0], expected[1], count, 1, fastmath)
        wrong = verdicts.disagreement((job, rows), found, expected, fastmath)
        return wrong and f"disagrees with the CPU in its {wrong}"

    @contextmanager
    def _on_the_card(self) -> Iterator[None]:
        """Run the block on the card. A failure is not remembered, since it may only be busy."""
        try:
            with torch.cuda.device(self.device):
                # Kernels run on the default stream, which PyTorch's need not be.
                torch.cuda.synchronize()
                yield
                torch.cuda.synchronize()
        except NotCachedError:
            raise
        except Exception as error:  # the driver, its bindings and the launcher have their own
            raise self._error(f"cannot be launched ({_first_line(error)})") from error


def _loop(cuda: Any, shared: int, serial: bool, dtype_name: str) -> Callable[..., None]:
    dtype = getattr(np, dtype_name)

    def by_threads(job: Any, rows: Any, count: int, workers: int) -> None:
        worker = i64(cuda.blockIdx.x) * WARP + i64(cuda.threadIdx.x)
        for index in range(worker, count if worker < workers else 0, workers):
            _task(job, rows[index], index, worker)

    def by_warps(job: Any, rows: Any, count: int, workers: int) -> None:
        for index in range(cuda.blockIdx.x, count, workers):
            _task(job, rows[index], index, i64(cuda.blockIdx.x))
            cuda.syncwarp()

    def in_shared_memory(job: Any, rows: Any, count: int, workers: int) -> None:
        row = cuda.shared.array(shared, dtype)[: rows.shape[1]]
        for index in range(cuda.blockIdx.x, count, workers):
            for k in range(cuda.threadIdx.x, rows.shape[1], WARP):
                row[u64(k)] = rows[u64(index), u64(k)]
            cuda.syncwarp()
            _task(job, row, index, i64(cuda.blockIdx.x))
            cuda.syncwarp()
            for k in range(cuda.threadIdx.x, rows.shape[1], WARP):
                rows[u64(index), u64(k)] = row[u64(k)]

    return by_threads if serial else in_shared_memory if shared else by_warps


def _task(job: Any, row: Any, index: int, worker: int) -> None:
    """Stands in the loops for the task that they are built with."""


def _lane_versions(cuda: Any, serial: bool, warps: int) -> dict[Any, Any]:
    """Return the GPU's version of each function of `lanes`."""
    product = rounded_product()

    def times(a: float, b: float) -> float:
        return product(a, b)

    def counter(value: int) -> int:
        return i32(value)

    def bits_of(value: float) -> int:
        return cuda.libdevice.float_as_int(f32(value))

    def float_of(bits: int) -> float:
        return cuda.libdevice.int_as_float(i32(bits))

    def lane() -> int:
        return i64(cuda.threadIdx.x)

    def count() -> int:
        return WARP

    def sync() -> None:
        cuda.syncwarp()

    def first_lane(flag: bool) -> int:
        return i64(cuda.ffs(cuda.ballot_sync(0xFFFFFFFF, flag))) - 1

    def lane_sum(value: Any) -> Any:
        for distance in range(5):
            value += cuda.shfl_xor_sync(0xFFFFFFFF, value, 1 << distance)
        return value

    def from_lane(value: Any, source: int) -> Any:
        return cuda.shfl_sync(0xFFFFFFFF, value, source)

    def add_at(array: Any, index: int, value: Any) -> Any:
        return cuda.atomic.add(array, index, value)

    def count_lanes(flag: bool) -> tuple[int, int]:
        votes = i64(cuda.ballot_sync(0xFFFFFFFF, flag)) & 0xFFFFFFFF
        return i64(cuda.popc(votes & ((1 << i64(cuda.threadIdx.x)) - 1))), i64(cuda.popc(votes))

    def min_at(array: Any, index: int, value: Any) -> Any:
        return cuda.atomic.min(array, index, value)

    def block_size() -> int:
        return i64(cuda.blockDim.x)

    def sync_block() -> None:
        cuda.syncthreads()

    versions = {
        lanes.times: times,
        lanes.counter: counter,
        lanes.bits_of: bits_of,
        lanes.float_of: float_of,
    }
    warp = {
        lanes.lane: lane,
        lanes.lanes: count,
        lanes.sync: sync,
        lanes.first_lane: first_lane,
        lanes.lane_sum: lane_sum,
        lanes.from_lane: from_lane,
        lanes.count_lanes: count_lanes,
    }
    block = {lanes.lane: lane, lanes.lanes: block_size, lanes.sync: sync_block}
    atomics = {lanes.add_at: add_at, lanes.min_at: min_at}
    return versions if serial else versions | atomics | (warp if warps == 1 else block)


def _twin(tensor: Tensor, device: torch.device) -> Tensor:
    """Return a copy with the same strides, since other strides would call for another kernel."""
    shape, strides = tensor.shape, tensor.stride()
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = tensor.as_strided([span if tensor.numel() else 0], [1])
    return memory.to(device, copy=True).as_strided(shape, strides)


def _first_line(error: Exception) -> str:
    """Return the first line of an error that is not just the name of a compiler's pass."""
    lines = (line.strip() for line in str(error).splitlines())
    causes = (line for line in lines if line and not re.match("Failed in |- Resolution", line))
    return next(causes, type(error).__name__)
