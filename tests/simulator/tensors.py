"""These host tensors say that they are on CUDA, and are refused wherever CUDA's would be.

A tensor's card is a number kept on its storage, so that views share it. None means the host.
"""

import os
import threading
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._python_dispatch import TorchDispatchMode

from tests.simulator.cards import CARDS

# Functions, by name.
UNCONCERNED = {"shape", "dtype", "ndim", "requires_grad", "size", "dim", "numel", "__len__"}
UNCONCERNED |= {"untyped_storage", "stride", "data_ptr", "itemsize", "is_contiguous"}
ACROSS_DEVICES = {"copy_", "expand_as", "view_as", "reshape_as", "broadcast_tensors", "grad"}
ACROSS_DEVICES |= {"backward", "__set__", "_has_compatible_shallow_copy_type"}
INDEXING = {"__getitem__", "__setitem__", "index", "index_put", "index_put_"}
FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
WAITING |= {"nonzero", "argwhere", "unique", "masked_select", "bincount"}
FLOATS_ONLY = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "dot", "inner", "addmm"}
FLOATS_ONLY |= {"baddbmm", "einsum", "tensordot", "linear", "matrix_power"}
IN_PLACE = {f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "and", "or", "xor")}


class _Thread(threading.local):
    card = 0
    making = None  # the card of the outer call, when a call is seen inside another
    is_capturing = False


thread = _Thread()


def current_card():
    return thread.card


def card_of(tensor):
    return getattr(_owner(tensor), "card", None)


def wait_for_the_card(reason):
    if thread.is_capturing:
        raise RuntimeError(f"CUDA error: operation not permitted when capturing ({reason})")


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def _owner(tensor):
    try:
        return tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):  # it is sparse, or wrapped by torch.func
        return tensor


def _card_named(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return None
    return thread.card if device.index is None else device.index


def _device_of(card):
    return torch.device("cpu") if card is None else torch.device("cuda", card)


class Devices(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "").partition(".")[0]
        if name == "__get__":
            name = getattr(function.__self__, "__name__", None) or function.__self__.fget.__name__
        is_operator = isinstance(function, torch._ops.OpOverload)
        if name in UNCONCERNED or function is torch.device:
            return function(*args, **kwargs)
        if name in ANSWERED and not is_operator:
            return ANSWERED[name](function, *args, **kwargs)
        given = list(tensors_in((args, *kwargs.values())))
        if kwargs.get("device") is None and function in _device._device_constructors():
            kwargs["device"] = _device.CURRENT_DEVICE
        if kwargs.get("device") is None or is_operator or str(kwargs["device"]) == "meta":
            card = _card_of_result(name, args, given)
        else:
            card, kwargs["device"] = _card_named(kwargs["device"]), "cpu"
        if not is_operator:
            _check_generator(kwargs.get("generator"), card)
        if card is None and all(card_of(tensor) is None for tensor in given):
            return function(*args, **kwargs)
        outer, thread.making = thread.making, card
        try:
            result = function(*args, **kwargs)
        finally:
            thread.making = outer
        if name in FROM_DATA and (not given or card_of(given[-1]) != card):
            wait_for_the_card("a copy")
            result = result.clone()  # it may share the memory of its source
        elsewhere = [_owner(tensor) for tensor in given if card_of(tensor) != card]
        for owner in map(_owner, tensors_in([result])):
            if not any(owner is other for other in elsewhere):
                owner.card = card
        return result


def _card_of_result(name, args, given):
    """It raises what PyTorch would for these tensors."""
    cards = [card_of(tensor) for tensor in given]
    card = next((card for card in cards if card is not None), None)
    if card is None:
        return thread.making
    if name == "__array__":
        raise TypeError(f"can't convert cuda:{card} device type tensor to numpy")
    if name in FLOATS_ONLY and not (given[0].is_floating_point() or given[0].is_complex()):
        raise NotImplementedError(f"{name} on CUDA is not implemented for {given[0].dtype}")
    if name in WAITING:
        wait_for_the_card(name)
    if name in INDEXING:
        _check_indexing(name, *args[:3])
        return cards[0]
    if name not in ACROSS_DEVICES:
        # A number on the host may stand beside CUDA tensors, but not be written to.
        strays = any(
            c != card and (c is not None or t.ndim) for t, c in zip(given, cards, strict=True)
        )
        writes = name in IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        if strays or (writes and cards[0] != card):
            found = " and ".join(sorted({str(_device_of(card)) for card in cards}))
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}: {found}")
    return card


def _check_indexing(name, tensor, index, value=None):
    indices = [i for i in tensors_in([index]) if i.ndim or i.dtype == torch.bool]
    if any(card_of(i) not in (None, card_of(tensor)) for i in indices):
        raise RuntimeError("indices should be either on cpu or on the same device as the tensor")
    if indices and isinstance(value, Tensor) and value.ndim and card_of(value) != card_of(tensor):
        raise RuntimeError("Expected all tensors to be on the same device in index_put")
    if name == "__getitem__" and any(i.dtype == torch.bool or card_of(i) is None for i in indices):
        wait_for_the_card("indexing")


