"""This stand-in for the CUDA driver takes the launcher's calls, and runs the kernel's PTX."""

import ctypes
import hashlib
import re
import subprocess
import threading
from ctypes import CFUNCTYPE, c_char, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path

import torch

from tests.simulator import cubin, ptx, tensors
from tests.simulator.cards import CARDS
from torchopt.kernels import cache as kernel_cache
from torchopt.kernels import cuda_compiler
from torchopt.runtime.files import atomic_path

HERE = Path(__file__).parent
LAUNCH_FAILED = 719
DLPACK_CUDA = 2
MOST_OPTIMISED_LINES = 8000  # past these, gcc takes longer than it saves
ATTRIBUTES = {16: "multi_processor_count", 75: "major", 76: "minor", 106: "most_blocks"}
FLAGS = "-w -shared -fPIC -fwrapv -fno-strict-aliasing -ffp-contract=off -frounding-math"

compiled = {}  # each kernel's PTX and cubin, by its name
_given = threading.local()  # the arrays of the launch being made: start, size and card
_one_at_a_time = threading.Lock()


def install():
    library = driver()
    for name in ("attribute_of", "card_of", "resident_warps", "launch"):
        c_void_p.in_dll(library, name).value = ctypes.cast(globals()[name], c_void_p).value

    def synchronize(device=None):
        tensors.wait_for_the_card("synchronize")
        library.cuCtxSetCurrent(c_size_t(tensors.current_card() + 1))

    def compile_and_note(self, *arguments, compile=cuda_compiler.Compiled.__init__):
        compile(self, *arguments)
        compiled[self.result.metadata["func_name"].encode()] = self.result.metadata

    cuda_compiler.Compiled.__init__ = compile_and_note
    torch.cuda.synchronize = synchronize
    torch._C._to_dlpack, torch._C._cuda_getCurrentRawStream = _to_dlpack, lambda card: 0


@cache
def driver():
    source = "".join((HERE / name).read_text() for name in ("driver.c", "warp.c", "lockstep.c"))
    return build(source, "-O2", "-Wl,-soname,libcuda.so.1", mode=ctypes.RTLD_GLOBAL)


def build(source, *flags, mode=ctypes.RTLD_LOCAL):
    key = hashlib.sha256(f"{source}{(HERE / 'warp.h').read_text()}{FLAGS}{flags}".encode())
    path = kernel_cache.folder() / "simulator" / f"{key.hexdigest()[:16]}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as scratch:
            command = ["gcc", *FLAGS.split(), *flags, f"-I{HERE}", "-xc", "-", "-lm", "-o", scratch]
            subprocess.run(command, input=source, text=True, check=True)
    return ctypes.CDLL(str(path), mode)


def _arrays():
    return vars(_given).setdefault("arrays", [])


def _to_dlpack(tensor, to_dlpack=torch._C._to_dlpack):
    """The launcher reads each tensor through this, and looks at the device in the capsule."""
    capsule, card = to_dlpack(tensor), tensors.card_of(tensor)
    if card is not None:
        pointer = ctypes.PYFUNCTYPE(c_size_t, ctypes.py_object, c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        (c_int * 2).from_address(pointer(capsule, b"dltensor") + 8)[:] = DLPACK_CUDA, card
        last = sum(
            (n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True)
        )
        size = (last + 1) * tensor.itemsize if tensor.numel() else 0
        _arrays().append((tensor.data_ptr(), size, card))
    return capsule


@CFUNCTYPE(c_int, c_int, c_int)
def attribute_of(card, attribute):
    return getattr(CARDS[card], ATTRIBUTES.get(attribute, ""), 48 << 10)  # the rest are limits


@CFUNCTYPE(c_int, c_size_t)
def card_of(address):
    return next((card for start, _, card in _arrays() if start == address != 0), -1)


@CFUNCTYPE(c_int, c_char_p, c_int)
def resident_warps(name, card):
    code = compiled[name]["cubin"]
    registers = cubin.attribute(code, cubin.REGISTER_COUNT)
    return CARDS[card].resident_warps(registers, cubin.shared_bytes(code))


@CFUNCTYPE(c_int, c_char_p, c_int, c_int, c_int, c_void_p)
def launch(name, card, blocks, threads, parameters):
    arrays, _given.arrays = _arrays(), []
    try:
        with _one_at_a_time:
            run(compiled[name]["ptx"], CARDS[card], blocks, threads, parameters, arrays)
    except Exception as error:  # none can cross the launcher's C
        (c_char * 512).in_dll(driver(), "last_error").value = repr(error).encode()[:511]
        return LAUNCH_FAILED
    return 0


def run(code, card, blocks, threads, parameters, arrays):
    """A block of several warps runs as one warp: no task may depend on its number of lanes."""
    if threads % 32 or blocks < 1:
        raise ValueError(f"a grid of {blocks} blocks of {threads} threads")
    if not re.search(rf"\.target sm_{card.major}{card.minor}a?\b", code):
        raise ValueError(f"the kernel was not compiled for {card.name}")
    if any(CARDS[where] != card for *_, where in arrays):
        raise ValueError("an array is on another card")
    kernel, library = translated(code), driver()
    kernel.allow_variables()
    for start, size, _ in arrays:
        library.allow(c_size_t(start), c_size_t(size))
    library.run_grid(kernel.entry, blocks, c_void_p(parameters))
    if fault := (c_char * 256).in_dll(library, "fault").value:
        raise RuntimeError(fault.decode())


@cache
def translated(code, module=None):
    source = ptx.to_c(code, module)
    return build(source, "-O1" if source.count("\n") < MOST_OPTIMISED_LINES else "-O0")
