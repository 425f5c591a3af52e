"""This process as one rank among several, over `torch.distributed`.

Importing this module does not import PyTorch, so a command can ask `under_torchrun` for free.
"""

from __future__ import annotations

import atexit
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from torchopt.runtime.errors import InputError

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


class RankLostError(ConnectionError):
    """Another rank died, or stopped answering."""


def under_torchrun() -> bool:
    """Return whether torchrun started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


@dataclass(frozen=True)
class Ranks:
    """Rank `rank` of `size`. Every rank must call the collectives in the same order.

    With one rank they return at once, so callers need no second path.
    """

    device: torch.device
    rank: int = 0
    size: int = 1
    group: Any = None

    @property
    def leads(self) -> bool:
        """Whether this is the rank that decides, prints and writes."""
        return self.rank == 0

    def share(self, total: int) -> range:
        """Return this rank's part of `range(total)`. The parts differ in length by one at most."""
        return range(total * self.rank // self.size, total * (self.rank + 1) // self.size)

    def broadcast(self, value: T) -> T:
        """Return the Python value that rank 0 passed."""
        box = [value]
        if self.size > 1:
            with self._collective() as distributed:
                distributed.broadcast_object_list(box, 0, group=self.group)
        return box[0]

    def all_gather(self, value: T) -> list[T]:
        """Return every rank's Python value, in order. Tensors in it should be on the CPU."""
        values = [value] * self.size
        if self.size > 1:
            with self._collective() as distributed:
                distributed.all_gather_object(values, value, group=self.group)
        return values

    def concatenate(self, rows: torch.Tensor) -> torch.Tensor:
        """Return every rank's rows end to end, on their device. Their numbers may differ."""
        if self.size == 1:
            return rows
        import torch

        counts = torch.cat(self._exchange(torch.tensor([len(rows)], device="cpu"))).tolist()
        padded = rows.new_zeros(max(counts), rows.shape[1:].numel())
        padded[: len(rows)] = rows.reshape(len(rows), padded.shape[1])
        # As bytes, because neither backend carries every integer type.
        parts = self._exchange(padded.view(torch.uint8))
        whole = torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])
        return whole.view(rows.dtype).reshape(sum(counts), *rows.shape[1:])

    def take(self, rows: torch.Tensor, *parts: torch.Tensor) -> list[torch.Tensor]:
        """Return this rank's share of `whole[rows]`, for each tensor that it holds a share of.

        `rows` is on the CPU, and the same on every rank. Only rows that change rank are sent.
        """
        import torch

        total, device = len(rows), parts[0].device
        mine = self.share(total)
        wanted = rows[mine.start : mine.stop]
        if self.size > 1:
            ends = torch.arange(1, self.size + 1, device="cpu") * total // self.size
            holders = torch.bucketize(rows, ends, right=True)
            takers = torch.bucketize(torch.arange(total, device="cpu"), ends, right=True)
            sent = rows[holders != takers].unique()
            if len(sent):
                offered = (sent[(sent >= mine.start) & (sent < mine.stop)] - mine.start).to(device)
                parts = tuple(torch.cat([part, self.concatenate(part[offered])]) for part in parts)
            is_here = (wanted >= mine.start) & (wanted < mine.stop)
            wanted = (wanted - mine.start).where(is_here, len(mine) + torch.bucketize(wanted, sent))
        return [part[wanted.to(device)] for part in parts]

    def on_leader(self, work: Callable[[], T]) -> T:
        """Do `work` on rank 0 alone. Every rank gets its result, or its refusal."""
        result: Any = None
        refusal = None
        if self.leads:
            try:
                result = work()
            except (InputError, OSError) as error:
                refusal = error
        result, refusal = self.broadcast((result, refusal))
        if refusal is not None:
            raise refusal
        return result

    def _exchange(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        parts = [tensor.new_empty(tensor.shape) for _ in range(self.size)]
        with self._collective() as distributed:
            distributed.all_gather(parts, tensor, group=self.group)
        return parts

    @contextmanager
    def _collective(self) -> Iterator[Any]:
        from torch import distributed

        try:
            yield distributed
        except RuntimeError as error:
            raise RankLostError(
                f"rank {self.rank} of {self.size} lost touch with another rank: {error}"
            ) from error


def join_ranks(distributed: bool, device: str | torch.device = "auto") -> Ranks:
    """Take this process's place in the job, on its own GPU unless `device` names another.

    Without `distributed`, or outside any job, it is alone and no collective is started.
    """
    from torch import cuda
    from torch import distributed as backend

    from torchopt.runtime.devices import resolve_device

    resolved = resolve_device(device)
    if not distributed or not (backend.is_initialized() or "WORLD_SIZE" in os.environ):
        return Ranks(resolved)
    if resolved.type == "cuda" and str(device) in ("auto", "cuda") and "LOCAL_RANK" in os.environ:
        resolved = resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")
    if resolved.type == "cuda":  # so that a user's own `.cuda()` lands on this rank's card
        cuda.set_device(resolved)
    if not backend.is_initialized():
        store, rank, size = next(backend.rendezvous("env://"))
        store = backend.PrefixStore("torchopt", store)
        store = backend.PrefixStore(_name_this_attempt(store, rank, size), store)
        backend.init_process_group("gloo", store=store, rank=rank, world_size=size)
        atexit.register(_leave)
    group = _own_group(backend.group.WORLD, resolved.type)
    return Ranks(resolved, backend.get_rank(), backend.get_world_size(), group)


def _name_this_attempt(store: Any, rank: int, size: int) -> str:
    """Agree on a name that no earlier attempt of the job has used.

    torchrun keeps its store across restarts, and under the old keys a rank would dial the
    addresses of dead ones. Its restart count will not do: that differs between machines.
    """
    ticket = str(store.add("tickets", 1))
    if rank > 0:
        store.set(f"ticket of {rank}", ticket)
        name = store.get(f"answer to {ticket}").decode()
        store.set(f"{rank} joined {name}", "")
        return name
    deadline = time.monotonic() + store.timeout.total_seconds()
    for other in range(1, size):
        while not store.check([f"{other} joined {ticket}"]):
            if time.monotonic() > deadline:
                raise RankLostError(f"rank {other} of {size} never joined the job")
            store.set(f"answer to {store.get(f'ticket of {other}').decode()}", ticket)
            time.sleep(0.005)
    return ticket


@cache
def _own_group(world: object, device_type: str) -> Any:
    """Return our own process group, with Gloo for the host's data and NCCL for the GPU's."""
    from torch import distributed

    return distributed.new_group(backend="cpu:gloo,cuda:nccl" if device_type == "cuda" else "gloo")


def _leave() -> None:
    from torch import distributed

    _own_group.cache_clear()
    if distributed.is_initialized():
        distributed.destroy_process_group()
