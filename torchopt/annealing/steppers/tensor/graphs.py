"""Decides whether a step can be replayed from a CUDA graph, and captures it."""

import threading
from collections.abc import Callable
from numbers import Number
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torchopt.runtime.digest import digest

Work = Callable[[], object]
WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
WAITING_NAMES = {"is_nonzero", "_linalg_check_errors"}
_one_capture_at_a_time = threading.Lock()


class UnreplayableError(Exception):
    """A step cannot be replayed from a graph. The message completes "the step ..."."""


def operations(work: Work, device: torch.device) -> list[Any]:
    """Run `work`, and list the operations, constants and addresses that a graph would record."""
    with _Watch(device) as watch:
        work()
    if watch.obstacle:
        raise UnreplayableError(watch.obstacle)
    return watch.operations


def require_replayable(rehearse: Work, functions: tuple[Any, ...], device: torch.device) -> None:
    """Raise `UnreplayableError` unless a CUDA graph would do just what calling `rehearse` does.

    `functions` are the users' ones that it calls. Looking first also spares CUDA a failed capture.
    """
    rehearse()  # a first call may fill a cache
    before = digest(functions)
    first, *later = (operations(rehearse, device) for _ in range(3))
    if any(other != first for other in later):
        raise UnreplayableError("does not make the same operations each time")
    if digest(functions) != before:
        raise UnreplayableError("changes Python objects as it runs")


def capture(work: Work, rehearse: Work, generator: torch.Generator) -> Work:
    """Record `work`, without running it. Each replay draws anew from `generator`."""
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    with _one_capture_at_a_time, torch.cuda.stream(side):
        rehearse()  # libraries set up their workspaces for each stream
        side.synchronize()
        try:
            graph = _record(work, generator)
        except RuntimeError as error:
            # A failure leaves the generators, PyTorch's own too, in capture mode until a success.
            _record(lambda: torch.zeros(1, device=generator.device), generator)
            cause = str(error).partition("\n")[0]
            raise UnreplayableError(f"could not be captured ({cause})") from error
    main.wait_stream(side)
    return graph.replay


def _record(work: Work, generator: torch.Generator) -> "torch.cuda.CUDAGraph":
    graph = torch.cuda.CUDAGraph()
    if torch.__version__ < "2.14":  # later versions find the generator themselves
        graph.register_generator_state(generator)
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        work()
    finally:
        graph.capture_end()
    return graph


class _Watch(TorchDispatchMode):
    """Records PyTorch's operations, and names in `obstacle` the first that needs the host."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.obstacle = device, ""
        self.operations: list[Any] = []
        self._made: dict[int, tuple[int, Tensor]] = {}  # each is kept, and so is its address

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        given, made = _tensors((args, kwargs)), _tensors(result)
        self.operations.append([func, *map(self._described, tree_leaves((args, kwargs)))])
        self._made |= {_address(tensor): (len(self.operations), tensor) for tensor in made}
        if name in ("index", "index_put", "index_put_"):  # only a mask makes these wait
            waits = any(index.dtype == torch.bool for index in _tensors(args[1]))
        else:
            waits = name in WAITING_NAMES or bool(WAITING_TAGS.intersection(func.tags))
        from_device = any(tensor.device == self.device for tensor in given)
        # A number on the host is passed by value. Anything else there, or made from a list, is not.
        on_host = (
            any(tensor.device != self.device and tensor.ndim for tensor in given)
            or any(tensor.device != self.device and from_device for tensor in made)
            or (name == "lift_fresh" and (result.ndim > 0 or result.is_cuda))
            or (torch.Tag.nondeterministic_seeded in func.tags and made[0].device != self.device)
        )
        if not self.obstacle and (waits or on_host):
            need = "reads a value on the host" if waits else "works on the host or copies from it"
            self.obstacle = f"{need} ({name})"
        return result

    def _described(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return repr(value) if isinstance(value, Number | str | torch.dtype) else None
        if value.device != self.device and not value.ndim:
            return repr(value.item())
        address = _address(value)
        return self._made[address][0] if address in self._made else address, value.shape


def _address(tensor: Tensor) -> int:
    return tensor.data_ptr() if tensor.layout == torch.strided else id(tensor)


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
