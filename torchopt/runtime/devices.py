"""Which device to use, and what fits on it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

from torchopt.runtime.errors import InputError
from torchopt.runtime.progress import notice_once

Device = str | torch.device
CPU = torch.device("cpu")


def resolve_device(device: Device) -> torch.device:
    """Check a device's name and return the device. "auto" is a GPU if there is one."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cuda" and torch.cuda._is_in_bad_fork():
            notice_once("running on the CPU: a forked process cannot use CUDA; use 'spawn'")
            device = "cpu"
    try:
        named = torch.device(device)
    except (RuntimeError, TypeError):
        named = None
    if named is None or named.type not in ("cpu", "cuda"):
        raise InputError(f"unknown device {device!r}; expected auto, cpu, cuda or cuda:N")
    if named.type == "cpu":
        return CPU
    if (named.index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"device {named} was asked for, but PyTorch finds {found} CUDA devices")
    return torch.device("cuda", torch.cuda.current_device() if named.index is None else named.index)


def free_memory(device: torch.device) -> int:
    """Return the bytes that a job may count on: on the CPU, half of the machine or container."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    total = 16 << 30  # where the system does not say
    with suppress(AttributeError, ValueError):
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min([total // 2, *_room_under_limits()])


def _room_under_limits() -> Iterator[int]:
    """Yield what is left of the limits that `ulimit` and cluster schedulers set, on Linux."""
    with suppress(OSError):
        limits, status = (Path("/proc/self", name).read_text() for name in ("limits", "status"))
        for limit, use in ("address space", "VmSize"), ("data size", "VmData"):
            most = re.search(rf"Max {limit} +(\d+)", limits)
            if most and (used := re.search(rf"{use}:\s+(\d+) kB", status)):
                yield max(0, int(most[1]) - 1024 * int(used[1]))


def require_memory(needed: float, device: torch.device, job: str, remedy: str) -> None:
    """Refuse `job` before it allocates `needed` bytes that `device` does not have."""
    if needed > (free := free_memory(device)):
        raise InputError(
            f"{job} needs {needed / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB is free on {device}; "
            f"{remedy}"
        )