def _check_generator(generator, card):
    if generator is not None and generator.device.type != (wanted := _device_of(card).type):
        raise RuntimeError(f"Expected a '{wanted}' device type for generator")


def _moved(tensor, card, copy=False, **conversion):
    if card == card_of(tensor) is None:
        return tensor.to(copy=copy, **conversion)
    if None in (card, card_of(tensor)):
        wait_for_the_card("a copy")
    result = tensor.to(copy=copy or card != card_of(tensor), **conversion)
    _owner(result).card = card
    return result


def _to(_, tensor, *args, copy=False, **kwargs):
    if args and isinstance(args[0], Tensor):
        return _moved(tensor, card_of(args[0]), copy, dtype=args[0].dtype)
    device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    if device is not None and device.type == "meta":
        return tensor.to(*args, **kwargs)
    card = card_of(tensor) if device is None else _card_named(device)
    layout = layout or torch.preserve_format
    return _moved(tensor, card, copy, dtype=dtype or tensor.dtype, memory_format=layout)


def _numpy(convert, tensor, force=False):
    if card_of(tensor) is not None and not force:
        raise TypeError(f"can't convert cuda:{card_of(tensor)} device type tensor to numpy")
    return convert(_moved(tensor, None), force=force)


def _parse_to(parse, *args, **kwargs):
    device, *rest = parse(*args, **kwargs)
    return _device_of(card_of(args[0])) if args and isinstance(args[0], Tensor) else device, *rest


def _array_interface(refuse, tensor):
    if card_of(tensor) is None or tensor.requires_grad:
        return refuse(tensor)
    interface = tensor.numpy().__array_interface__
    start = tensor.data_ptr() if tensor.numel() else 0
    described = {key: interface[key] for key in ("typestr", "shape", "strides")}
    return described | {"data": (start, False), "version": 2}


# Calls that get an answer of their own, from the real function and its arguments.
ANSWERED = {
    "device": lambda real, t: real(t) if card_of(t) is None else _device_of(card_of(t)),
    "is_cuda": lambda real, t: card_of(t) is not None,
    "is_cpu": lambda real, t: real(t) and card_of(t) is None,
    "cpu": lambda real, t: _moved(t, None),
    "cuda": lambda real, t, device="cuda", **_: _moved(t, _card_named(device)),
    "numpy": _numpy,
    "to": _to,
    "type_as": _to,
    "_parse_to": _parse_to,
    "__cuda_array_interface__": _array_interface,
}


class Generator(HostGenerator := torch.Generator):
    def __new__(cls, device="cpu"):
        return HostGenerator.__new__(cls, "cpu")

    def __init__(self, device="cpu"):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device


@contextmanager
def _on_card(device):
    earlier, thread.card = thread.card, _card_named(device)
    try:
        yield
    finally:
        thread.card = earlier


def _properties(device=None):
    return CARDS[thread.card if device is None else _card_named(device)]


def install():
    torch.Generator = Generator
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: 1 if os.environ.get("CUDA_VISIBLE_DEVICES") == "0" else len(CARDS),
        current_device=current_card,
        device=_on_card,
        set_device=lambda device: setattr(thread, "card", _card_named(device)),
        get_device_properties=_properties,
        get_device_name=lambda device=None: _properties(device).name,
        get_device_capability=lambda device=None: _properties(device)[1:3],
        mem_get_info=lambda device=None: (_properties(device).total_memory,) * 2,
        get_rng_state=lambda device=None: torch.get_rng_state(),
    )
    for name in ("memory_reserved", "memory_allocated", "max_memory_allocated"):
        setattr(torch.cuda, name, lambda device=None: 0)
    for name in ("empty_cache", "manual_seed_all", "set_rng_state", "reset_peak_memory_stats"):
        setattr(torch.cuda, name, lambda *args, **kwargs: None)
    _stay_on_in_threads_and_dispatch_modes()
    Devices().__enter__()


def _stay_on_in_threads_and_dispatch_modes():
    """PyTorch turns a function mode off in both, where the package still looks at devices."""
    run, enter = threading.Thread.run, TorchDispatchMode.__enter__

    def run_with_devices(self):
        with Devices():
            run(self)

    def enter_with_devices(self):
        def dispatch(self, *args, **kwargs):
            with torch._C._EnableTorchFunction(), Devices():
                return type(self).__torch_dispatch__(self, *args, **kwargs)

        if type(self).__module__.startswith("torchopt."):
            self.__torch_dispatch__ = dispatch.__get__(self)
        return enter(self)

    def decompose(self, *args, decompose=torch._ops.OpOverload.decompose, **kwargs):
        with torch._C.DisableTorchFunction():  # a mode would be handed the whole operation again
            return decompose(self, *args, **kwargs)

    threading.Thread.run, TorchDispatchMode.__enter__ = run_with_devices, enter_with_devices
    torch._ops.OpOverload.decompose = decompose
